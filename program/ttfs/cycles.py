"""How long a network takes on the TTFS core: for given samples, typically, and at the most."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network import INPUT, Network
from spikefold.network.activity import draw_codes
from spikefold.network.node import Integers
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.compile.schedule import Schedule
from spikefold.program.ttfs.compile.search import best_schedule
from spikefold.program.ttfs.cost.latency import Pipeline
from spikefold.program.ttfs.cost.spikes import MeanSpikes, SampleSpikes, Spikes, recorded_activity
from spikefold.program.ttfs.parameters import TICKS

_DRAWN_SAMPLES = 32


@dataclass(frozen=True)
class Timeline:
    """Each array has a number for each sample."""

    latency: NDArray[np.int64]
    playing: NDArray[np.int64]
    """The cycles in which the lanes work. In the others they wait for another stage."""
    rows: NDArray[np.int64]
    """The weight rows that the lanes add: up to one for each bank in each of those cycles."""


def timeline(capacity: TtfsCapacity, network: Network, x: ArrayLike) -> Timeline:
    """Run the latency model on the spikes of the samples ``x``."""
    capacity.check(network)
    schedule, trace = best_schedule(network, capacity), network.trace(x)
    by_step = (len(trace[INPUT]), network.steps, -1)
    trace = {**trace, INPUT: network.frames(trace[INPUT])}
    pipeline, totals = Pipeline(schedule, capacity, np.maximum), []
    for step in range(network.steps):
        times = {name: values.reshape(by_step)[:, step] for name, values in trace.items()}
        spikes = SampleSpikes(schedule, capacity, times)
        cycles = sum(pipeline.run_step(spikes).values())
        totals.append((cycles, spikes.playing, spikes.weight_rows))
    return Timeline(*np.array(totals).sum(axis=0))


def typical_layer_cycles(capacity: TtfsCapacity, network: Network) -> dict[str, float]:
    """Run the latency model on spikes that are made up from the network's recorded activity."""
    schedule = best_schedule(network, capacity)
    spikes: Spikes
    if capacity.has_spike_memory:  # There may be thousands of patches, too many to draw.
        spikes = MeanSpikes(capacity, recorded_activity(network))
        pipeline = Pipeline(schedule, capacity, max)
    else:
        spikes = SampleSpikes(schedule, capacity, _drawn_spikes(network))
        pipeline = Pipeline(schedule, capacity, np.maximum)
    # Time steps soon all take equally long. Intake's own two buffers delay that by one step.
    settled = 3 if capacity.has_intake_buffers else 2
    steps = [pipeline.run_step(spikes) for _ in range(min(network.steps, settled))]
    later = network.steps - len(steps)
    return {
        name: float(np.mean(sum(step[name] for step in steps) + later * cycles))
        for name, cycles in steps[-1].items()
    }


@lru_cache(maxsize=8)
def _drawn_spikes(network: Network) -> dict[str, Integers]:
    rngs = {
        name: np.random.default_rng(network.spans[name].size) for name in recorded_activity(network)
    }
    return {name: draw_codes(network, name, _DRAWN_SAMPLES, rng) for name, rng in rngs.items()}


def cycle_bound(capacity: TtfsCapacity, schedule: Schedule) -> int:
    """The worst case: just after a reset, all inputs fire one by one, and no stages overlap."""
    pipeline = 64 + capacity.lanes
    cycles = 2 * schedule.layouts[INPUT].words * capacity.banks + pipeline
    for routine in schedule.routines:
        for count, (read, plays) in routine.all_gathered():
            spikes = read.patch.steps * (1 + capacity.banks) + TICKS
            cycles += count * len(plays) * (spikes + pipeline)
    return capacity.spike_ram_rows + schedule.lowered.steps * cycles
