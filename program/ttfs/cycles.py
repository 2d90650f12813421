"""The TTFS core's latency, worked out from spike times without simulating it."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.node import Integers
from spikefold.program.image import pad_columns
from spikefold.program.ttfs.schedule import make_schedule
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


def latency(network: Network, shape: Shape, spikes: Mapping[str, Integers]) -> Cycles:
    """Each sample's cycles through an idle core, given the network's trace."""
    to_fire = 4 + shape.tree_levels
    ordered = intake_cycles(spikes[INPUT], shape) + 2  # The cycle in which order gets its last.
    may_fire = left = np.zeros_like(ordered)
    for layer in make_schedule(network, shape.lanes, shape.banks).layers:
        times = spikes[layer.node.inputs[0]]
        lengths = {
            coarse: window_cycles(times >> DIGIT_BITS if coarse else times % _TICKS, shape.banks)
            for coarse in {window.coarse for window in layer.windows}
        }
        tiles = iter(layer.tiles)
        end = ordered + (1 if shape.lut_ram else 2)
        for window in layer.windows:
            end = end + 1 + lengths[window.coarse]
            if not window.fire:
                continue
            tile, end = next(tiles), np.maximum(end, may_fire)
            groups = tile.last_lane // shape.banks + 1
            start = end + to_fire
            solved = start + 3 + (shape.time_bits + 1 if tile.spiking else 0)
            if tile.emit:
                left = solved + 3 + tile.last_lane
                may_fire = left + 1
            else:
                ordered = solved + groups - 1
                may_fire = start + max(groups - shape.fire_lead, 1) + 2
    return left + 1


@lru_cache(maxsize=8)
def typical_spikes(network: Network) -> dict[str, Integers]:
    """Made-up spike times with each layer's recorded activity; half fire where none is recorded."""
    spikes = {}
    for name in {source for node in network.nodes for source in node.inputs} | {INPUT}:
        span = network.spans[name]
        shares = np.array(network.activity.get(name, [span.high] + [1] * span.high), float)
        rng = np.random.default_rng(span.size)
        size = (_TYPICAL_SAMPLES, span.size)
        spikes[name] = rng.choice(len(shares), size, p=shares / shares.sum()).astype(np.uint8)
    return spikes


def latency_bound(network: Network, shape: Shape) -> int:
    """Every input fires, all of a bank's in different cycles, and no stages overlap."""
    pipeline = 64 + shape.lanes
    cycles = network.encoding.size + pipeline
    for layer in make_schedule(network, shape.lanes, shape.banks).layers:
        cycles += len(layer.windows) * (layer.node.fan_in + _TICKS + pipeline)
    return cycles
