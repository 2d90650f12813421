"""What feeds the latency model: the work that one time step's spikes make in each patch."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from spikefold.network import INPUT
from spikefold.network.node import Integers
from spikefold.program.image import pad_columns
from spikefold.program.ttfs import work
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.compile.gathering import mean_gather_cycles, runs_of
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.schedule import Schedule
from spikefold.program.ttfs.compile.tiling import Read

Cycles = Any
"""An array with a number for each sample, or one number that is a mean."""


class PatchWork(NamedTuple):
    pick_cycles: Cycles
    """The cycles that intake or gather takes to fill a buffer with the patch's spikes."""
    play_cycles: list[Cycles]
    """The cycles that the lanes take for the fine digits, and then for any coarse ones."""


class Spikes(Protocol):
    def rows(self, routine: Routine) -> Iterator[tuple[int, list[PatchWork]]]:
        """The number of each output row, and the work of each patch that it gathers.

        Rows after the second may be left out if they would each take as long as the second.
        """


class SampleSpikes:
    """The spike times of some samples: a ``[samples, values]`` array for the input and each layer.

    It also counts the cycles in which the lanes are ``playing``, and the ``weight_rows`` they add.
    """

    def __init__(
        self, schedule: Schedule, capacity: TtfsCapacity, times: Mapping[str, Integers]
    ) -> None:
        self._schedule, self._capacity, self._times = schedule, capacity, times
        samples = len(times[INPUT])
        self._memory = np.zeros((samples, capacity.spike_rows, capacity.banks), np.uint8)
        self.playing = self.weight_rows = np.zeros(samples, np.int64)

    def rows(self, routine: Routine) -> Iterator[tuple[int, list[PatchWork]]]:
        capacity = self._capacity
        if capacity.has_spike_memory:
            self._store_inputs(routine)
        for row in range(routine.rows):
            patches = []
            for read, plays in zip(routine.gathered, routine.plays_by_read, strict=True):
                times, picking = self._patch(routine, read, row)
                digits = [work.digit_of(times, digit) for digit in range(len(capacity.digit_bits))]
                windows = [work.window_cycles(values, capacity) for values in digits]
                spikes = [np.count_nonzero(values, axis=1) for values in digits]
                self.playing = self.playing + sum(windows[play.coarse] for play, _ in plays)
                self.weight_rows = self.weight_rows + sum(spikes[play.coarse] for play, _ in plays)
                patches.append(PatchWork(picking, windows))
            yield row, patches

    def _store_inputs(self, routine: Routine) -> None:
        places = self._memory.reshape(len(self._memory), -1)
        for name in routine.layer.inputs:
            start = self._schedule.start(name, self._capacity.input_rows) * self._capacity.banks
            places[:, start + self._schedule.places(name)] = self._times[name]

    def _patch(self, routine: Routine, read: Read, row: int) -> tuple[Integers, Cycles]:
        """A patch's spike times in the order of the banks, and the cycles that picking takes."""
        capacity, source = self._capacity, routine.layer.inputs[read.branch]
        if capacity.has_spike_memory:
            first = self._schedule.start(source, capacity.input_rows) + read.word
            first += row * routine.tiling.row_stride(read.branch)
            words = first + read.patch.words - read.patch.words[0]
            _, runs = runs_of(read.patch.pattern, capacity.run_words)
            times = self._memory[:, words[:, np.newaxis], capacity.gather_order(runs)]
        elif source == INPUT:
            codes = pad_columns(self._times[INPUT], capacity.codes_per_beat)
            times = codes[:, capacity.intake_order(codes.shape[1])]
            times = times.reshape(len(times), -1, capacity.banks)
            runs = np.full(codes.shape[1] // capacity.codes_per_beat, capacity.words_per_beat)
        else:
            return self._times[source], 0  # Fire hands its spikes straight to the order stage.
        return times.reshape(len(times), -1), work.picking_cycles(times, runs)


class MeanSpikes:
    """Made-up spikes for a core with spike memory: each patch makes the mean work for the activity
    of the layer that it reads, as if spikes fell anywhere with equal probability."""

    def __init__(self, capacity: TtfsCapacity, activity: Mapping[str, work.Activity]) -> None:
        self._capacity, self._activity = capacity, activity

    def rows(self, routine: Routine) -> Iterator[tuple[int, list[PatchWork]]]:
        capacity, kinds = self._capacity, {}
        banks, digits = capacity.banks, range(len(capacity.digit_bits))
        for branch, pattern in routine.gathering(capacity.run_words).counts:
            activity = self._activity[routine.layer.inputs[branch]]
            words = len(np.frombuffer(pattern, np.int64))
            kinds[branch, pattern] = PatchWork(
                mean_gather_cycles(pattern, capacity.run_words, banks, silent=activity[0]),
                [work.mean_window_cycles(activity, banks, words, d) for d in digits],
            )
        patches = [kinds[read.branch, read.patch.pattern] for read in routine.gathered]
        # The last row stays in because it may have to wait for the end of the sample.
        for row in sorted({0, min(1, routine.rows - 1), routine.rows - 1}):
            yield row, patches
