"""The quantizers of a quantized model, and the neurons that keep their levels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network.widths import TIME_BITS
from spikefold.quantize.graph.kernels import Reals
from spikefold.quantize.graph.neurons import NUDGE, Neuron, Relu

LONGEST_WINDOW = (1 << TIME_BITS[-1]) - 1
PLAIN_WINDOW = 254
"""A quantizer with this many steps has 8 bits or more, which models bear without training."""

ROUNDINGS: dict[str, Callable[[Reals], Reals]] = {
    "half_even": np.rint,
    "half_up": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "half_down": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
    "half_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    "up": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "down": np.trunc,
}
"""The ways to round. As in QONNX, "up" is away from zero and "down" is towards it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Levels(Relu):
    """Neurons that round and clip their potentials to whole numbers: their spike times."""

    thresholds: Reals
    """The potential from which a neuron gives 1, that from which it gives 2, and so on."""

    @property
    def window(self) -> int:
        return len(self.thresholds)

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        return np.searchsorted(self.thresholds, potentials, "right").astype(np.float64)

    def nudged(self, rng: np.random.Generator) -> Self:
        """Return a copy whose thresholds are lower or higher by under 1% of a level.

        All move the same way. So half of the ties change if the model rounds them to even, as they
        must on a core, whose thresholds are evenly spaced. Otherwise every tie stays as it is.
        """
        beyond_ties = self.thresholds - np.rint(2 * self.thresholds) / 2
        direction = 1 if beyond_ties.mean() > 0 else -1
        return replace(self, thresholds=self.thresholds + direction * NUDGE)


@dataclass(frozen=True, eq=False)
class InputLevels:
    """A quantizer on the model's input, whose code q stands for ``low + q · step``."""

    levels: Levels
    low: Reals
    step: Reals

    def rounded(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.low + self.step * self.levels.respond((values - self.low) / self.step)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """Gives ``(clip(round(x · gain / scale + zero_point), least, most) − zero_point) · scale``.

    ``scale`` and ``zero_point`` broadcast against ``x``.
    """

    scale: Any
    zero_point: Any
    least: int
    most: int
    rounding: str = "half_even"
    gain: Any = 1.0
    slack: float = 1e-7
    """A value that is this near to a tie counts as one, so that float64's noise decides nothing."""

    @classmethod
    def of_bits(
        cls,
        scale: Any,
        zero_point: Any,
        bits: int,
        *,
        signed: bool,
        narrow: bool,
        rounding: str = "half_even",
    ) -> Self:
        """Describe integers of ``bits``. A ``narrow`` range leaves out the largest magnitude."""
        half = 1 << (bits - 1)
        least, most = (narrow - half, half - 1) if signed else (0, 2 * half - 1 - narrow)
        return cls(scale, zero_point, least, most, rounding)

    @classmethod
    def bipolar(cls, scale: Any) -> Self:
        """Describe the quantizer that gives ``scale`` from 0 upwards, and ``−scale`` below 0."""
        return cls(2 * scale, 0.5, 0, 1, "half_ceil")

    def truncating(self, divisor: Any) -> Self:
        """Allow for inputs that are whole multiples of ``1 / divisor`` of a level, up to noise."""
        return replace(self, slack=0.2 / max(float(np.max(divisor)), 1))

    @property
    def window(self) -> int:
        return self.most - self.least

    @property
    def bounds(self) -> tuple[Reals, Reals]:
        """The least and the greatest real value that it gives."""
        return self.real(self.least), self.real(self.most)

    def real(self, integers: Any) -> Reals:
        return np.asarray((integers - self.zero_point) * self.scale, np.float64)

    def unrounded(self, x: Any) -> Any:
        """Return the integers for ``x`` as they are before the rounding and the clip."""
        return x * self.gain / self.scale + self.zero_point

    def rounded(self, x: Reals) -> Reals:
        return self.real(self._whole(self.unrounded(x)))

    def rounded_weights(self, weights: Reals) -> tuple[Reals, int]:
        """Round constants, and also return the largest of their integers.

        The division is done in float32, as frameworks do it, so that the integers are the same.
        """
        scaled = np.asarray(weights * self.gain, np.float32) / np.asarray(self.scale, np.float32)
        integers = replace(self, slack=0)._whole(np.asarray(scaled, np.float64) + self.zero_point)
        return self.real(integers), math.ceil(np.abs(integers - self.zero_point).max(initial=0))

    def within(self, lowest: float, highest: float) -> Self:
        """Drop the levels that no unrounded integer from ``lowest`` to ``highest`` reaches."""
        least, most = self._whole(np.array([lowest, highest]))
        return replace(self, least=int(least), most=int(most)) if least < most else self

    def levels(self, channels: int = 1) -> Levels:
        """Return the neurons that round in the same way, with ``least`` as their 0."""
        below = np.arange(self.least, self.most, dtype=np.float64)
        early, halfway, late = (self._whole(below + part) > below for part in (0.25, 0.5, 0.75))
        places = [self.slack, 0.5 - self.slack, 0.5 + self.slack]
        thresholds = np.arange(self.window) + np.select(
            [early, halfway, late], places, 1 - self.slack
        )
        return Levels(np.full(channels, float(self.window)), thresholds=thresholds)

    def _whole(self, values: Reals) -> Reals:
        ties = np.rint(2 * values) / 2
        values = np.where(np.abs(values - ties) <= self.slack, ties, values)
        return np.clip(ROUNDINGS[self.rounding](values), self.least, self.most)


@dataclass(frozen=True, eq=False)
class Rounded:
    """Neurons whose results pass through a wide quantizer, which has one scale for all of them."""

    name: str
    quantizer: Quantizer
    first: Neuron | None = None
    """The neurons' own function, which comes before the quantizer."""

    @property
    def never_negative(self) -> bool:
        return bool(self.quantizer.bounds[0] >= 0 or (self.first and self.first.never_negative))

    def respond(self, potentials: Reals, *inputs: Reals) -> Reals:
        return self.quantizer.rounded(self.first.respond(potentials) if self.first else potentials)

    def has_grid_of(self, other: Quantizer) -> bool:
        own = self.quantizer
        return bool(own.scale == other.scale and own.bounds == other.bounds)


def merged_levels(
    first: Neuron | None, second: Neuron | None, scales: Reals, shifts: Reals
) -> Levels | None:
    """Return the one neuron that does ``second(scales · first(V) + shifts)``, if there is one.

    Its potential is ``scales · V + shifts``. One of the two neurons must have levels.
    """
    if isinstance(first, Levels):
        codes = np.arange(first.window + 1.0)[:, None].repeat(len(scales), axis=1)
        unchanged = np.allclose(scales, 1, rtol=1e-9) and np.allclose(shifts, 0, atol=1e-9)
        kept = unchanged and (not second or np.array_equal(second.respond(codes), codes))
        return first if kept else None
    if not isinstance(second, Levels) or not isinstance(first, Relu | None):
        return None
    if first is None:
        return second
    # A clip changes nothing if the levels end within it.
    tops = np.inf if first.ceilings is None else (first.ceilings * scales)[:, None, None] + shifts
    within = shifts.max() < second.thresholds[0] and np.min(tops) >= second.thresholds[-1]
    return second if within and scales.min() > 0 else None
