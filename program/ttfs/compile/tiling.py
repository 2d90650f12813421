"""One layer cut into tiles.

A tile makes consecutive words of one output row. For each word and each tap of the pool, it has a
group of ``banks`` lanes. A layer with few channels thus fills the lanes with several positions, and
its kernel is repeated across the weight rows. All output rows are cut alike, so only the first one
is worked out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network.conv import Branch
from spikefold.program.ttfs.compile.layout import Layout
from spikefold.program.ttfs.compile.lowering import LoweredLayer, classes_of

Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Patch:
    """The words that a tile reads for one branch. Each word has a row of weights in each bank.

    Places count from the anchor word, which holds the first input of the tile's first lane.
    """

    branch: Branch
    banks: int
    channels: Ints
    """The channel of each lane, or -1 for a lane that holds no neuron."""
    corners: Ints
    """The place of each lane's first input."""
    inputs: Ints
    """The places of a lane's inputs, counted from its first, in the order of its weights."""

    @cached_property
    def words(self) -> Ints:
        """The words' addresses, counted from the anchor word, in ascending order."""
        corners = np.array(list(set(self.corners[self.channels >= 0].tolist())))
        words = (corners[:, np.newaxis] + self.inputs) // self.banks
        first = words.min()
        return np.flatnonzero(np.bincount((words - first).ravel())) + first

    @cached_property
    def pattern(self) -> bytes:
        """The addresses counted from the first one, as bytes that can serve as a key."""
        return (self.words - self.words[0]).tobytes()

    def weights(self, lanes: int) -> NDArray[np.int8]:
        """The patch's rows of weights, as ``[words, banks, lanes]``."""
        used = np.flatnonzero(self.channels >= 0)
        word, bank = np.divmod(self.corners[used, np.newaxis] + self.inputs, self.banks)
        rows = np.zeros((len(self.words), self.banks, lanes), np.int8)
        kernels = self.branch.weights[self.channels[used]].reshape(len(used), -1)
        rows[np.searchsorted(self.words, word), bank, used[:, np.newaxis]] = kernels
        return rows


@dataclass(frozen=True)
class Read:
    """A patch at one position: ``word`` is its first word in the region of the branch's source."""

    branch: int
    patch: Patch
    word: int


@dataclass(frozen=True)
class RowTile:
    """A tile of the first output row."""

    groups: range
    """Which of the row's groups of ``banks`` neurons it holds."""
    reads: tuple[Read, ...]
    neuron_row: int
    """Its first row of neuron memory, counted from those of its class of output rows."""
    word: int
    """The first word of the output row that it works on."""
    tap: int
    """The pool's tap in its first group."""
    results: int
    """The number of outputs that it completes. That is 0 if its pool goes on in the next tile."""


class TileSize(NamedTuple):
    """The size of a layer's tiles."""

    groups: int
    """The number of groups of ``banks`` lanes."""
    by_tap: bool = False
    """Whether a tile holds only one tap of each word's pool, so that the kernel is stored once.

    Otherwise it holds whole pools, or parts of a long one. That stores the kernel for each tap, but
    gathers the taps' patch only once.
    """


class Tiling:
    """The ``tiles`` of a layer's first output row, and the distinct ``patches`` that they read."""

    def __init__(
        self, layer: LoweredLayer, sources: list[Layout], banks: int, size: TileSize
    ) -> None:
        self.layer, self.sources, self.banks, self.size = layer, sources, banks, size
        channels, rows, columns = layer.view
        pool, taps = layer.pool, layer.pool.taps
        words = -(-channels * columns // banks)

        # Work out each lane's neuron: its channel, row and column before the pool. These arrays
        # are [groups, banks], and run on past the end of the output row to fill its last tile.
        groups, words_per_tap = size.groups, size.groups if size.by_tap else 1
        # After `period` groups, both a tile and a pool end.
        period = groups * taps if size.by_tap else max(groups, taps)
        group = np.arange(words * taps + period)[:, np.newaxis]
        block, place = np.divmod(group, words_per_tap * taps)
        tap, word = place // words_per_tap, block * words_per_tap + place % words_per_tap
        position, self._channel = np.divmod(word * banks + np.arange(banks), channels)
        tap_row, tap_column = np.divmod(tap + 0 * position, pool.kernel[1])
        self._row = tap_row * pool.dilation[0] - pool.padding[0]
        self._column = position * pool.stride[1] + tap_column * pool.dilation[1] - pool.padding[1]
        self._real = position < columns

        # Tiles with equal keys have equal biases and slopes, and so share rows of neuron memory.
        row_class, column_class = (np.append(classes, -1) for classes in layer.bias_classes)
        column = column_class[self._inside(self._column, 1, self._real)]
        neuron_keys = np.stack([self._channel, tap_row, column], axis=-1)
        row_keys = row_class[self._inside(pool.positions(0, np.arange(rows)), 0, True)]
        self.row_classes = classes_of(row_keys)
        """A number for each output row. Rows with equal numbers share their biases."""

        self.patches: dict[object, Patch] = {}
        self.tiles: list[RowTile] = []
        self.neuron_groups: list[int] = []
        """The group whose neurons are in each row of neuron memory, for one class of rows."""
        neuron_rows: dict[bytes, int] = {}
        for start in range(0, words * taps, period):
            for first in range(start, start + period, groups):
                whole = slice(first, min(first + groups, start + period))
                kept = range(first, first + np.count_nonzero(word[whole] < words))
                key = neuron_keys[first : kept.stop].tobytes()
                if key not in neuron_rows:
                    neuron_rows[key] = len(self.neuron_groups)
                    self.neuron_groups += kept
                results = self._real[whole][tap[whole, 0] == taps - 1].sum()
                self.tiles.append(
                    RowTile(
                        groups=kept,
                        reads=self._reads(whole),
                        neuron_row=neuron_rows[key],
                        word=int(word[first, 0]),
                        tap=int(tap[first, 0]),
                        results=int(results),
                    )
                )

    def _inside(self, positions: Ints, axis: int, real: NDArray[np.bool_] | bool) -> Ints:
        """Positions along one axis, with -1 for those at which there is no neuron."""
        return np.where(
            real & (positions >= 0) & (positions < self.layer.size[axis]), positions, -1
        )

    def _reads(self, groups: slice) -> tuple[Read, ...]:
        """What one tile reads. Tiles whose lanes lie alike share a patch, and so its weights."""
        channel, row, column = (a[groups].ravel() for a in (self._channel, self._row, self._column))
        top, left = int(row[0]), int(column[0])
        row, column = row - top, column - left
        lanes = channel.tobytes() + row.tobytes() + column.tobytes()
        reads = []
        for number, (branch, source) in enumerate(
            zip(self.layer.branches, self.sources, strict=True)
        ):
            down, across = source.pitch, source.view[0]
            anchor = source.origin
            anchor += (top * branch.stride[0] - branch.padding[0]) * down
            anchor += (left * branch.stride[1] - branch.padding[1]) * across
            tall, wide = branch.dilation[0] * down, branch.dilation[1] * across
            # If all taps have the same weight, each is a read of its own with the same weight rows.
            for tap_row, tap_column in np.ndindex(branch.kernel) if branch.tied else [(0, 0)]:
                word, phase = divmod(anchor + tap_row * tall + tap_column * wide, self.banks)
                if (key := (number, phase, lanes)) not in self.patches:
                    # Only a row's last tile can lack neurons, so the first to use a patch is whole.
                    channels, depth, *kernel = branch.weights.shape
                    first_input = channel // (channels // branch.groups) * depth
                    moved = row * branch.stride[0] * down + column * branch.stride[1] * across
                    inner, ky, kx = np.indices((depth, *kernel), sparse=True)
                    self.patches[key] = Patch(
                        branch=branch,
                        banks=self.banks,
                        channels=np.where(self._real[groups].ravel(), channel, -1),
                        corners=phase + moved + first_input,
                        inputs=(inner + ky * tall + kx * wide).ravel(),
                    )
                patch = self.patches[key]
                reads.append(Read(number, patch, word + int(patch.words[0])))
        return tuple(reads)

    def row_stride(self, branch: int) -> int:
        """The words by which a branch's patches move from one output row to the next."""
        rows = self.layer.pool.stride[0] * self.layer.branches[branch].stride[0]
        return rows * self.sources[branch].pitch // self.banks

    @property
    def neuron_rows(self) -> int:
        return len(self.neuron_groups) * (max(self.row_classes) + 1)

    def neurons(self) -> list[Ints]:
        """The biases, the slopes and the decays, each ``[neuron_rows, banks]``."""
        layer, groups = self.layer, self.neuron_groups
        firsts = np.unique(self.row_classes, return_index=True)[1]
        rows = firsts.reshape(-1, 1, 1) * layer.pool.stride[0] + self._row[groups]
        row = self._inside(rows, 0, True)
        column = self._inside(self._column[groups], 1, self._real[groups])
        present, channel = (row >= 0) & (column >= 0), self._channel[groups]
        # Only a pool heeds a slope of 0, so a lane with no neuron also gets a negative bias.
        biases = np.where(present, layer.biases[channel, row, column], -1)
        others = (np.where(present, values[channel], 0) for values in (layer.slopes, layer.decays))
        return [field.reshape(-1, self.banks) for field in (biases, *others)]


def tile_sizes(layer: LoweredLayer, lanes: int, banks: int, *, may_merge: bool) -> list[TileSize]:
    """The sizes worth comparing: the fullest tiles, and those that repeat most regularly."""
    groups, taps = lanes // banks, layer.pool.taps
    if taps > groups:
        whole_rows = groups - groups % layer.pool.kernel[1]
        found = [TileSize(groups) for groups in sorted({groups, whole_rows} - {0})]
    else:
        found = [TileSize(words * taps) for words in _word_counts(layer, groups // taps, banks)]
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
