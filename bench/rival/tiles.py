"""A network cut into the rival's tiles, and the memory images that hold them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.rival.capacity import BITS, GROUP, HEAD_START, OFFSET, MacCapacity, Memory
from spikefold.network import Network
from spikefold.program.image import Image, pack_fields, pack_records
from spikefold.program.ttfs.compile.lowering import LoweredLayer, lower


@dataclass(frozen=True)
class Tile:
    """The neurons of one layer that the lanes hold at once."""

    layer: LoweredLayer
    neurons: slice
    weight_rows: int
    """The rows that the tile takes in each bank."""
    emit: bool

    @property
    def size(self) -> int:
        return self.neurons.stop - self.neurons.start

    @property
    def groups(self) -> int:
        return -(-self.size // GROUP)


def make_tiles(network: Network, capacity: MacCapacity) -> Iterator[Tile]:
    layers = lower(network).layers
    for layer in layers:
        emit = layer is layers[-1]
        width = capacity.ttfs_stages.lanes if emit else capacity.lanes
        rows = -(-layer.reach // capacity.codes_per_beat) * capacity.bank_codes
        for first in range(0, layer.channels, width):
            yield Tile(layer, slice(first, min(first + width, layer.channels)), rows, emit)


def make_images(network: Network, capacity: MacCapacity) -> list[Image]:
    tiles, descriptors, weight_row = list(make_tiles(network, capacity)), [], 0
    for tile, following in zip(tiles, [*tiles[1:], tiles[0]], strict=True):
        descriptors.append(
            {
                "weight_row": weight_row,
                "last_neuron": tile.size - 1,
                "window": tile.layer.window,
                "wait": max(min(tile.groups, following.groups) - HEAD_START, 0),
                "emit": tile.emit,
                "close": tile.neurons.stop == tile.layer.channels,
                "last": tile is tiles[-1],
            }
        )
        weight_row += tile.weight_rows
    neurons = np.concatenate([_neurons(tile) for tile in tiles], axis=1)
    weights = np.concatenate([_weights(tile, capacity) for tile in tiles])
    return [
        *(
            Image(Memory.WEIGHTS + bank, pack_fields([weights[bank :: capacity.banks]], [BITS]))
            for bank in range(capacity.banks)
        ),
        Image(Memory.NEURONS, pack_fields(list(neurons), capacity.neuron_fields.values())),
        Image(Memory.TILES, pack_records(descriptors, capacity.tile_fields)),
    ]


def _weights(tile: Tile, capacity: MacCapacity) -> NDArray[np.int8]:
    """``[inputs, lanes]``. Spare lanes must add nothing, as they may still hold the tile before."""
    weights = tile.layer.branches[0].weights[tile.neurons].reshape(tile.size, -1)
    stored = np.zeros((tile.weight_rows * capacity.banks, capacity.lanes), np.int8)
    stored[: weights.shape[1], : tile.size] = weights.T + OFFSET
    return stored


def _neurons(tile: Tile) -> NDArray[np.int32]:
    """``[bias or slope, groups, GROUP]``. A spare lane's result is 0."""
    rows = np.tile(np.array([[0], [1]], np.int32), tile.groups * GROUP)
    rows[0, : tile.size] = tile.layer.biases[tile.neurons].ravel()
    rows[1, : tile.size] = tile.layer.slopes[tile.neurons]
    return rows.reshape(2, -1, GROUP)
