"""A patch: the words of a layer that a tile reads for one branch, and the weights for them."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spikefold.network.conv import Branch
from spikefold.program.ttfs.compile.layout import Layout
from spikefold.program.ttfs.compile.patterns import Footprint, Ints

_SPREAD_PAYS = 0.7
"""Spreading skips no silent inputs, so it must need at most this share of the steps."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Patch:
    """Rows and words count from the *anchor*, which holds the first input of the tile's first lane.

    Each word of the patch has a row of weights in each bank. Usually all lanes get the same word.
    If lanes have few inputs in common, as in a depthwise layer, the patch is *spread* instead: one
    step reads ``spread`` consecutive words, and gives each group of lanes its own.
    """

    branch: Branch
    source: Layout
    lanes: Ints
    """The lanes that hold a neuron. The next three arrays have a number for each."""
    channels: Ints
    first_rows: Ints
    first_places: Ints
    """Where a lane's first input is in its row, in spike times from the start of the anchor."""
    anchor_rows: tuple[int, int]
    anchor_words: tuple[int, int]
    """The first and the last row and word of the source at which the patch is anchored."""
    spread_words: int
    """The number of words that the core can give to its lanes side by side."""

    @cached_property
    def rows(self) -> tuple[int, ...]:
        tall = self.branch.dilation[0]
        taps = range(0, self.branch.weights.shape[2] * tall, tall)
        rows = sorted({first + tap for first in set(self.first_rows.tolist()) for tap in taps})
        return _ever_inside(rows, 1, self.anchor_rows, self.source.view[1])

    @cached_property
    def spread(self) -> int:
        """The number of words in a step: 1, or ``spread_words``."""
        most = self.spread_words
        pays = most > 1 and len(self._columns(most)) <= _SPREAD_PAYS * len(self._columns(1))
        return most if pays else 1

    @cached_property
    def columns(self) -> tuple[int, ...]:
        """The first word of each step along a row."""
        return self._columns(self.spread)

    @property
    def steps(self) -> int:
        """The rows of weights that the patch takes in each bank."""
        return len(self.rows) * len(self.columns)

    def _columns(self, spread: int) -> tuple[int, ...]:
        banks, (_, depth, _, width) = self.source.banks, self.branch.weights.shape
        firsts = set((self.first_places - self._own_word(spread) * banks).tolist())
        starts = {first + tap * self._tap_places for first in firsts for tap in range(width)}
        ranges = {(start // banks, (start + depth - 1) // banks + 1) for start in starts}
        columns = sorted(set().union(*(range(*ends) for ends in ranges)))
        return _ever_inside(columns, spread, self.anchor_words, self.source.pitch)

    @property
    def _tap_places(self) -> int:
        """The spike times from one of the kernel's columns to the next."""
        return self.branch.dilation[1] * self.source.view[0]

    def _own_word(self, spread: int) -> Ints:
        """Which of a step's words each lane gets."""
        return self.lanes // self.source.banks % spread

    def footprint(self, row: int, word: int) -> tuple[int, Footprint]:
        """The patch anchored at this row and word: the word of its corner, and what it covers."""
        rows, columns = self._from_corner
        row, word, pitch = row + self.rows[0], word + self.columns[0], self.source.pitch
        top, bottom = _clipped(rows, 1, -row, self.source.view[1] - 1 - row)
        left, right = _clipped(columns, self.spread, -word, pitch - 1 - word)
        return row * pitch + word, Footprint(
            rows, columns, pitch, self.spread, top, bottom, left, right
        )

    @cached_property
    def _from_corner(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(n - axis[0] for n in axis) for axis in (self.rows, self.columns))

    def weights(self, lanes: int) -> NDArray[np.int8]:
        """The patch's rows of weights, as ``[steps, banks, lanes]``."""
        banks, kernels = self.source.banks, self.branch.weights[self.channels]
        each, inner, down, across = np.ix_(*map(range, kernels.shape))
        row = self.first_rows[each] + down * self.branch.dilation[0]
        word, bank = np.divmod(self.first_places[each] + inner + across * self._tap_places, banks)
        word = word - self._own_word(self.spread)[each]
        # The extra row and column take the weights whose inputs are always outside the source.
        weights = np.zeros((len(self.rows) + 1, len(self.columns) + 1, banks, lanes), np.int8)
        place = _position(row, self.rows), _position(word, self.columns)
        weights[*place, bank, self.lanes[each]] = kernels
        return weights[:-1, :-1].reshape(-1, banks, lanes)


def _ever_inside(
    offsets: list[int], width: int, anchors: tuple[int, int], length: int
) -> tuple[int, ...]:
    """The offsets at which ``width`` entries meet the source for some anchor, or else the first."""
    inside = [n for n in offsets if n + anchors[1] + width > 0 and n + anchors[0] < length]
    return tuple(inside or offsets[:1])


def _clipped(offsets: tuple[int, ...], width: int, low: int, high: int) -> tuple[int, int]:
    """The first and the last entry from ``low`` to ``high`` that some offset's ``width`` cover.

    So patches that read alike get equal footprints, however far they hang over the edge.
    """
    first, last = bisect_right(offsets, low - width), bisect_right(offsets, high) - 1
    if first > last:
        return 1, 0
    return max(offsets[first], low), min(offsets[last] + width - 1, high)


def _position(values: Ints, among: tuple[int, ...]) -> Ints:
    """Where each value is in a sorted tuple, or -1 if it is not there."""
    return np.where(np.isin(values, among), np.searchsorted(among, values), -1)
