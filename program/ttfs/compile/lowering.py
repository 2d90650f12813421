"""Every layer as a convolution with branches and a pool, so that one compiler serves them all.

This is the only module of the TTFS core that knows the network's node classes.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Network
from spikefold.network.conv import Branch, ConvSynapses, Pair, Pool
from spikefold.network.errors import CapacityError
from spikefold.network.membrane import RESETS, Leaking, Resetting
from spikefold.network.ttfs import Firing, Neurons, Synapses

View = tuple[int, int, int]
"""The channels, rows and columns of a layer's values."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """A dense layer has one position, and a kernel that covers its whole input."""

    name: str
    inputs: tuple[str, ...]
    """The layer that each branch reads."""
    branches: tuple[Branch, ...]
    weight_bits: int
    reach: int
    """The number of weights that add up in one potential."""
    size: Pair
    """The rows and columns of neurons, before the pool."""
    pool: Pool
    window: int
    """The ticks in which the layer's spikes fall. It is 0 for a layer that gives potentials."""
    biases: NDArray[np.int32]
    """``[channels, *size]``"""
    slopes: NDArray[np.int32]
    """One for each channel. For neurons with membranes, these are the thresholds."""
    decays: NDArray[np.int32]
    leaks: bool
    """This and the next two are the fields of a ``Tile`` descriptor."""
    reset: int
    strict: bool

    @property
    def channels(self) -> int:
        return len(self.biases)

    @property
    def view(self) -> View:
        """The layer's output, after the pool."""
        return (self.channels, *self.pool.size)

    @cached_property
    def bias_classes(self) -> tuple[NDArray[np.int64], ...]:
        """A number for each row, and then for each column. Equal numbers mean equal biases."""
        return tuple(np.array(classes_of(np.moveaxis(self.biases, axis, 0))) for axis in (1, 2))


@dataclass(frozen=True, eq=False)
class Lowered:
    input_view: View
    channels_last: bool
    """Whether the sample's values come by rows, columns and then channels."""
    layers: tuple[Layer, ...]
    steps: int
    is_chain: bool
    """Whether all layers are dense, and each reads the one before it."""


def classes_of(arrays: NDArray) -> list[int]:
    """Number the arrays in the order of their first appearance, so that equal ones share one."""
    seen: dict[bytes, int] = {}
    return [seen.setdefault(array.tobytes(), len(seen)) for array in arrays]


@lru_cache(maxsize=8)
def lower(network: Network) -> Lowered:
    input_view, channels_last = _input_view(network)
    views, layers, is_chain = {INPUT: input_view}, [], True
    for node in network.nodes:
        if isinstance(node, ConvSynapses):
            layer, is_chain = _layer(node, node.branches, node.size, node.pool), False
        else:
            assert isinstance(node, Synapses)
            (source,) = node.inputs
            branch = _dense_branch(node, views[source], channels_last and source == INPUT)
            layer = _layer(node, (branch,), (1, 1), None)
            is_chain &= source == list(views)[-1]
        views[node.name] = layer.view
        layers.append(layer)
    return Lowered(input_view, channels_last, tuple(layers), network.steps, is_chain)


def _input_view(network: Network) -> tuple[View, bool]:
    """The view in which the convolutions read the sample, and whether its channels come last."""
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
    return readings.pop() if readings else ((network.spans[INPUT].size, 1, 1), False)


def _layer(node: Neurons, branches: tuple[Branch, ...], size: Pair, pool: Pool | None) -> Layer:
    biases = node.biases.reshape((*node.biases.shape, 1, 1)[:3])
    slopes = node.slopes if isinstance(node, Firing) else np.ones(node.channels, np.int32)
    return Layer(
        name=node.name,
        inputs=node.inputs,
        branches=branches,
        weight_bits=node.weight_bits,
        reach=node.reach,
        size=size,
        pool=pool or Pool(kernel=(1, 1), size=size),
        window=int(node.window if isinstance(node, Firing) else node.spiking),
        biases=np.broadcast_to(biases, (node.channels, *size)),
        slopes=node.thresholds if isinstance(node, Resetting) else slopes,
        decays=node.decays if isinstance(node, Leaking) else np.zeros_like(slopes),
        leaks=isinstance(node, Leaking),
        reset=RESETS.index(node.reset) if isinstance(node, Resetting) else 0,
        strict=isinstance(node, Resetting) and node.strict,
    )


def _dense_branch(node: Synapses, view: View, channels_last: bool) -> Branch:
    channels, rows, columns = view
    if channels_last:
        weights = node.weights.reshape(-1, rows, columns, channels).transpose(0, 3, 1, 2)
    else:
        weights = node.weights.reshape(-1, *view)
    return Branch(view=view, kernel=(rows, columns), weights=weights)
