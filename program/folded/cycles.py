"""The folded core's latency, worked out without simulating it. Only the inputs' zeros matter."""

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.node import Integers
from spikefold.program.folded.schedule import Pass, make_passes
from spikefold.program.folded.shape import SLOT_CYCLES, Shape
from spikefold.program.image import pad_columns

SILENT_GROUPS = "silent_input_groups"
"""The key in a network's report for :func:`silent_groups`."""

_GROUPS = (4, 8)
_RESULT_CYCLES = 4


def silent_groups(codes: Integers) -> dict[str, float]:
    """The share of runs of 4 and of 8 inputs that are all zero. Zeros cluster in real samples."""
    return {
        str(size): float(1 - pad_columns(codes, size).reshape(-1, size).any(axis=1).mean())
        for size in _GROUPS
    }


def latency(network: Network, shape: Shape, codes: Integers) -> NDArray[np.float64]:
    """Each sample's cycles, exactly, when neither stream stalls."""
    listed = pad_columns(codes != 0, shape.codes_per_beat)
    listed[:, [0, -1]] = True
    silent = ~listed.reshape(len(codes), -1, shape.scanned).any(axis=2)
    return _cycles(network, shape, listed.sum(axis=1), silent.sum(axis=1))


def typical_latency(network: Network, shape: Shape) -> float:
    """The mean, from the recorded activity; half of the inputs are zero where there is none."""
    shares = network.activity.get(INPUT, (1, 1))
    zero = shares[0] / sum(shares)
    silent = network.report.get(SILENT_GROUPS, {}).get(str(shape.scanned), zero**shape.scanned)
    inputs = shape.padded(network.encoding.size)
    listed = 2 + max(network.encoding.size - 2, 0) * (1 - zero)
    return float(_cycles(network, shape, listed, max(inputs // shape.scanned - 2, 0) * silent))


def layer_latencies(network: Network, shape: Shape) -> dict[str, float]:
    """The first layer runs while the sample comes in, so it is given all that the others leave."""
    later = [_pass_cycles(layer, shape) for layer in make_passes(network)[1:]]
    cycles = [typical_latency(network, shape) - sum(later), *later]
    return dict(zip((node.name for node in network.nodes), cycles, strict=False))


def latency_bound(network: Network, shape: Shape) -> int:
    """No input is zero, and the delay line has still to be wiped."""
    inputs = shape.padded(network.encoding.size)
    return int(_cycles(network, shape, inputs, inputs)) + shape.line_rows + 64


def _to_drive(shape: Shape) -> int:
    return shape.operand_latency + shape.sum_latency + shape.drive_latency


def _pass_cycles(layer: Pass, shape: Shape) -> int:
    """For a layer after the first, with its wait for the one before."""
    return layer.nodes * layer.tap_rows(shape.lanes) + _to_drive(shape) + shape.block_cycles + 1


def _cycles(
    network: Network, shape: Shape, listed: float | Integers, silent: float | Integers
) -> NDArray[np.float64]:
    """``listed`` inputs are played for each tile, and a ``silent`` group takes intake a cycle."""
    first, *later = make_passes(network)
    tiles = first.tiles(shape.lanes)
    steps = SLOT_CYCLES * (first.nodes - tiles)
    steps += sum(_pass_cycles(layer, shape) for layer in later)
    waits = _to_drive(shape) + _RESULT_CYCLES
    # A beat counts from the cycle in which its last codes are scanned.
    unseen = shape.codes_per_beat // shape.scanned - 1
    fixed = shape.intake_latency - unseen + steps + waits
    return np.asarray(fixed + tiles * listed + silent, np.float64)
