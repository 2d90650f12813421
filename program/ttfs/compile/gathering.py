"""The descriptors and patterns with which gather reads one output row's patches."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np

from spikefold.program.ttfs.compile.tiling import Ints, Read
from spikefold.program.ttfs.descriptors import Gather, with_repeats
from spikefold.program.ttfs.work import mean_run_cycles


@lru_cache(maxsize=4096)
def runs_of(pattern: bytes, run_words: int) -> tuple[Ints, Ints]:
    """Cut a patch into runs of at most so many consecutive words. Returns offsets and lengths."""
    words = np.frombuffer(pattern, np.int64)
    place = np.arange(len(words))
    follows = np.diff(words, prepend=0) == 1
    stretch_start = np.maximum.accumulate(np.where(follows, 0, place))
    starts = place[(place - stretch_start) % run_words == 0]
    return words[starts], np.diff(starts, append=len(words))


@lru_cache(maxsize=8192)
def mean_gather_cycles(pattern: bytes, run_words: int, banks: int, silent: float) -> float:
    """The mean cycles that gather takes for a patch, if this share of its inputs is silent."""
    return float(mean_run_cycles(silent, banks)[runs_of(pattern, run_words)[1]].sum())


class Gathering:
    """How gather makes some reads, in runs of at most ``run_words`` words."""

    def __init__(self, reads: Sequence[Read], run_words: int) -> None:
        self._run_words = run_words
        self.counts = Counter((read.branch, read.patch.pattern) for read in reads)
        """How often each branch reads each pattern."""
        self.patterns: list[Ints] = []
        """Each is ``[runs, fields]``, with the fields of ``TtfsCapacity.pattern_fields``."""
        self.pattern_rows = 0
        distinct = dict.fromkeys(pattern for _, pattern in self.counts)
        fields = {pattern: self._add_pattern(pattern)[1:] for pattern in distinct}
        self.descriptors = [
            (branch, descriptor)
            for branch, some in groupby(reads, lambda read: read.branch)
            for descriptor in with_repeats(Gather(r.word, *fields[r.patch.pattern]) for r in some)
        ]
        """Each descriptor, after the number of the branch that it reads for."""

    def _add_pattern(self, pattern: bytes) -> Gather:
        """Store a pattern unless it is plain. Returns a descriptor that reads it at address 0."""
        offsets, lengths = runs_of(pattern, self._run_words)
        last_run = len(lengths) - 1
        if offsets[-1] == last_run * self._run_words == lengths[:-1].sum():
            return Gather(0, 0, last_run, plain=True, tail=int(lengths[-1]) - 1)
        self.patterns.append(np.column_stack([offsets, lengths - 1]))
        self.pattern_rows += len(lengths)
        return Gather(0, self.pattern_rows - len(lengths), last_run, plain=False)
