"""One layer's part of a program: an order for its tiles, and their descriptors."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise

import numpy as np

from spikefold.network.conv import SHIFTS
from spikefold.program.ttfs.compile.gathering import Gathering
from spikefold.program.ttfs.compile.tiling import Ints, Read, RowTile, Tiling
from spikefold.program.ttfs.descriptors import Play, Tile, with_repeats


class Routine:
    """The descriptors of one output row, with addresses counted from the layer's own bases.

    In the order in which tiles lie in the row, neighbours can share a patch. ``by_weights`` instead
    runs together the tiles that share their weights, so that a few descriptors repeat for them all.
    ``coarse`` plays both digits of the spike times, and ``repeats`` lets descriptors repeat.
    """

    def __init__(self, tiling: Tiling, *, by_weights: bool, coarse: bool, repeats: bool) -> None:
        self.tiling, self.layer = tiling, tiling.layer
        self.rows = self.layer.view[1]
        self.patches = list(tiling.patches.values())
        *firsts, self.weight_rows = accumulate((len(p.words) for p in self.patches), initial=0)
        self._weight_row = dict(zip(self.patches, firsts, strict=True))
        self.row_tiles = tiling.tiles
        if by_weights:
            self.row_tiles = sorted(tiling.tiles, key=lambda t: self._weight_row[t.reads[0].patch])

        self.gathered, plays = self._plays((True, False) if coarse else (False,))
        """The reads that fill a buffer. Each of the other reads replays the one before it."""
        self.gathering = cache(partial(Gathering, self.gathered))
        """Takes the capacity's ``run_words``."""
        tiles = list(map(self._tile, self.row_tiles))
        self.plays = with_repeats(plays) if repeats else plays
        self.tiles = with_repeats(tiles) if repeats else tiles

    def _plays(self, digits: Sequence[bool]) -> tuple[list[Read], list[Play]]:
        reads = [(read, read is tile.reads[-1]) for tile in self.row_tiles for read in tile.reads]
        spikes = [(read.branch, read.word, read.patch.pattern) for read, _ in reads]
        changes = [a != b for a, b in pairwise([None, *spikes, None])]
        gathered, plays = [], []
        for (read, fires), (is_new, drop) in zip(reads, pairwise(changes), strict=True):
            if is_new:
                gathered.append(read)
            row, shift = self._weight_row[read.patch], SHIFTS.index(read.patch.branch.shift)
            plays += [Play(row, shift, coarse, fires and not coarse, drop) for coarse in digits]
        return gathered, plays

    def _tile(self, tile: RowTile) -> Tile:
        layer, by_tap = self.layer, self.tiling.size.by_tap
        return Tile(
            address=tile.word,
            neuron_row=tile.neuron_row,
            last_step=len(tile.groups) - 1,
            last_tap=0 if by_tap else layer.pool.taps - 1,
            merge=by_tap and tile.tap > 0,
            hold=by_tap and not tile.results,
            last_result=max(tile.results - 1, 0),
            window=layer.window,
            emit=tile.results > 0,
            leaks=layer.leaks,
            reset=layer.reset,
            strict=layer.strict,
        )

    @cached_property
    def plays_by_read(self) -> list[list[tuple[Play, Tile | None]]]:
        """For each gathered read, every play of its spikes, and the tile that the play fires."""
        tiles = (tile for tile in self.tiles for _ in range(tile.repeats + 1))
        buffers: list[list[tuple[Play, Tile | None]]] = [[]]
        for play in (each for each in self.plays for _ in range(each.repeats + 1)):
            buffers[-1].append((play, next(tiles) if play.fire else None))
            if play.drop and not play.coarse:
                buffers.append([])
        return buffers[:-1]

    @cached_property
    def tile_counts(self) -> Counter[tuple[int, tuple[tuple[int, int], ...]]]:
        """Counts a row's tiles by their number of groups and the (branch, words) of their reads."""
        return Counter(
            (len(tile.groups), tuple((read.branch, len(read.patch.words)) for read in tile.reads))
            for tile in self.row_tiles
        )

    def needs(self, run_words: int) -> dict[str, int]:
        """The rows that the whole layer takes of each memory."""
        gathering = self.gathering(run_words)
        groups = sum(groups * count for (groups, _), count in self.tile_counts.items())
        return {
            "membrane_rows": self.rows * groups if self.layer.leaks else 0,
            "weight_rows": self.weight_rows,
            "neuron_rows": self.tiling.neuron_rows,
            "play_rows": self.rows * len(self.plays),
            "tile_rows": self.rows * len(self.tiles),
            "gather_rows": self.rows * len(gathering.descriptors),
            "pattern_rows": gathering.pattern_rows,
        }

    def last_word(self, branch: int, row: int) -> int:
        """The furthest word that an output row reads for a branch. It may lie past the source."""
        return self._first_row_last_words[branch] + row * self.tiling.row_stride(branch)

    @cached_property
    def _first_row_last_words(self) -> list[int]:
        last = [0] * len(self.layer.branches)
        for read in self.gathered:
            end = read.word + int(read.patch.words[-1] - read.patch.words[0])
            last[read.branch] = max(last[read.branch], end)
        return last

    def result_order(self) -> Ints:
        """If the layer is emitted: the neuron that each result belongs to, in the order sent."""
        channels, rows, columns = self.layer.view
        banks = self.tiling.banks
        row = np.concatenate([t.word * banks + np.arange(t.results) for t in self.row_tiles])
        column, channel = np.divmod(row, channels)
        return ((channel * rows + np.arange(rows)[:, np.newaxis]) * columns + column).ravel()
