"""The nodes of a time-to-first-spike network.

A spike time is the number of ticks from the spike to the end of its window, so an early spike is
a large number and 0 is silence.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikefold.network.exact import ExactMatrix
from spikefold.network.node import Integers, Node, Span

WEIGHT_BITS = range(2, 9)
TIME_BITS = range(1, 9)


def slope_bits(weight_bits: int) -> int:
    """The unsigned width of a neuron's slope B."""
    return weight_bits + 6


def bias_bits(weight_bits: int, time_bits: int) -> int:
    """The signed width of a neuron's bias D, where ``time_bits`` is that of its inputs."""
    return weight_bits + time_bits + 14


def potential_bound(fan_in: int, weight_bits: int, window: int) -> int:
    """The largest magnitude that any weights of this width can bring a potential to."""
    return fan_in * window << weight_bits - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Synapses(Node):
    """The first phase of fully connected neurons: the potential V = Σ w·q, and a bias D."""

    core: ClassVar[str] = "ttfs"

    weight_bits: int
    weights: NDArray[np.int8]
    """``[neurons, fan_in]``"""
    biases: NDArray[np.int32]

    def __post_init__(self) -> None:
        self.require(self.weight_bits in WEIGHT_BITS, "needs weights of 2 to 8 bits")
        top = 1 << self.weight_bits - 1
        self.freeze("weights", np.int8, dimensions=2, low=-top, high=top - 1)
        self.freeze("biases", np.int32, dimensions=1, low=-(2**31), high=2**31 - 1)
        self.require(len(self.biases) == self.neurons, "needs one bias for each neuron")

    @property
    def neurons(self) -> int:
        return self.weights.shape[0]

    @property
    def fan_in(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def _matrix(self) -> ExactMatrix:
        return ExactMatrix(self.weights)

    def span(self, *inputs: Span) -> Span:
        self.require(len(inputs) == 1, "needs exactly one input")
        (source,) = inputs
        self.require(source.size == self.fan_in, f"takes {self.fan_in} inputs, not {source.size}")
        self.require(source.low == 0 and source.high < 256, "needs spike times as its input")
        top = 1 << bias_bits(self.weight_bits, source.high.bit_length()) - 1
        self.require(
            -top <= self.biases.min() and self.biases.max() < top,
            f"has biases outside {-top} to {top - 1}",
        )
        reach = potential_bound(self.fan_in, self.weight_bits, source.high) + top
        return Span((self.neurons,), -reach, reach)

    def evaluate(self, *inputs: Integers) -> Integers:
        return self._matrix(inputs[0]) + self.biases

    def describe(self) -> dict[str, int]:
        return {"weights": self.weights.size, "weight_bits": self.weight_bits}


@dataclass(frozen=True, eq=False, kw_only=True)
class Readout(Synapses):
    """Neurons that never fire: the result is V + D."""

    kind: ClassVar[str] = "readout"


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Synapses):
    """Neurons that fire at most once: the spike time is ⌊(V + D) / B⌋, clamped to the window."""

    kind: ClassVar[str] = "dense"
    spiking: ClassVar[bool] = True

    slopes: NDArray[np.int32]
    window: int

    def __post_init__(self) -> None:
        super().__post_init__()
        steepest = (1 << slope_bits(self.weight_bits)) - 1
        self.freeze("slopes", np.int32, dimensions=1, low=1, high=steepest)
        self.require(len(self.slopes) == self.neurons, "needs one slope for each neuron")
        self.require(self.window in range(1, 256), "needs a window of 1 to 255 ticks")

    @property
    def thresholds(self) -> NDArray[np.int64]:
        """The potential at which each neuron fires, while it climbs by its slope each tick."""
        return self.slopes.astype(np.int64) * self.window - self.biases

    def span(self, *inputs: Span) -> Span:
        return Span(super().span(*inputs).shape, 0, self.window)

    def evaluate(self, *inputs: Integers) -> Integers:
        # Clamping first makes the division narrow and unsigned, which is several times faster.
        charge = np.clip(super().evaluate(*inputs), 0, self.slopes * self.window)
        return (charge.astype(np.uint32) // self.slopes.view(np.uint32)).astype(np.uint8)

    def describe(self) -> dict[str, int]:
        return super().describe() | {"window": self.window}
