"""Every layer as a convolution, so that one compiler serves them all."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.conv import Branch, ConvSynapses, Pair, Pool
from spikefold.network.errors import CapacityError
from spikefold.network.membrane import Leaking, Resetting
from spikefold.network.ttfs import Firing, Neurons, Synapses

View = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Layer:
    """A dense layer has one position, and a kernel that covers its input."""

    node: Neurons
    branches: tuple[Branch, ...]
    size: Pair
    pool: Pool

    @property
    def view(self) -> View:
        return (self.node.channels, *self.pool.size)

    @property
    def window(self) -> int:
        """0 for a readout."""
        return self.node.window if isinstance(self.node, Firing) else int(self.node.spiking)

    @property
    def slopes(self) -> NDArray[np.int32]:
        node = self.node
        if isinstance(node, Resetting):
            return node.thresholds
        return node.slopes if isinstance(node, Firing) else np.ones(node.channels, np.int32)

    @property
    def decays(self) -> NDArray[np.int32]:
        return self.node.decays if isinstance(self.node, Leaking) else np.zeros_like(self.slopes)

    @cached_property
    def biases(self) -> NDArray[np.int32]:
        """``[channels, *size]``"""
        biases = self.node.biases.reshape((*self.node.biases.shape, 1, 1)[:3])
        return np.broadcast_to(biases, (self.node.channels, *self.size))

    @cached_property
    def bias_classes(self) -> tuple[NDArray[np.int64], ...]:
        """For rows, then for columns: a number that is the same wherever the biases are."""
        classes = []
        for axis in (1, 2):
            seen: dict[bytes, int] = {}
            slabs = np.moveaxis(self.biases, axis, 0)
            classes.append(np.array([seen.setdefault(s.tobytes(), len(seen)) for s in slabs]))
        return tuple(classes)


@dataclass(frozen=True, eq=False)
class Lowered:
    input_view: View
    channels_last: bool
    layers: tuple[Layer, ...]
    steps: int
    is_chain: bool
    """Whether these are dense layers, each of which reads the one before it."""


@lru_cache(maxsize=8)
def lower(network: Network) -> Lowered:
    readings = {
        (branch.view, branch.channels_last)
        for node in network.nodes
        if isinstance(node, ConvSynapses)
        for name, branch in zip(node.inputs, node.branches, strict=True)
        if name == INPUT
    }
    if len(readings) > 1:
        raise CapacityError(
            "the network reads its input in several shapes, and the core holds it in one. "
            "Reshape the input once, in front of all the layers that read it."
        )
    input_view, channels_last = (
        readings.pop() if readings else ((network.spans[INPUT].size, 1, 1), False)
    )

    views, layers, is_chain = {INPUT: input_view}, [], True
    for node in network.nodes:
        if isinstance(node, ConvSynapses):
            pool = node.pool or Pool(kernel=(1, 1), size=node.size)
            layer, is_chain = Layer(node, node.branches, node.size, pool), False
        else:
            assert isinstance(node, Synapses)
            (source,) = node.inputs
            branch = _dense_branch(node, views[source], channels_last and source == INPUT)
            layer = Layer(node, (branch,), (1, 1), Pool(kernel=(1, 1), size=(1, 1)))
            is_chain &= source == list(views)[-1]
        views[node.name] = layer.view
        layers.append(layer)
    return Lowered(input_view, channels_last, tuple(layers), network.steps, is_chain)


def _dense_branch(node: Synapses, view: View, channels_last: bool) -> Branch:
    channels, rows, columns = view
    if channels_last:
        weights = node.weights.reshape(-1, rows, columns, channels).transpose(0, 3, 1, 2)
    else:
        weights = node.weights.reshape(-1, *view)
    return Branch(view=view, kernel=(rows, columns), weights=weights)
