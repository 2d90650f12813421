"""Quick figures for a core, from the layers' shapes alone. They need no schedule.

The planner uses them only to choose which cores are worth scheduling.
"""

from spikefold.network import INPUT, Network
from spikefold.network.conv import Branch
from spikefold.program.ttfs.capacity import DESCRIPTOR_CYCLES, TtfsCapacity
from spikefold.program.ttfs.compile.layout import lay_out
from spikefold.program.ttfs.compile.lowering import Lowered, LoweredLayer, lower
from spikefold.program.ttfs.cost.spikes import recorded_activity
from spikefold.program.ttfs.parameters import TICKS
from spikefold.program.ttfs.work import (
    Activity,
    mean_queued_cycles,
    mean_run_cycles,
    mean_window_cycles,
)
from spikefold.program.widths import power_of_two

_ROWS_OF_A_RAM = 512


def least_needs(lowered: Lowered, capacity: TtfsCapacity) -> dict[str, int]:
    """Sizes that no schedule can do without. The smallest stores each kernel once.

    A narrow layer's rows count for less, since they can do without some bits.
    """
    banks, layers = capacity.banks, lowered.layers
    needs = dict.fromkeys(("weight_rows", "neuron_rows", "membrane_rows"), 0)
    for layer in layers:
        needs["neuron_rows"] += -(-layer.channels // banks)
        needs["membrane_rows"] += layer.leaks * layer.biases.size // banks
        bits = min(layer.least_stored_bits, capacity.weight_bits)
        for branch in layer.branches:
            _, depth, height, width = branch.weights.shape
            taps = min(height, branch.view[1]) * min(width, branch.view[2])
            tiles = -(-layer.channels // capacity.lanes)
            inputs = max(tiles * depth, branch.view[0] // capacity.spread_words)
            needs["weight_rows"] += taps * inputs * bits // (banks * capacity.weight_bits)
    if any(layer.least_stored_bits < capacity.weight_bits for layer in layers):
        # Two memories may fill their RAMs better than one of as many bits would.
        needs["weight_rows"] -= needs["weight_rows"] % _ROWS_OF_A_RAM
    needs["reach"] = min(power_of_two(max(layer.reach for layer in layers)), capacity.most_reach)
    needs["shifts"] = int(any(len(layer.branches) > 1 for layer in layers))
    if capacity.has_spike_memory:
        sample, *stored, _ = lay_out(lowered, banks).values()
        needs["input_rows"] = sample.words
        words = max(x.end * x.time_bits // capacity.time_bits for x in (sample, *stored))
        needs["hidden_rows"] = words - sample.words
    return needs


def rough_cycles(network: Network, capacity: TtfsCapacity) -> float:
    """The latency if each layer's busiest stage never waited. It is seldom a third too high."""
    activity, lowered = recorded_activity(network), lower(network)
    layers = [_layer_cycles(layer, activity, capacity) for layer in lowered.layers]
    at_once = capacity.banks if capacity.has_spike_memory else capacity.codes_per_beat
    layers[0] = max(layers[0], network.spans[INPUT].size / at_once)
    between = capacity.sum_cycles + capacity.charge_cycles + capacity.spike_cycles
    return lowered.steps * (sum(layers) + len(layers) * between) + network.outputs


def _layer_cycles(
    layer: LoweredLayer, activity: dict[str, Activity], capacity: TtfsCapacity
) -> float:
    channels, rows, columns = layer.view
    positions = columns * layer.pool.taps
    together = min(max(capacity.lanes // channels, 1), positions)
    lanes = min(capacity.lanes, together * channels)
    tiles = rows * -(-positions * channels // lanes)
    picking = playing = 0.0
    for source, branch in zip(layer.inputs, layer.branches, strict=True):
        picks, words = _patch(branch, lanes, together, activity[source][0], capacity)
        repeats = branch.taps if branch.tied else 1
        picking += repeats * max(picks, DESCRIPTOR_CYCLES)
        if not capacity.multiplies:
            for digit in range(1 + (len(activity[source]) > TICKS)):
                core = capacity.paired, capacity.folds_ticks
                window = mean_window_cycles(activity[source], capacity.banks, words, digit, *core)
                playing += repeats * (1 - capacity.gated_adders + window)
    if not capacity.multiplies and layer.branches[0].groups == 1:
        picking *= lanes / max(channels, lanes)  # The tiles of a position share one read.
    groups = lanes / capacity.banks
    return tiles * max(picking, playing, groups) + groups


def _patch(
    branch: Branch, lanes: int, positions: int, silent: float, capacity: TtfsCapacity
) -> tuple[float, int]:
    """The cycles in which a tile's spikes are picked, and the number of words that they are in."""
    channels, depth, height, width = branch.weights.shape
    banks, height = capacity.banks, min(height, branch.view[1])
    read = min(max(branch.view[0] * lanes // channels, depth), branch.view[0])
    columns = min(width + (positions - 1) * min(branch.stride[1], width), branch.view[2])
    words = -(-columns * read // banks)
    if not capacity.has_spike_memory:
        return height * words * (1 - silent), height * words
    whole_runs, rest = divmod(words, capacity.run_words)
    run_cycles = mean_run_cycles(silent, banks)
    picks = whole_runs * run_cycles[capacity.run_words] + (rest > 0) * run_cycles[rest]
    if capacity.has_gather_queues:
        picks = mean_queued_cycles(silent, banks, words, whole_runs + (rest > 0))
    if capacity.spread_words > 1 and branch.groups > 1:
        picks = min(picks, width * -(-depth * lanes // (banks * capacity.spread_words)))
    return height * float(picks), height * words
