"""The trainable twins of layers that keep a membrane. Thresholds and decays are not trained."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spikefold.network import neurons
from spikefold.network.layer import Layer
from spikefold.network.node import Span
from spikefold.network.widths import DECAY_BITS, FRACTION_BITS
from spikefold.nn.dynamics import Lif
from spikefold.nn.neurons import Surrogate, spike
from spikefold.quantize.tuning.gradients import straight_through
from spikefold.quantize.tuning.layers import (
    NEURON_RATE_SHARE,
    LayerTwin,
    Response,
    readout_bias_range,
)
from spikefold.quantize.tuning.synapses import Charges


class _FixedPoint(Surrogate):
    """Gives the golden model's integers in the forward pass, and surrogate gradients backward."""

    def fire(self, membrane: Tensor, threshold: Tensor, strict: bool) -> Tensor:
        # For integers, membrane > threshold is the same as membrane ≥ threshold + 1.
        return spike((membrane - threshold - float(strict)) / threshold)

    def leak(self, membrane: Tensor, decay: Tensor) -> Tensor:
        kept = membrane * decay
        return straight_through(kept, (kept.detach() + 0.5).floor_())

    def saturate(self, membrane: Tensor) -> Tensor:
        return membrane.clamp(-neurons.MEMBRANE_CEILING, neurons.MEMBRANE_CEILING - 1)


class LeakyTwin(LayerTwin):
    """The twin of neurons that never fire."""

    neuron: neurons.LeakyIntegrator
    decays: Tensor

    def __init__(self, node: Layer, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        assert isinstance(node.neuron, neurons.LeakyIntegrator)
        self.neuron = node.neuron
        self.charges = Charges(node, inputs, self._bias_range(inputs))
        self._register_per_channel("decays", self.neuron.decays / (1 << DECAY_BITS))

    def _bias_range(self, inputs: Sequence[Span]) -> np.ndarray:
        return readout_bias_range(self.node, inputs)

    def _register_per_channel(self, name: str, values: np.ndarray) -> None:
        shaped = torch.tensor(values, dtype=torch.float64).reshape(self.charges.channel_shape)
        self.register_buffer(name, shaped, persistent=False)

    def forward(self, *inputs: Tensor) -> Response:
        return Response(self._respond(self.charges(*inputs)).flatten(1))

    def _dynamics(self) -> Lif:
        return Lif(decay=self.decays)

    def _respond(self, charges: Tensor) -> Tensor:
        # A membrane times a decay has up to 34 bits, which only float64 holds exactly.
        currents = charges.double().unflatten(0, (-1, self.neuron.steps)) * (1 << FRACTION_BITS)
        results = self._dynamics().run(currents.unbind(1), _FixedPoint())
        return torch.stack([result.to(charges.dtype) for result in results], dim=1).flatten(0, 1)


class LifTwin(LeakyTwin):
    """The twin of IF and LIF neurons."""

    neuron: neurons.Lif
    thresholds: Tensor

    def __init__(self, node: Layer, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        self._register_per_channel("thresholds", self.neuron.thresholds << FRACTION_BITS)

    def _bias_range(self, inputs: Sequence[Span]) -> np.ndarray:
        return NEURON_RATE_SHARE * self.neuron.thresholds

    def forward(self, *inputs: Tensor) -> Response:
        spikes = self._respond(self.charges(*inputs))
        pooled = self.charges.pooled(spikes)
        return Response(pooled.flatten(1), pooled.sum() / len(pooled), spikes.sum() / len(spikes))

    def _dynamics(self) -> Lif:
        reset, strict = self.neuron.reset, self.neuron.strict
        return Lif(decay=self.decays, threshold=self.thresholds, reset=reset, strict=strict)
