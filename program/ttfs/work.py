"""The cycles that a stage spends on one patch: exactly for given spikes, or on average.

The averages are for made-up spikes, where each input draws its time independently of the others.
"""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network.node import Integers
from spikefold.program.ttfs.capacity import DIGIT_BITS, RUN_WORDS, TICKS, TtfsCapacity

Activity = tuple[float, ...]
"""The probability of each spike time, starting from 0, which is silence."""

_MEAN_GREATEST_NORMAL = (0, 0.56, 1.03, 1.42, 1.77)  # Of 1, 2, 4, 8 and 16 standard normal values.


def digit_of(times: Integers, digit: int) -> Integers:
    """The fine (0) or the coarse (1) digit of each spike time."""
    return (times >> digit * DIGIT_BITS) % TICKS


def picking_cycles(times: Integers, run_lengths: Integers) -> NDArray[np.int64]:
    """The cycles in which intake or gather picks the spikes out of ``[samples, words, banks]``.

    The words come in runs. A run takes a cycle for each spike of its fullest bank, and at least 1.
    """
    starts = np.cumsum(run_lengths) - run_lengths
    spikes = np.add.reduceat(times != 0, starts, axis=1, dtype=np.int64)
    return spikes.max(axis=2).clip(min=1).sum(axis=1)


def replay_cycles(times: Integers, banks: int) -> NDArray[np.int64]:
    """The cycles in which replay gives ``[samples, inputs]`` spike times to multiplying lanes."""
    return np.max([np.count_nonzero(times[:, bank::banks], axis=1) for bank in range(banks)], 0)


@lru_cache(maxsize=256)
def mean_run_cycles(silent: float, banks: int) -> NDArray[np.float64]:
    """The mean picking cycles of a run of each length, if this share of its inputs is silent."""
    cycles = np.ones(max(RUN_WORDS) + 1)
    spike_counts = np.ones(1)  # The probability of each number of spikes in one bank.
    for length in range(1, len(cycles)):
        spike_counts = np.convolve(spike_counts, [silent, 1 - silent])
        cycles[length] += (1 - spike_counts.cumsum()[1:] ** banks).sum()
    return cycles


def window_cycles(digits: Integers, capacity: TtfsCapacity) -> NDArray[np.int64]:
    """The cycles in which the lanes play one digit of a patch's ``[samples, inputs]`` spike times.

    Each tick from the window's start takes a cycle for each spike of its fullest bank, at least 1.
    """
    (samples, size), banks = digits.shape, capacity.banks
    lists = (np.arange(samples)[:, np.newaxis] * banks + np.arange(size) % banks) * TICKS + digits
    counts = np.bincount(lists.ravel(), minlength=samples * banks * TICKS)
    longest = counts.reshape(samples, banks, TICKS).max(axis=1).clip(min=1)
    # Only gather finds the earliest spike. Without it, the core starts at the OR of the times.
    combine = np.maximum if capacity.has_spike_memory else np.bitwise_or
    played = np.arange(1, TICKS) <= combine.reduce(digits, axis=1)[:, np.newaxis]
    return (longest[:, 1:] * played).sum(axis=1).clip(min=1)


@lru_cache(maxsize=8192)
def mean_window_cycles(activity: Activity, banks: int, words: int, digit: int) -> float:
    """It approximates the number of spikes in one bank and tick as a Poisson variable."""
    digits = digit_of(np.arange(len(activity)), digit)
    spikes = words * np.bincount(digits, activity)[:0:-1]  # In one bank, for each tick in turn.
    excess = _MEAN_GREATEST_NORMAL[banks.bit_length() - 1] * np.sqrt(spikes)
    fullest = np.minimum(spikes + excess, banks * spikes)
    empty_but_played = np.exp(-banks * spikes) - np.exp(-banks * spikes.cumsum())
    return float(max((fullest + empty_but_played).sum(), 1))


@cache
def even_activity(window: int) -> Activity:
    """Half of the inputs fire, evenly over the window."""
    return (0.5, *[0.5 / window] * window)
