"""The TTFS core's latency, worked out without simulating it."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.node import Integers
from spikefold.program.image import pad_columns
from spikefold.program.ttfs.schedule import Schedule
from spikefold.program.ttfs.shape import DIGIT_BITS, Shape

Cycles = NDArray[np.int64]

_TICKS = 1 << DIGIT_BITS
_TYPICAL_SAMPLES = 32


def intake_cycles(codes: Integers, shape: Shape) -> Cycles:
    """A beat takes a cycle for each spike of its fullest bank, and at least one."""
    fires = pad_columns(codes != 0, shape.codes_per_beat)
    slots = fires.reshape(len(codes), -1, shape.codes_per_beat // shape.banks, shape.banks)
    return slots.sum(axis=2).max(axis=2).clip(min=1).sum(axis=1)


def window_cycles(digits: Integers, banks: int) -> Cycles:
    """A tick takes a cycle for each spike of its fullest bank, and at least one."""
    samples, size = digits.shape
    lists = (np.arange(samples)[:, np.newaxis] * banks + np.arange(size) % banks) * _TICKS + digits
    counts = np.bincount(lists.ravel(), minlength=samples * banks * _TICKS)
    longest = counts.reshape(samples, banks, _TICKS).max(axis=1).clip(min=1)
    first_tick = np.bitwise_or.reduce(digits, axis=1)[:, np.newaxis]
    played = np.arange(1, _TICKS) <= first_tick
    return (longest[:, 1:] * played).sum(axis=1).clip(min=1)


def chain_latency(schedule: Schedule, shape: Shape, spikes: Mapping[str, Integers]) -> Cycles:
    """Exactly each sample's cycles through an idle core with no spike memory, given a trace."""
    ordered = intake_cycles(spikes[INPUT], shape) + 2  # The cycle in which order gets its last.
    may_fire = left = np.zeros_like(ordered)
    for routine in schedule.routines:
        times = spikes[routine.layer.node.inputs[0]]
        lengths = {
            coarse: window_cycles(times >> DIGIT_BITS if coarse else times % _TICKS, shape.banks)
            for coarse in {window.coarse for window in routine.windows}
        }
        tiles = iter(routine.tiles)
        end = ordered + (1 if shape.lut_ram else 2)
        for window in routine.windows:
            end = end + 1 + lengths[window.coarse]
            if not window.fire:
                continue
            tile, end = next(tiles), np.maximum(end, may_fire)
            start = end + shape.sum_cycles + 1
            solved = start + 3 + (shape.time_bits + 1 if tile.window else 0)
            if routine is schedule.routines[-1]:
                left = solved + 3 + tile.last_result
                may_fire = left + 1
            else:
                ordered = solved + tile.last_step
                may_fire = start + max(tile.last_step + 1 - shape.fire_lead, 1) + 2
    return left + 1


def typical_latency(network: Network, schedule: Schedule, shape: Shape) -> float:
    """An estimate from the activity that the network records."""
    if not shape.gathers:
        return float(chain_latency(schedule, shape, _typical_spikes(network)).mean())
    cycles = float(network.outputs)
    for routine in schedule.routines:
        densities = [1 - _shares(network, name)[0] for name in routine.layer.node.inputs]
        cycles += routine.cycles(shape, densities)
    first = schedule.routines[0]
    return float(cycles + first.last_words[0] - (first.rows - 1) * first.tiling.row_step(0))


def _shares(network: Network, name: str) -> NDArray[np.float64]:
    """Where no activity is recorded, half of a layer fires."""
    window = network.spans[name].high
    shares = np.array(network.activity.get(name, [window] + [1] * window), float)
    return shares / shares.sum()


@lru_cache(maxsize=8)
def _typical_spikes(network: Network) -> dict[str, Integers]:
    spikes: dict[str, Integers] = {}
    for (name,) in (node.inputs for node in network.nodes):
        shares, size = _shares(network, name), network.spans[name].size
        times = np.random.default_rng(size).choice(len(shares), (_TYPICAL_SAMPLES, size), p=shares)
        spikes[name] = times.astype(np.uint8)
    return spikes


def latency_bound(schedule: Schedule, shape: Shape) -> int:
    """Just after a reset, every input fires, no two in one cycle, and no stages overlap."""
    pipeline = 64 + shape.lanes
    cycles = shape.spike_rows + 2 * schedule.layouts[INPUT].words * shape.banks + pipeline
    for routine in schedule.routines:
        reads = [read for piece in routine.pieces for read in piece.reads]
        spikes = sum(len(read.patch.words) * (1 + shape.banks) + _TICKS for read in reads)
        cycles += routine.rows * (len(shape.digit_bits) * spikes + len(reads) * pipeline)
    return cycles
