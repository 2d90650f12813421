"""The contents of the TTFS core's memories."""

from collections.abc import Sequence

import numpy as np

from spikefold.network import Network
from spikefold.network.ttfs import Dense
from spikefold.program.image import Image, pack_fields, pad_columns
from spikefold.program.ttfs.schedule import make_schedule
from spikefold.program.ttfs.shape import Memory, Shape


def make_images(network: Network, shape: Shape) -> list[Image]:
    lanes, banks = shape.lanes, shape.banks
    schedule = make_schedule(network, lanes, banks)
    weights = [np.zeros((1, banks, lanes), np.int8)]
    biases, slopes = [], []
    for layer in schedule.layers:
        node = layer.node
        padded = pad_columns(pad_columns(node.weights, banks).T, lanes)
        weights += [tile.reshape(-1, banks, lanes) for tile in np.hsplit(padded, len(layer.tiles))]
        # A spare lane has no weights and no bias, so any slope keeps it silent.
        own_slopes = node.slopes if isinstance(node, Dense) else np.ones_like(node.biases)
        biases.append(pad_columns(node.biases[np.newaxis], banks).reshape(-1, banks))
        slopes.append(pad_columns(own_slopes[np.newaxis], banks).reshape(-1, banks).clip(min=1))
    rows = np.concatenate(weights).astype(np.int16) + (1 << shape.weight_bits - 1)  # Offset binary.
    neurons = [np.concatenate(biases), np.concatenate(slopes)]
    return [
        Image(Memory.NEURONS, pack_fields(neurons, shape.neuron_fields.values())),
        *(
            Image(Memory.WEIGHTS + bank, pack_fields([rows[:, bank]], [shape.weight_bits]))
            for bank in range(banks)
        ),
        _descriptors(Memory.WINDOWS, schedule.windows, shape.window_fields),
        _descriptors(Memory.TILES, schedule.tiles, shape.tile_fields),
    ]


def _descriptors(memory: Memory, records: Sequence[object], fields: dict[str, int]) -> Image:
    columns = [[getattr(record, name) for record in records] for name in fields]
    return Image(memory, pack_fields(columns, fields.values()))
