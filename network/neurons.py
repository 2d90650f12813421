"""The kinds of neuron, each of which turns a *charge* into a result.

A charge is the potential V plus the bias D.

A spike time is the number of ticks from the spike to the end of its window, so an early spike is
a large number and 0 is silence. A binary spike is a spike time in a window of one tick.

To add a kind of neuron, write its class here and list it in ``NEURONS``.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network.node import Node
from spikefold.network.widths import DECAY_BITS, FRACTION_BITS, MEMBRANE_BITS, slope_bits

RESETS = ("none", "hard", "soft", "late")
"""What a spike does to the membrane. "none" leaves it, "hard" sets it to 0, "soft" subtracts the
threshold before the leak, and "late" subtracts the threshold after the leak."""

MEMBRANE_CEILING = 1 << (MEMBRANE_BITS - 1)
"""A membrane saturates at −MEMBRANE_CEILING and at MEMBRANE_CEILING − 1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Neuron(ABC):
    """The parameters of one layer's neurons. Each array has one value for each channel."""

    kinds: ClassVar[tuple[str, str]]
    """What a dense layer and a convolution of these neurons are called, in files and reports."""
    keeps_order: ClassVar[bool] = True
    """Whether a greater charge never gives a smaller result, so that a pool may come first."""

    @property
    def ticks(self) -> int:
        """The length of the window in which the neurons fire, or 0 if they never fire."""
        return 0

    @property
    def time_steps(self) -> int | None:
        """The number of steps over which the neurons keep a state, or None if they keep none."""
        return None

    def checked(self, layer: Node, channels: int, weight_bits: int) -> Self:
        """Check that the parameters suit the layer, and return a copy with read-only arrays."""
        return self

    def limits(self, charge_bound: int) -> tuple[int, int]:
        """Return the least and the greatest result for charges of at most this magnitude."""
        return (0, self.ticks) if self.ticks else (-charge_bound, charge_bound)

    @abstractmethod
    def respond(self, charges: NDArray[Any]) -> NDArray[Any]:
        """Turn charges shaped ``[channels, positions, samples · steps]`` into integer results."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Integrator(Neuron):
    """A neuron that never fires. Its result is its charge."""

    kinds = ("readout", "conv_readout")

    def respond(self, charges: NDArray[Any]) -> NDArray[np.int64]:
        return charges.astype(np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ramp(Neuron):
    """A time-to-first-spike neuron, which rises by its slope B each tick and fires at most once.

    Its spike time is ⌊(V + D) / B⌋, clamped to the window.
    """

    kinds = ("dense", "conv")

    slopes: NDArray[np.int32]
    window: int

    @property
    def ticks(self) -> int:
        return self.window

    def checked(self, layer: Node, channels: int, weight_bits: int) -> Self:
        layer.require(self.window in range(1, 256), "needs a window of 1 to 255 ticks")
        steepest = (1 << slope_bits(weight_bits)) - 1
        slopes = _per_channel(layer, self.slopes, "slope", channels, 1, steepest)
        return replace(self, slopes=slopes, window=int(self.window))

    def respond(self, charges: NDArray[Any]) -> NDArray[np.uint8]:
        slopes, ceilings = self._slopes_and_ceilings
        # Clamped charges are below 2²², where float32 division is fast and floors exactly.
        clamped = charges.astype(np.float32, copy=False).clip(0, ceilings)
        return (clamped / slopes).astype(np.uint8)

    @cached_property
    def _slopes_and_ceilings(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each channel's slope, and the charge from which it fires at the first tick."""
        slopes = self.slopes.astype(np.float32).reshape(-1, 1, 1)
        return slopes, slopes * self.window


@dataclass(frozen=True, eq=False, kw_only=True)
class LeakyIntegrator(Neuron):
    """A neuron that keeps a membrane from one time step to the next, and never fires.

    Let U be the membrane that the last step left, which is 0 at the start of a sample. Each step
    gives the result H = saturate(U + 16·(V + D)), and leaves U = round(H · decay / 4096).
    """

    kinds = ("leaky_readout", "leaky_conv_readout")
    keeps_order = False

    steps: int
    decays: NDArray[np.int32]

    @property
    def time_steps(self) -> int:
        return self.steps

    def checked(self, layer: Node, channels: int, weight_bits: int) -> Self:
        decays = _per_channel(layer, self.decays, "decay", channels, 0, 1 << DECAY_BITS)
        return replace(self, decays=decays)

    def limits(self, charge_bound: int) -> tuple[int, int]:
        return (0, self.ticks) if self.ticks else (-MEMBRANE_CEILING, MEMBRANE_CEILING - 1)

    def respond(self, charges: NDArray[Any]) -> NDArray[Any]:
        inputs = charges.reshape(*charges.shape[:2], charges.shape[2] // self.steps, self.steps)
        results = np.empty(inputs.shape, np.uint8 if self.ticks else np.int64)
        kept = np.zeros(inputs.shape[:3], np.int64)
        for step in range(self.steps):
            kept += inputs[..., step].astype(np.int64) << FRACTION_BITS
            results[..., step], kept = self.step(kept.clip(-MEMBRANE_CEILING, MEMBRANE_CEILING - 1))
        return results.reshape(charges.shape)

    def step(self, membrane: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Return the result for the membrane H, and the membrane U that the next step starts
        from."""
        return membrane, self.leak(membrane)

    def leak(self, membrane: NDArray[np.int64]) -> NDArray[np.int64]:
        return (membrane * self.decays.reshape(-1, 1, 1) + (1 << (DECAY_BITS - 1))) >> DECAY_BITS


@dataclass(frozen=True, eq=False, kw_only=True)
class Lif(LeakyIntegrator):
    """An integrate-and-fire neuron, with or without a leak. It fires when H ≥ 16 · threshold."""

    kinds = ("lif_dense", "lif_conv")

    thresholds: NDArray[np.int32]
    reset: str
    """One of ``RESETS``."""
    strict: bool
    """Whether the neuron fires only when H > 16 · threshold, and not when the two are equal."""

    @property
    def ticks(self) -> int:
        return 1

    def checked(self, layer: Node, channels: int, weight_bits: int) -> Self:
        layer.require(self.reset in RESETS, f"needs its reset to be one of {', '.join(RESETS)}")
        highest = (1 << slope_bits(weight_bits)) - 1
        thresholds = _per_channel(layer, self.thresholds, "threshold", channels, 1, highest)
        return replace(super().checked(layer, channels, weight_bits), thresholds=thresholds)

    def step(self, membrane: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        threshold = self.thresholds.reshape(-1, 1, 1) << FRACTION_BITS
        fires = membrane > threshold if self.strict else membrane >= threshold
        if self.reset == "late":
            return fires, self.leak(membrane) - threshold * fires
        if self.reset == "hard":
            membrane = membrane * ~fires
        elif self.reset == "soft":
            membrane = membrane - threshold * fires
        return fires, self.leak(membrane)


NEURONS: tuple[type[Neuron], ...] = (Integrator, Ramp, LeakyIntegrator, Lif)


def _per_channel(
    layer: Node, values: NDArray[Any], name: str, channels: int, low: int, high: int
) -> NDArray[np.int32]:
    """Check that a parameter has one value in range for each channel, and return a copy."""
    checked = layer.checked_copy(values, f"{name}s", np.int32, dimensions=1, low=low, high=high)
    layer.require(len(checked) == channels, f"needs one {name} for each neuron")
    return checked
