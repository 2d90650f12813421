"""The contents of the folded core's memories."""

from dataclasses import astuple

import numpy as np

from spikefold.network import Network
from spikefold.network.folded import Slots
from spikefold.network.node import Integers
from spikefold.program.folded.schedule import Pass, make_descriptors, make_passes
from spikefold.program.folded.shape import Memory, Shape
from spikefold.program.image import Image, pack_fields, pad_columns
from spikefold.program.widths import address_bits


def make_images(network: Network, shape: Shape) -> list[Image]:
    passes, lanes = make_passes(network), shape.lanes
    descriptors = np.array([astuple(layer) for layer in make_descriptors(passes, lanes)])
    nodes = np.concatenate([(layer.gains, layer.biases) for layer in passes], axis=1)
    images = [
        Image(Memory.LAYERS, pack_fields(list(descriptors.T), shape.layer_fields.values())),
        Image(Memory.NODES, pack_fields(list(nodes), shape.node_fields.values())),
        Image(Memory.WEIGHTS, pack_fields([_weight_words(passes, shape)], [shape.weight_bits])),
    ]
    if hidden := [node for node in network.nodes if isinstance(node, Slots)]:
        taps = [_by_lane(layer.delays[np.newaxis], layer, lanes) for layer in passes[1:]]
        table = np.concatenate([hidden[0].table, hidden[-1].table])
        images += [
            Image(
                Memory.TAPS, pack_fields([np.concatenate(taps)], [address_bits(shape.line_rows)])
            ),
            Image(Memory.TABLE, pack_fields([table], [shape.state_bits])),
            Image(
                Memory.DECAY, pack_fields([[hidden[0].decay]], [shape.memories[Memory.DECAY][0]])
            ),
        ]
    return images


def _by_lane(columns: Integers, layer: Pass, lanes: int) -> Integers:
    """Deal each row's taps out to the lanes. A spare lane has no modulation."""
    return pad_columns(columns, layer.tap_rows(lanes) * lanes).reshape(-1, lanes)


def _weight_words(passes: list[Pass], shape: Shape) -> Integers:
    """Rows in the order in which they are read, after one for the address to rest on."""
    first, lanes = passes[0], shape.lanes
    by_input = pad_columns(pad_columns(first.weights, shape.codes_per_beat).T, lanes)
    rows = [
        np.zeros((1, lanes), np.int8),
        *np.hsplit(by_input, first.tiles(lanes)),
        *(_by_lane(layer.weights, layer, lanes) for layer in passes[1:]),
    ]
    word = lanes * shape.rows_per_word
    return pad_columns(np.concatenate(rows).reshape(1, -1), word).reshape(-1, word)
