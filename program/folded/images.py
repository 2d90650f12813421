"""The contents of the folded core's memories."""

import numpy as np

from spikefold.network import Network
from spikefold.network.node import Integers
from spikefold.program.folded.capacity import FoldedCapacity, Memory
from spikefold.program.folded.lowering import Pass, lower
from spikefold.program.image import Image, pack_fields, pack_records, pad_columns
from spikefold.program.widths import address_bits


def make_images(network: Network, capacity: FoldedCapacity) -> list[Image]:
    lowered, lanes = lower(network), capacity.lanes
    passes = lowered.passes
    nodes = np.concatenate([(layer.gains, layer.biases) for layer in passes], axis=1)
    memories = {
        Memory.LAYERS: pack_records(layer_descriptors(passes, lanes), capacity.layer_fields),
        Memory.NODES: pack_fields(list(nodes), capacity.node_fields.values()),
        Memory.WEIGHTS: pack_fields([_weight_words(passes, capacity)], [capacity.weight_bits]),
    }
    if lowered.tables is not None:
        taps = [_by_lane(layer.delays[np.newaxis], layer, lanes) for layer in passes[1:]]
        memories |= {
            Memory.TAPS: pack_fields([np.concatenate(taps)], [address_bits(capacity.line_rows)]),
            Memory.TABLE: pack_fields([lowered.tables], [capacity.state_bits]),
            Memory.DECAY: pack_fields([[lowered.decay]], [capacity.memories[Memory.DECAY][0]]),
        }
    return [Image(memory, rows) for memory, rows in memories.items()]


def layer_descriptors(passes: list[Pass], lanes: int) -> list[dict[str, int]]:
    """The values of ``FoldedCapacity.layer_fields`` for each pass."""
    descriptors, first_tap = [], 0
    for layer in passes:
        end = first_tap + layer.tap_rows(lanes)
        descriptors.append(
            {
                "last_node": layer.nodes - 1,
                "first_tap": first_tap,
                "penultimate_tap": max(end - 2, 0),
                "moving": layer.moving,
                "emit": layer.emit,
            }
        )
        first_tap = end
    return descriptors


def _by_lane(columns: Integers, layer: Pass, lanes: int) -> Integers:
    """Share each row's taps among the lanes. A spare lane gets a zero, so it adds nothing."""
    return pad_columns(columns, layer.tap_rows(lanes) * lanes).reshape(-1, lanes)


def _weight_words(passes: list[Pass], capacity: FoldedCapacity) -> Integers:
    """The weights in the order in which they are read. Row 0 is zeros, for an idle core to read."""
    first, lanes = passes[0], capacity.lanes
    by_input = pad_columns(pad_columns(first.weights, capacity.codes_per_beat).T, lanes)
    rows = [
        np.zeros((1, lanes), np.int8),
        *np.hsplit(by_input, first.tiles(lanes)),
        *(_by_lane(layer.weights, layer, lanes) for layer in passes[1:]),
    ]
    word = lanes * capacity.rows_per_word
    return pad_columns(np.concatenate(rows).reshape(1, -1), word).reshape(-1, word)
