"""Converts the integers that leave a core to the float model's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import ModelError
from spikefold.network.node import Integers
from spikefold.network.preprocessing import Floats


def _log_softmax(values: NDArray[np.float64]) -> NDArray[np.float64]:
    shifted = values - values.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


FINAL_FUNCTIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "identity": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "unit_clip": lambda values: np.clip(values, 0, 1),
    "tanh": np.tanh,
    "sigmoid": lambda values: np.exp(-np.logaddexp(0, -values)),
    "softmax": lambda values: np.exp(_log_softmax(values)),
    "log_softmax": _log_softmax,
}


@dataclass(frozen=True, kw_only=True)
class Output:
    """The model's result is ``function(scale · integers + offset)``, averaged over the steps.

    ``scale`` and ``offset`` each hold one value, or one for each channel of the last layer. A
    classifier has one scale and no offset, so its largest integer is its answer.
    """

    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0
    function: str = "identity"
    shape: tuple[int, ...] | None = None
    """The shape that the model gives one sample's result. None means a flat result."""

    def __post_init__(self) -> None:
        for name in ("scale", "offset"):
            values = tuple(map(float, np.ravel(getattr(self, name))))
            if not values or not all(map(math.isfinite, values)):
                raise ModelError(f"the output's {name} must be finite.")
            object.__setattr__(self, name, values[0] if len(set(values)) == 1 else values)
        if np.min(self.scale) <= 0:
            raise ModelError(f"the output's scale must be above 0, not {np.min(self.scale)}.")
        if self.function not in FINAL_FUNCTIONS:
            raise ModelError(
                f"the final function {self.function!r} is not one of {', '.join(FINAL_FUNCTIONS)}."
            )

    def scales_and_offsets(self, size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the scale and the offset of each of one step's ``size`` outputs."""
        scale, offset = np.ravel(self.scale), np.ravel(self.offset)
        if size % len(scale) or size % len(offset):
            raise ModelError("the output needs one scale and offset, or one for each channel.")
        return scale.repeat(size // len(scale)), offset.repeat(size // len(offset))

    def decode(self, integers: Integers, steps: int = 1) -> Floats:
        """Convert ``[samples, steps · size]`` integers to the model's units."""
        samples, size = len(integers), integers.shape[1] // steps
        scale, offset = self.scales_and_offsets(size)
        values = integers.reshape(samples * steps, size) * scale + offset
        values = FINAL_FUNCTIONS[self.function](values).reshape(samples, steps, size).mean(axis=1)
        shape = (size,) if self.shape is None else self.shape
        return values.astype(np.float32).reshape(samples, *shape)
