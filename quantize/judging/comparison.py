"""A float model's outputs beside an integer network's, on the same samples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network.labels import class_labels, predicted_classes

Reals = NDArray[np.float64]
Classes = NDArray[np.int64]

SATURATED = 15
"""A probability in float32 cannot show a larger gap between two logits."""


@dataclass(frozen=True)
class Reading:
    """How a model's outputs are read as classes."""

    function: str = "identity"
    """The model's final function."""
    level: float = 0.0
    """The value at which a lone output changes class."""

    def classes(self, outputs: NDArray[Any]) -> Classes:
        return predicted_classes(outputs, self.level)

    def logits(self, outputs: Reals) -> Reals:
        """A column for each class, in which differences stand for odds."""
        if outputs.shape[1] == 1:
            other = 1 - outputs if self.function == "sigmoid" else np.full_like(outputs, self.level)
            outputs = np.hstack([other, outputs])
        if self.saturates:
            return np.log(outputs.clip(1e-30))
        return outputs

    def margins(self, outputs: NDArray[Any]) -> Reals:
        """Return each class's logit less the greatest one, as far as float32 can show it."""
        logits = self.logits(outputs.astype(np.float64))
        margins = logits - logits.max(axis=1, keepdims=True)
        return margins.clip(-SATURATED) if self.saturates else margins

    @property
    def saturates(self) -> bool:
        return self.function in ("softmax", "sigmoid")


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every array has a row for each sample."""

    expected: Reals
    """The float model's outputs, flattened."""
    got: NDArray[Any]
    """The integer network's outputs, flattened."""
    y: NDArray[Any] | None = None
    x: NDArray[Any] | None = None
    """The model's inputs, flattened. Only an autoencoder is judged by them."""
    reading: Reading = Reading()

    def __len__(self) -> int:
        return len(self.expected)

    def rows(self, chosen: NDArray[np.intp]) -> Self:
        y, x = (None if values is None else values[chosen] for values in (self.y, self.x))
        return replace(self, expected=self.expected[chosen], got=self.got[chosen], y=y, x=x)

    @cached_property
    def wanted(self) -> Classes:
        """The class that the float model gives each sample."""
        # Saturated outputs tie in float32, as they do in the model's own runtime.
        return self.reading.classes(self.expected.astype(np.float32))

    @cached_property
    def given(self) -> Classes:
        """The class that the integer network gives each sample."""
        return self.reading.classes(self.got)

    @cached_property
    def labels(self) -> Classes | None:
        """Each sample's true class, if ``y`` holds classes."""
        return None if self.y is None else class_labels(self.y, self.expected.shape[1])

    @property
    def targets(self) -> NDArray[Any] | None:
        """``y`` as a regression's targets, if it holds a value for each output."""
        fits = self.y is not None and self.y.size == self.expected.size
        return self.y.reshape(self.expected.shape) if fits and self.y is not None else None
