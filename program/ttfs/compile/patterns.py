"""How gather reads a patch: as stretches of consecutive words, each cut into runs.

Padding is not stored. Near a layer's edge a patch has a pattern of its own, which leaves out the
words that lie outside the layer.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


class Footprint(NamedTuple):
    """The words of a patch at one position. All are counted from the patch's top left corner."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    """The words that the patch has in each of its rows."""
    pitch: int
    """The words from one row of the layer to the next."""
    spread: int
    """If it is more than 1, each column stands for so many words, one for each group of lanes."""
    top: int
    bottom: int
    left: int
    right: int
    """The layer holds the rows from top to bottom and the words from left to right, inclusive."""


class Pattern:
    """A footprint cut into runs of at most ``run_words`` words.

    A word's *index* is its number in the whole patch, which picks its row of weights. If the patch
    is spread, each run has one index, and its words go to the lanes side by side.
    """

    def __init__(self, footprint: Footprint, run_words: int) -> None:
        self.footprint, self._run_words = footprint, run_words
        rows, columns = np.array(footprint.rows)[:, np.newaxis], np.array(footprint.columns)
        self._all_words = (rows * footprint.pitch + columns).ravel()
        lowest = np.maximum(footprint.left - columns, 0)
        highest = np.minimum(footprint.right - columns, footprint.spread - 1)
        inside = (rows >= footprint.top) & (rows <= footprint.bottom) & (lowest <= highest)
        self.indices = np.flatnonzero(inside)
        """The index of each word that is read."""
        self.words = self._all_words[self.indices]
        column = self.indices % len(columns)
        self._lowest, self._highest = lowest[column], highest[column]
        self.is_blank = not len(self.indices)
        self.first_word = 0 if self.is_blank else int(self.words[0] + self._lowest[0])
        self.last_word = 0 if self.is_blank else int(self.words[-1] + self._highest[-1])

    @cached_property
    def run_and_place(self) -> tuple[Ints, Ints]:
        """Return the number of each index's run in the whole patch, and its place in that run."""
        index = np.arange(len(self._all_words))
        follows = np.diff(self._all_words, prepend=0) == 1
        place = (index - np.maximum.accumulate(np.where(follows, 0, index))) % self._run_words
        return np.cumsum(place == 0) - 1, place

    @cached_property
    def run_lengths(self) -> Ints:
        """The indices in each of the runs that are read."""
        if self.footprint.spread > 1:
            return np.ones(len(self.indices), np.int64)
        continues = (self.run_and_place[1][self.indices] > 0) & self._follows
        return np.diff(np.flatnonzero(~continues), append=len(self.indices))

    @cached_property
    def _follows(self) -> NDArray[np.bool_]:
        """Whether each word that is read comes straight after the one that is read before it."""
        return (np.diff(self.indices, prepend=-2) == 1) & (np.diff(self.words, prepend=-2) == 1)

    @cached_property
    def stretch_starts(self) -> Ints:
        """Where each stretch starts in ``indices``. All but a stretch's last run must be full."""
        lengths = self.run_lengths
        starts = np.cumsum(lengths) - lengths
        if self.footprint.spread > 1:
            return starts
        return starts[~(np.roll(lengths == self._run_words, 1) & self._follows[starts])]

    @property
    def rows(self) -> int:
        """The rows that it takes of pattern memory."""
        return 1 if self.is_blank else len(self.stretch_starts)

    def stretches(self, word_rotation: int) -> dict[str, Ints]:
        """The rows of pattern memory, as those of ``pattern_fields`` that are not all 0."""
        if self.is_blank:
            return {"blank": np.ones(1, np.int64)}
        starts = self.stretch_starts
        indices = self.indices[starts]
        if self.footprint.spread > 1:
            last_word, turn = self._highest, self._lowest
        else:
            run, place = self.run_and_place
            last_word = np.diff(starts, append=len(self.indices)) - 1
            turn = run[indices] + place[indices] * word_rotation
        offset = self.words[starts] - self.first_word
        return {"offset": offset, "index": indices, "last_word": last_word, "turn": turn}


pattern_of = lru_cache(maxsize=8192)(Pattern)
