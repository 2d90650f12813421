"""The neurons that a layer of the float graph can have."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from spikefold.nn.dynamics import Arithmetic, Lif
from spikefold.quantize.graph.kernels import Reals
from spikefold.quantize.graph.refusals import Unsupported

NUDGE = 1 / 128
"""How far thresholds are moved, to measure how chaotic a model is."""


class Neuron(Protocol):
    @property
    def never_negative(self) -> bool: ...

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        """The results for a layer's potentials. All are ``[samples, size]``, as its inputs are."""


@dataclass(frozen=True, eq=False)
class Relu:
    ceilings: Reals | None = None
    """Each channel's greatest result, which is above 0 and may be infinite."""

    never_negative = True

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        if self.ceilings is None:
            return np.maximum(potentials, 0)
        ceilings = self.ceilings.repeat(potentials.shape[1] // len(self.ceilings))
        return potentials.clip(0, ceilings.astype(np.result_type(potentials, np.float32)))

    def scaled(self, scales: Reals) -> Self:
        """The neurons whose results are these multiples of ours, given such potentials."""
        if self.ceilings is None:
            return self
        # A channel that is scaled by 0 stays at 0 under any ceiling.
        return replace(self, ceilings=self.ceilings * np.where(scales > 0, scales, 1))

    def then(self, other: "Relu") -> "Relu":
        """The neurons that do the work of these and then of ``other``."""
        if self.ceilings is None or other.ceilings is None:
            return other if self.ceilings is None else self
        return replace(other, ceilings=np.minimum(self.ceilings, other.ceilings))


class NeuronSpec(NamedTuple):
    """A framework's neurons as its reader describes them. They integrate ``gain·X + drift``.

    Each number must broadcast against one step of one sample.
    """

    dynamics: Lif
    gain: ArrayLike = 1.0
    drift: ArrayLike = 0.0


@dataclass(frozen=True, eq=False)
class Membranes:
    """Neurons that keep their state over a sample's steps, which are consecutive rows of values.

    ``dynamics`` has parameters for each channel. Any gain and drift are in the layer's weights.
    """

    dynamics: Lif
    steps: int

    def __post_init__(self) -> None:
        decay, threshold = self.dynamics.decay, self.dynamics.threshold
        if not ((decay >= 0) & (decay <= 1)).all():
            raise Unsupported("has a decay outside 0 to 1: its time constant is under one step")
        if threshold is not None and not ((threshold > 0) & (threshold < math.inf)).all():
            raise Unsupported("needs finite thresholds above the level that it resets to")

    @property
    def never_negative(self) -> bool:
        return self.dynamics.fires

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        channels = len(self.dynamics.decay)
        currents = potentials.reshape(-1, self.steps, channels, potentials.shape[1] // channels)
        dynamics = self.dynamics.map_parameters(lambda _, values: values[:, None])
        results = np.empty(currents.shape)
        for step, result in enumerate(dynamics.run(currents.swapaxes(0, 1), Arithmetic())):
            results[:, step] = result
        return results.reshape(potentials.shape)

    def nudged(self, rng: np.random.Generator) -> Self:
        """A copy with each threshold moved by under 1%, in the direction that keeps exact ties."""
        dynamics = self.dynamics
        if dynamics.threshold is None:
            return self
        moves = rng.uniform(0, NUDGE, len(dynamics.threshold)) * (1 if dynamics.strict else -1)
        return replace(self, dynamics=replace(dynamics, threshold=dynamics.threshold * (1 + moves)))
