"""The trainable twins of layers whose neurons keep no state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.network.layer import Layer
from spikefold.network.neurons import Ramp
from spikefold.network.node import Span
from spikefold.network.widths import slope_bits
from spikefold.quantize.tuning.gradients import fire, whole
from spikefold.quantize.tuning.synapses import Charges, exported

PACE = 0.25
"""A bias, slope or level moves a whole neuron, so it learns at this share of a weight's rate."""


class Response(NamedTuple):
    """A layer's result for a batch. The counts are means over its rows, and have gradients."""

    values: Tensor
    """``[samples · steps, size]``: the golden model's integers."""
    sent: Tensor | None = None
    """The spikes in ``values``."""
    fired: Tensor | None = None
    """The spikes before pooling."""


class LayerTwin(nn.Module):
    """A node whose integers can be trained. Calling it on its inputs gives a :class:`Response`."""

    charges: Charges

    def __init__(self, node: Layer, inputs: Sequence[Span]) -> None:
        super().__init__()
        self.node = node

    @property
    def neurons(self) -> int:
        """The number of neurons, before the pool."""
        return self.node.channels * math.prod(self.node.size)

    def export(self) -> Layer:
        return self.charges.export()


def readout_bias_range(node: Layer, inputs: Sequence[Span]) -> np.ndarray:
    """A readout's bias moves as a weight would on an input that always fires first."""
    return np.array(max(source.high for source in inputs) << (node.weight_bits - 1))


class IntegratorTwin(LayerTwin):
    def __init__(self, node: Layer, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        self.charges = Charges(node, inputs, readout_bias_range(node, inputs))

    def forward(self, *inputs: Tensor) -> Response:
        return Response(self.charges.pooled(self.charges(*inputs)).flatten(1))


class RampTwin(LayerTwin):
    start: Tensor

    def __init__(self, node: Layer, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        assert isinstance(node.neuron, Ramp)
        self._window, self._steepest = node.window, (1 << slope_bits(node.weight_bits)) - 1
        self.charges = Charges(node, inputs, PACE * node.neuron.slopes * node.window)
        slopes = torch.tensor(node.neuron.slopes.astype(float)).reshape(self.charges.channel_shape)
        self.register_buffer("start", slopes, persistent=False)
        self.growth = nn.Parameter(torch.zeros_like(slopes), requires_grad=self.charges.trained)

    def slopes(self) -> Tensor:
        return whole(self.start * (PACE * self.growth).exp(), 1, self._steepest)

    def forward(self, *inputs: Tensor) -> Response:
        charges, slopes = self.charges(*inputs), self.slopes()
        pooled = self.charges.pooled(charges)
        times, sent = fire(pooled, slopes, self._window)
        fired = sent if pooled is charges else fire(charges, slopes, self._window)[1]
        return Response(times.flatten(1), sent, fired)

    def export(self) -> Layer:
        neuron = Ramp(slopes=exported(self.slopes(), np.int32).ravel(), window=self._window)
        return replace(self.charges.export(), neuron=neuron)
