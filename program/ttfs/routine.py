"""One layer's part of a program: an order for its tiles, their descriptors, and what they cost."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from spikefold.network.conv import SHIFTS
from spikefold.network.membrane import RESETS, Leaking, Resetting
from spikefold.program.ttfs.descriptors import Gather, Tile, Window, merge
from spikefold.program.ttfs.shape import DIGIT_BITS, Shape
from spikefold.program.ttfs.tiling import Ints, Piece, Tiling

_LEAD_OF_FULLEST = (0, 0.56, 1.03, 1.42, 1.77)  # The mean of the greatest of 2ⁿ standard normals.
_LAYER_TURN = 18  # The cycles round the pipeline, from a layer's last step to the next's first.


class Routine:
    """The descriptors of one output row, with addresses counted from the layer's own bases.

    In the tiles' own order, neighbours can share a patch. ``by_kind`` runs those that share their
    weights together instead, so that a few descriptors repeat for them all.
    """

    def __init__(self, tiling: Tiling, *, by_kind: bool, coarse: bool, repeats: bool) -> None:
        self.tiling, self.layer = tiling, tiling.layer
        self.rows = self.layer.view[1]
        self.patches = list(tiling.patches.values())
        *firsts, self.weight_rows = accumulate((len(p.words) for p in self.patches), initial=0)
        self._weight_row = dict(zip(self.patches, firsts, strict=True))
        self.pieces = tiling.pieces
        if by_kind:
            self.pieces = sorted(self.pieces, key=lambda p: self._weight_row[p.reads[0].patch])

        self.patterns: list[Ints] = []
        self.pattern_rows = 0
        self._pattern_row: dict[bytes, int] = {}
        gathers, windows = self._windows((True, False) if coarse else (False,))
        tiles = [(0, self._tile(piece)) for piece in self.pieces]
        self.gathers = merge(gathers)
        """Each with the number of its branch."""
        self.windows = [window for _, window in (merge(windows) if repeats else windows)]
        self.tiles = [tile for _, tile in (merge(tiles) if repeats else tiles)]

    def _windows(
        self, digits: Sequence[bool]
    ) -> tuple[list[tuple[int, Gather]], list[tuple[int, Window]]]:
        reads = [(read, read is piece.reads[-1]) for piece in self.pieces for read in piece.reads]
        spikes = [(read.branch, read.word, read.patch.pattern) for read, _ in reads]
        changes = [a != b for a, b in pairwise([None, *spikes, None])]
        gathers, windows = [], []
        for (read, fires), (fresh, drop) in zip(reads, pairwise(changes), strict=True):
            patch = read.patch
            if fresh:
                last_word = len(patch.words) - 1
                plain = bool(patch.words[-1] - patch.words[0] == last_word)
                if not plain and patch.pattern not in self._pattern_row:
                    self._pattern_row[patch.pattern] = self.pattern_rows
                    self.patterns.append(patch.words - patch.words[0])
                    self.pattern_rows += len(patch.words)
                row = self._pattern_row.get(patch.pattern, 0)
                gathers.append((read.branch, Gather(read.word, row, last_word, plain)))
            row, shift = self._weight_row[patch], SHIFTS.index(patch.branch.shift)
            windows += [(0, Window(row, shift, c, fires and not c, drop)) for c in digits]
        return gathers, windows

    def _tile(self, piece: Piece) -> Tile:
        node, by_tap = self.layer.node, self.tiling.by_tap
        return Tile(
            address=piece.word,
            neuron_row=piece.neuron_row,
            last_step=len(piece.steps) - 1,
            last_tap=0 if by_tap else self.layer.pool.taps - 1,
            merge=by_tap and piece.tap > 0,
            hold=by_tap and not piece.results,
            last_result=max(piece.results - 1, 0),
            window=self.layer.window,
            emit=piece.results > 0,
            leaks=isinstance(node, Leaking),
            reset=RESETS.index(node.reset) if isinstance(node, Resetting) else 0,
            strict=isinstance(node, Resetting) and node.strict,
        )

    @cached_property
    def needs(self) -> dict[str, int]:
        """The rows that the whole layer takes of each memory."""
        leaking = sum(len(piece.steps) for piece in self.pieces) * self.tiles[0].leaks
        return {
            "membrane_rows": self.rows * leaking,
            "weight_rows": self.weight_rows,
            "neuron_rows": self.tiling.neuron_rows,
            "window_rows": self.rows * len(self.windows),
            "tile_rows": self.rows * len(self.tiles),
            "gather_rows": self.rows * len(self.gathers),
            "pattern_rows": self.pattern_rows,
        }

    @cached_property
    def last_words(self) -> list[int]:
        """The furthest word that each branch reads. A row's last tile may read past its source."""
        last = [0] * len(self.layer.branches)
        for read in (read for piece in self.pieces for read in piece.reads):
            end = read.word + int(read.patch.words[-1] - read.patch.words[0])
            last[read.branch] = max(last[read.branch], end)
        return [end + (self.rows - 1) * self.tiling.row_step(n) for n, end in enumerate(last)]

    def result_order(self) -> Ints:
        """The neuron behind each result, if the layer is emitted."""
        channels, rows, columns = self.layer.view
        banks = self.tiling.banks
        row = np.concatenate([p.word * banks + np.arange(p.results) for p in self.pieces])
        column, channel = np.divmod(row, channels)
        return ((channel * rows + np.arange(rows)[:, np.newaxis]) * columns + column).ravel()

    @cached_property
    def _workload(self) -> dict[tuple[int, tuple[tuple[int, int], ...]], int]:
        """How many of a row's tiles have the same steps, and the same (branch, words) to play."""
        counts: dict[tuple[int, tuple[tuple[int, int], ...]], int] = {}
        for piece in self.pieces:
            work = len(piece.steps), tuple((r.branch, len(r.patch.words)) for r in piece.reads)
            counts[work] = counts.get(work, 0) + 1
        return counts

    def cycles(self, shape: Shape, densities: Sequence[float]) -> float:
        """An estimate, if each branch's inputs fire this often, evenly over the window."""
        ticks = 2 ** min(shape.time_bits, DIGIT_BITS) - 1

        def window(spikes: float) -> float:
            each = spikes / ticks
            fullest = each + _LEAD_OF_FULLEST[shape.tree_levels] * math.sqrt(each)
            return len(shape.digit_bits) * (1 + ticks * (fullest + math.exp(-shape.banks * each)))

        integrate = sum(
            count * max(steps, shape.fire_lead + 1, sum(window(n * densities[b]) for b, n in reads))
            for (steps, reads), count in self._workload.items()
        )
        gather = sum((g.last_word + 1) * (g.repeats + 1) for _, g in self.gathers)
        first = self.gathers[0][1].last_word + 1
        flowing = max(
            self.rows * integrate, self.rows * gather - first + integrate / len(self.pieces)
        )
        return (
            first
            + flowing
            + len(self.pieces[-1].steps)
            + _LAYER_TURN
            + shape.charge_cycles
            + shape.time_bits
        )
