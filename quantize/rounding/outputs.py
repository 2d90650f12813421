"""Giving each output of a regression a scale and an offset of its own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spikefold.network import Network
from spikefold.quantize.graph.float_graph import FloatGraph, Reals

_LARGE_OFFSET = 16  # Standard deviations. The last layer's bias holds a smaller one with ease.


def output_channels(graph: FloatGraph) -> int:
    """The number of groups of outputs that share their weights."""
    return len(graph.layers[-1].biases)


@dataclass(frozen=True, eq=False)
class Standardised:
    """A graph whose outputs are all of one size, and the way back to the model's own units.

    Earlier layers are rounded for the least error in the outputs, so they too must see the
    outputs at one size, or the largest would take all of their precision.
    """

    graph: FloatGraph
    scales: Reals
    offsets: Reals

    @classmethod
    def of(cls, graph: FloatGraph, outputs: Reals, spreads: Reals | None) -> Self:
        """With no ``spreads``, or where a function or neurons fix the size, nothing changes."""
        *hidden, layer = graph.layers
        fire = layer.membranes and layer.membranes.dynamics.fires
        if spreads is None or fire or graph.function not in ("identity", "relu"):
            return cls(graph, np.ones(1), np.zeros(1))
        means = outputs.reshape(len(outputs), len(spreads), -1).mean(axis=(0, 2))
        # A leaky readout adds its bias up over the steps, so no offset can stand in for that.
        far = (np.abs(means) > _LARGE_OFFSET * spreads) & (not layer.neuron)
        offsets = np.where(far, means, 0)
        biases = ((layer.biases.T - offsets) / spreads).T
        divisors = spreads[:, None, None, None]
        kernels = tuple(replace(k, weights=k.weights / divisors) for k in layer.kernels)
        layer = replace(layer, kernels=kernels, biases=biases)
        return cls(replace(graph, layers=(*hidden, layer)), spreads, offsets)

    def restore(self, network: Network) -> Network:
        """Make a network that was fitted to :attr:`graph` give the model's own units."""
        units = np.ravel(network.output.scale)
        size = max(len(units), len(self.scales))
        scales = units.repeat(size // len(units)) * self.scales.repeat(size // len(self.scales))
        output = replace(network.output, scale=tuple(scales), offset=tuple(self.offsets))
        return replace(network, output=output)
