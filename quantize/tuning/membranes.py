"""Trainable twins of the nodes that keep a membrane. Thresholds and decays stay as they are."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spikefold.network.membrane import (
    DECAY_BITS,
    FRACTION_BITS,
    Leaking,
    LeakyReadout,
    LifConv,
    LifDense,
    Resetting,
)
from spikefold.network.node import Node, Span
from spikefold.nn.dynamics import Lif
from spikefold.nn.neurons import Surrogate, spike
from spikefold.quantize.tuning.gradients import through
from spikefold.quantize.tuning.layers import PACE, Layer, Response, readout_reach
from spikefold.quantize.tuning.synapses import charges_of


class _FixedPoint(Surrogate):
    """The golden model's integers going forward, and surrogate gradients going back."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling

    def fire(self, membrane: Tensor, threshold: Tensor, strict: bool) -> Tensor:
        # An integer passes the threshold when it reaches the next integer.
        return spike((membrane - threshold - float(strict)) / threshold)

    def leak(self, membrane: Tensor, decay: Tensor) -> Tensor:
        kept = membrane * decay
        return through(kept, (kept.detach() + 0.5).floor_())

    def saturate(self, membrane: Tensor) -> Tensor:
        return membrane.clamp(-self._ceiling, self._ceiling - 1)


class LeakyLayer(Layer):
    """The twin of neurons that never fire."""

    node: Leaking
    decays: Tensor

    def __init__(self, node: Leaking, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        self.charges = charges_of(node, inputs, self._reach(inputs))
        self._keep_by_channel("decays", node.decays / (1 << DECAY_BITS))

    def _reach(self, inputs: Sequence[Span]) -> np.ndarray:
        return readout_reach(self.node, inputs)

    def _keep_by_channel(self, name: str, values: np.ndarray) -> None:
        shaped = torch.tensor(values, dtype=torch.float64).reshape(self.charges.channel_shape)
        self.register_buffer(name, shaped, persistent=False)

    def forward(self, *inputs: Tensor) -> Response:
        return Response(self._respond(self.charges(*inputs)).flatten(1))

    def _dynamics(self) -> Lif:
        return Lif(decay=self.decays)

    def _respond(self, charges: Tensor) -> Tensor:
        # A membrane times a decay has up to 34 bits, which only float64 holds exactly.
        currents = charges.double().unflatten(0, (-1, self.node.steps)) * (1 << FRACTION_BITS)
        results = self._dynamics().run(currents.unbind(1), _FixedPoint(self.node.ceiling))
        return torch.stack([result.to(charges.dtype) for result in results], dim=1).flatten(0, 1)


class LifLayer(LeakyLayer):
    """The twin of IF and LIF neurons."""

    node: Resetting
    thresholds: Tensor

    def __init__(self, node: Resetting, inputs: Sequence[Span]) -> None:
        super().__init__(node, inputs)
        self._keep_by_channel("thresholds", node.thresholds << FRACTION_BITS)

    def _reach(self, inputs: Sequence[Span]) -> np.ndarray:
        return PACE * self.node.thresholds

    def forward(self, *inputs: Tensor) -> Response:
        spikes = self._respond(self.charges(*inputs))
        pooled = self.charges.pooled(spikes)
        return Response(pooled.flatten(1), pooled.sum() / len(pooled), spikes.sum() / len(spikes))

    def _dynamics(self) -> Lif:
        reset, strict = self.node.reset, self.node.strict
        return Lif(decay=self.decays, threshold=self.thresholds, reset=reset, strict=strict)


MEMBRANE_LAYERS: dict[type[Node], type[Layer]] = {
    LifDense: LifLayer,
    LifConv: LifLayer,
    LeakyReadout: LeakyLayer,
}
