"""One layer cut into tiles.

A tile makes consecutive words of one output row. For each word and each tap of the pool, it has a
group of ``banks`` lanes. A layer with few channels thus fills the lanes with several positions, and
its kernel is repeated across the weight rows.

After a *period* of a few tiles, the lanes lie over the input as they did at the start. All rows and
periods are alike but for their edges, so only one of each kind is worked out.
"""

import math
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from spikefold.program.ttfs.compile.layout import Layout
from spikefold.program.ttfs.compile.lowering import LoweredLayer, classes_of
from spikefold.program.ttfs.compile.patches import Patch
from spikefold.program.ttfs.compile.patterns import Footprint, Ints


class TileSize(NamedTuple):
    """The size of a layer's tiles."""

    groups: int
    """The number of groups of ``banks`` lanes."""
    by_tap: bool = False
    """Whether a tile holds only one tap of each word's pool, so that the kernel is stored once.

    Otherwise it holds whole pools, or parts of a long one. That stores the kernel for each tap, but
    gathers the taps' patch only once.
    """
    may_pair: bool = False
    """Whether fire can take two of a pool's taps in one cycle."""


class Read(NamedTuple):
    """A patch at one position. Its corner is at ``word`` in the region of the branch's source."""

    branch: int
    patch: Patch
    word: int
    footprint: Footprint


class PlacedTile(NamedTuple):
    """A tile at one position."""

    groups: int
    """Its groups of lanes, or pairs of them: one for each cycle that fire takes."""
    reads: tuple[Read, ...]
    neuron_row: int
    """Its first row of neuron memory, counted from the layer's first."""
    word: int
    """The first word that it works on, in the layer's region."""
    tap: int
    """The pool's tap in its first group."""
    results: int
    """The number of outputs that it completes. That is 0 if its pool goes on in the next tile."""


class _PatchKey(NamedTuple):
    """Tiles share a patch if they have the same branch, lanes, and place in the anchor word."""

    branch: int
    phase: int
    lanes: bytes


class _Anchored(NamedTuple):
    """A patch, and the row and word of its anchor in the layer's first row and period."""

    branch: int
    patch: Patch
    row: int
    word: int


class Tiling:
    """A layer's tiles, and the distinct ``patches`` that they read.

    Each of ``bands`` is a range of output rows that differ only in their addresses, and each of
    ``strips`` is such a range of periods.
    """

    def __init__(
        self,
        layer: LoweredLayer,
        sources: list[Layout],
        size: TileSize,
        spread_words: int = 1,
    ) -> None:
        self.layer, self.sources, self.size = layer, sources, size
        self.banks = banks = sources[0].banks
        channels, _, columns = layer.view
        pool, taps = layer.pool, layer.pool.taps
        self.pitch = -(-channels * columns // banks)

        # A block is the fewest groups after which both a tile and a pool end.
        words_per_tap = size.groups if size.by_tap else 1
        block = size.groups * taps if size.by_tap else max(size.groups, taps)
        self.period_words = self._period_words(block // taps)
        self.periods = -(-self.pitch // self.period_words)
        blocks = -(-min(self.period_words, self.pitch) // (block // taps))

        # Work out each lane's neuron in the first period: its channel, and its row and column
        # before the pool. These arrays are [groups, banks].
        group = np.arange(blocks * block)[:, np.newaxis]
        first_word, place = np.divmod(group, words_per_tap * taps)
        self._tap = place[:, 0] // words_per_tap
        word = first_word * words_per_tap + place % words_per_tap
        self._word = word[:, 0]
        self._position, self._channel = np.divmod(word * banks + np.arange(banks), channels)
        tap_row, tap_column = np.divmod(place // words_per_tap + 0 * self._position, pool.kernel[1])
        self._row = tap_row * pool.dilation[0] - pool.padding[0]
        self._column = self._position * pool.stride[1] + tap_column * pool.dilation[1]
        self._column -= pool.padding[1]
        self._tile_groups = [
            slice(first, min(first + size.groups, start + block))
            for start in range(0, blocks * block, block)
            for first in range(start, start + block, size.groups)
        ]

        self.patches: list[Patch] = []
        self._anchored = self._anchor_patches(spread_words)
        self.row_classes = classes_of(self._bias_keys(0, 1))
        """A number for each output row. Rows with equal numbers share their biases."""
        self.bands = _alike(zip(self.row_classes, self._overhangs(0), strict=True))
        column_classes = classes_of(self._bias_keys(1, self._period_positions))
        self.strips = _alike(zip(column_classes, self._overhangs(1), strict=True))

    def _period_words(self, block_words: int) -> int:
        """The fewest whole blocks that cover whole positions, and whole words of each source."""
        channels, banks = self.layer.channels, self.banks
        positions = math.lcm(
            *(banks // math.gcd(banks, self._places_moved(n)) for n in range(len(self.sources)))
        )
        return math.lcm(block_words * banks, positions * channels) // banks

    @property
    def _period_positions(self) -> int:
        return self.period_words * self.banks // self.layer.channels

    def _places_moved(self, branch: int) -> int:
        """The spike times by which a branch's patch moves from one output column to the next."""
        columns = self.layer.pool.stride[1] * self.layer.branches[branch].stride[1]
        return columns * self.sources[branch].view[0]

    def moves(self, branch: int) -> tuple[int, int]:
        """The rows that a branch's patches move for an output row, and the words for a period."""
        rows = self.layer.pool.stride[0] * self.layer.branches[branch].stride[0]
        return rows, self._period_positions * self._places_moved(branch) // self.banks

    def _anchor_patches(self, spread_words: int) -> list[list[_Anchored]]:
        """What each tile of a period reads. Tiles whose lanes lie alike share their weights."""
        anchors: dict[_PatchKey, list[tuple[int, int]]] = {}
        first_tiles: dict[_PatchKey, slice] = {}
        tiles = []
        for groups in self._tile_groups:
            top, left = int(self._row[groups.start, 0]), int(self._column[groups.start, 0])
            lanes, reads = b"".join(values.tobytes() for values in self._lanes(groups)), []
            for number, source in enumerate(self.sources):
                for source_row, place in self._first_inputs(number, top, left):
                    word, phase = divmod(source.origin + place, self.banks)
                    key = _PatchKey(number, phase, lanes)
                    # Only a row's last tile can lack neurons, so a patch's first tile has the most.
                    first_tiles.setdefault(key, groups)
                    anchors.setdefault(key, []).append((source_row, word))
                    reads.append((key, source_row, word))
            tiles.append(reads)
        patches = {
            key: self._patch(key, groups, anchors[key], spread_words)
            for key, groups in first_tiles.items()
        }
        self.patches = list(patches.values())
        return [[_Anchored(key.branch, patches[key], *at) for key, *at in reads] for reads in tiles]

    def _lanes(self, groups: slice) -> tuple[Ints, Ints, Ints]:
        """The channel of each lane of a tile, and its row and column counted from the first's."""
        row, column = self._row[groups].ravel(), self._column[groups].ravel()
        return self._channel[groups].ravel(), row - row[0], column - column[0]

    def _first_inputs(self, number: int, row: int, column: int) -> list[tuple[int, int]]:
        """The row and the place at which a neuron's patch starts.

        If all taps have the same weight, each tap is a patch of its own with the same weights.
        """
        branch, channels = self.layer.branches[number], self.sources[number].view[0]
        top = row * branch.stride[0] - branch.padding[0]
        left = column * branch.stride[1] - branch.padding[1]
        return [
            (top + down * branch.dilation[0], (left + across * branch.dilation[1]) * channels)
            for down, across in (np.ndindex(branch.kernel) if branch.tied else [(0, 0)])
        ]

    def _patch(
        self, key: _PatchKey, groups: slice, anchors: list[tuple[int, int]], spread_words: int
    ) -> Patch:
        branch, source = self.layer.branches[key.branch], self.sources[key.branch]
        channel, row, column = self._lanes(groups)
        lanes = np.flatnonzero(self._position[groups].ravel() < self.layer.view[2])
        channels, depth = branch.weights.shape[:2]
        first_channel = channel // (channels // branch.groups) * depth
        (rows, words), (down, across) = zip(*anchors, strict=True), self.moves(key.branch)
        return Patch(
            branch=branch,
            source=source,
            lanes=lanes,
            channels=channel[lanes],
            first_rows=row[lanes] * branch.stride[0],
            first_places=(key.phase + column * branch.stride[1] * source.view[0] + first_channel)[
                lanes
            ],
            anchor_rows=(min(rows), max(rows) + down * (self.layer.view[1] - 1)),
            anchor_words=(min(words), max(words) + across * (self.periods - 1)),
            spread_words=spread_words,
        )

    def _bias_keys(self, axis: int, together: int) -> Ints:
        """Return the bias classes of each output row, or of each ``together`` columns."""
        outputs = self.layer.pool.size[axis]
        together = min(together, outputs)
        neurons = self.layer.pool.positions(axis, np.arange(outputs))
        classes = np.append(self.layer.bias_classes[axis], -1)[self._inside(neurons, axis)]
        classes = np.pad(classes, ((0, -outputs % together), (0, 0)), constant_values=-2)
        return classes.reshape(-1, together * classes.shape[1])

    def _overhangs(self, axis: int) -> list[int]:
        """A number for each row or period. Equal numbers mean that the same inputs are padding."""
        ends: dict[int, list[int]] = {}
        for branch, patch, row, word in (read for reads in self._anchored for read in reads):
            first, last = (
                (word + patch.columns[0], word + patch.columns[-1] + patch.spread - 1)
                if axis
                else (row + patch.rows[0], row + patch.rows[-1])
            )
            ends.setdefault(branch, []).extend((first, last))
        steps = np.arange(self.periods if axis else self.layer.view[1])
        hangs = np.zeros(len(steps), bool)
        for branch, reached in ends.items():
            source, moved = self.sources[branch], steps * self.moves(branch)[axis]
            length = source.pitch if axis else source.view[1]
            hangs |= (min(reached) + moved < 0) | (max(reached) + moved >= length)
        return np.where(hangs, steps, -1).tolist()

    def _inside(self, positions: Ints, axis: int) -> Ints:
        """Positions along one axis, with -1 for those at which there is no neuron."""
        return np.where((positions >= 0) & (positions < self.layer.size[axis]), positions, -1)

    def _columns(self, period: int) -> Ints:
        """The column of each lane's neuron in a period, or -1 for a lane that has none."""
        moved = period * self._period_positions
        columns = self._inside(self._column + moved * self.layer.pool.stride[1], 1)
        return np.where(self._position + moved < self.layer.view[2], columns, -1)

    def _neuron_keys(self, period: int) -> Ints:
        """``[groups, banks, 3]``: lanes with equal keys have equal biases and slopes."""
        column_class = np.append(self.layer.bias_classes[1], -1)
        return np.stack([self._channel, self._row, column_class[self._columns(period)]], -1)

    @cached_property
    def in_pairs(self) -> bool:
        """Whether fire pools the groups two by two before it adds their biases."""
        size, layer = self.size, self.layer
        if not size.may_pair or layer.leaks or size.groups % 2 or layer.pool.taps % 2:
            return False
        each = (self._neuron_keys(strip.start) for strip in self.strips)
        return all(np.array_equal(keys[::2], keys[1::2]) for keys in each)

    @cached_property
    def _strip_tiles(self) -> tuple[dict[int, list[PlacedTile]], list[tuple[int, slice]]]:
        """The tiles of each strip's first period in the first row, with no reads yet.

        Also the period and the groups whose neurons fill neuron memory, for one class of rows.
        """
        tiles: dict[int, list[PlacedTile]] = {}
        stored: list[tuple[int, slice]] = []
        neuron_rows: dict[bytes, int] = {}
        rows_used, step = 0, 1 + self.in_pairs
        for period in (strip.start for strip in self.strips):
            keys = self._neuron_keys(period)
            words = self._word + period * self.period_words
            real = self._position + period * self._period_positions < self.layer.view[2]
            results = (real.sum(axis=1) * (self._tap == self.layer.pool.taps - 1)).tolist()
            in_row, tiles[period] = (words < self.pitch).tolist(), []
            for groups in self._tile_groups:
                if not (count := sum(in_row[groups]) // step):
                    break
                kept = slice(groups.start, groups.start + count * step, step)
                # Tiles with equal keys share their rows.
                row = neuron_rows.setdefault(keys[kept].tobytes(), rows_used)
                if row == rows_used:
                    stored.append((period, kept))
                    rows_used += count
                word, tap = int(words[kept.start]), int(self._tap[kept.start])
                tiles[period].append(PlacedTile(count, (), row, word, tap, sum(results[groups])))
        return tiles, stored

    @cached_property
    def _neuron_rows_in_a_class(self) -> int:
        return sum(len(self._tap[groups]) for _, groups in self._strip_tiles[1])

    @property
    def neuron_rows(self) -> int:
        return self._neuron_rows_in_a_class * (max(self.row_classes) + 1)

    def tiles(self, row: int, period: int) -> list[PlacedTile]:
        """The tiles of an output row, in the first period of a strip."""
        moves = [self.moves(branch) for branch in range(len(self.sources))]
        neuron_row = self.row_classes[row] * self._neuron_rows_in_a_class

        def read(branch: int, patch: Patch, top: int, word: int) -> Read:
            down, across = moves[branch]
            return Read(branch, patch, *patch.footprint(top + row * down, word + period * across))

        return [
            PlacedTile(
                tile.groups,
                tuple(read(*anchored) for anchored in reads),
                tile.neuron_row + neuron_row,
                tile.word + row * self.pitch,
                tile.tap,
                tile.results,
            )
            for tile, reads in zip(self._strip_tiles[0][period], self._anchored, strict=False)
        ]

    def neurons(self, shift: int) -> list[Ints]:
        """The biases and the slopes, shifted left, and the decays, each ``[rows, banks]``."""
        layer, stored = self.layer, self._strip_tiles[1]
        columns = {strip.start: self._columns(strip.start) for strip in self.strips}
        column = np.concatenate([columns[period][groups] for period, groups in stored])
        channel, row = (
            np.concatenate([values[groups] for _, groups in stored])
            for values in (self._channel, self._row)
        )
        firsts = np.unique(self.row_classes, return_index=True)[1]
        row = self._inside(firsts.reshape(-1, 1, 1) * layer.pool.stride[0] + row, 0)
        present = (row >= 0) & (column >= 0)
        # Only a pool heeds a slope of 0, so a lane with no neuron also gets a negative bias.
        biases = np.where(present, layer.biases[channel, row, column] << shift, -1)
        others = (np.where(present, x[channel], 0) for x in (layer.slopes << shift, layer.decays))
        return [field.reshape(-1, self.banks) for field in (biases, *others)]


def _alike(keys: Iterable[Hashable]) -> list[range]:
    """The ranges over which consecutive keys are equal."""
    ranges = [range(0)]
    for _, equal in groupby(keys):
        ranges.append(range(ranges[-1].stop, ranges[-1].stop + len(list(equal))))
    return ranges[1:]


def tile_sizes(layer: LoweredLayer, lanes: int, banks: int, *, may_merge: bool) -> list[TileSize]:
    """The sizes worth comparing: the fullest tiles, and those that repeat most regularly."""
    groups, taps = lanes // banks, layer.pool.taps
    if taps > groups:
        whole_rows = groups - groups % layer.pool.kernel[1]
        counts = sorted({groups, whole_rows} - {0})
    else:
        counts = [words * taps for words in _word_counts(layer, groups // taps, banks)]
    found = [TileSize(count, may_pair=may_merge) for count in counts]
    if may_merge and layer.window and taps > 1:
        found += [TileSize(words, by_tap=True) for words in _word_counts(layer, groups, banks)]
    return found


def _word_counts(layer: LoweredLayer, most: int, banks: int) -> list[int]:
    """Numbers of output words for a tile: ``most``, and some that align with the channels."""
    channels, rows, columns = layer.view
    most = min(most, -(-channels * columns // banks))
    if rows * columns == 1:
        return [most]
    regular = [n for n in range(1, most + 1) if n * banks % channels == 0]
    regular = regular or [n for n in range(1, most + 1) if channels % (n * banks) == 0][-1:]
    halvings = {regular[(len(regular) - 1) >> shift] for shift in range(4)} if regular else set()
    return sorted({most} | halvings)
