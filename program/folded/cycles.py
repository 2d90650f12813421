"""The folded core's latency model. Only which inputs are zero affects the time."""

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.node import Integers
from spikefold.program.folded.capacity import LEAST_NODE_CYCLES, FoldedCapacity
from spikefold.program.folded.lowering import Pass, lower
from spikefold.program.image import pad_columns

SILENT_GROUPS = "silent_input_groups"
"""The key under which a network's report holds :func:`silent_groups`."""

_GROUP_SIZES = (4, 8)
_RESULT_CYCLES = 4


def silent_groups(codes: Integers) -> dict[str, float]:
    """The share of groups of 4 and of 8 inputs that are all zero. Zeros cluster in real samples."""
    return {
        str(size): float(1 - pad_columns(codes, size).reshape(-1, size).any(axis=1).mean())
        for size in _GROUP_SIZES
    }


def latency(network: Network, capacity: FoldedCapacity, codes: Integers) -> NDArray[np.float64]:
    """The exact cycles of each sample, when neither stream stalls."""
    played = pad_columns(codes != 0, capacity.codes_per_beat)
    played[:, [0, -1]] = True  # Intake always passes on the first and the last input.
    silent = ~played.reshape(len(codes), -1, capacity.scanned).any(axis=2)
    return _cycles(network, capacity, played.sum(axis=1), silent.sum(axis=1))


def layer_cycles(network: Network, capacity: FoldedCapacity) -> dict[str, float]:
    """Each layer's share of the mean latency, given the activity that the network records.

    With no such record, half of the inputs are taken to be zero. The first layer runs while the
    sample arrives, so it is charged with all the cycles that the later layers do not take.
    """
    shares, group = network.activity.get(INPUT, (1, 1)), capacity.scanned
    zero_share = shares[0] / sum(shares)
    silent_share = network.report.get(SILENT_GROUPS, {}).get(str(group), zero_share**group)
    played = 2 + max(network.encoding.size - 2, 0) * (1 - zero_share)
    silent = max(capacity.padded(network.encoding.size) // group - 2, 0) * silent_share
    total = float(_cycles(network, capacity, played, silent))
    later = [_pass_cycles(layer, capacity) for layer in lower(network).passes[1:]]
    later = later[: len(network.nodes) - 1]
    names = [node.name for node in network.nodes]
    return dict(zip(names, [total - sum(later), *later], strict=True))


def cycle_bound(network: Network, capacity: FoldedCapacity) -> int:
    """The worst case: no input is zero, and the delay line is still being cleared after a reset."""
    inputs = capacity.padded(network.encoding.size)
    return int(_cycles(network, capacity, inputs, inputs)) + capacity.line_rows + 64


def _pipeline_cycles(capacity: FoldedCapacity) -> int:
    """The cycles from a node's last tap to its drive."""
    return capacity.operand_latency + capacity.sum_latency + capacity.drive_latency


def _pass_cycles(layer: Pass, capacity: FoldedCapacity) -> int:
    """The cycles of a layer after the first, including its wait for the layer before."""
    wait = _pipeline_cycles(capacity) + capacity.block_cycles + 1
    return layer.nodes * layer.tap_rows(capacity.lanes) + wait


def _cycles(
    network: Network, capacity: FoldedCapacity, played: float | Integers, silent: float | Integers
) -> NDArray[np.float64]:
    """Each of the ``played`` inputs takes a cycle in every tile, and each ``silent`` group one."""
    first, *later = lower(network).passes
    tiles = first.tiles(capacity.lanes)
    nodes = LEAST_NODE_CYCLES * (first.nodes - tiles)
    nodes += sum(_pass_cycles(layer, capacity) for layer in later)
    # The count starts when the first beat is taken, which is when its last codes are scanned.
    before_count = capacity.codes_per_beat // capacity.scanned - 1
    pipeline = capacity.intake_latency + _pipeline_cycles(capacity) + _RESULT_CYCLES
    return np.asarray(pipeline - before_count + nodes + tiles * played + silent, np.float64)
