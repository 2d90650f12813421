"""What every node of a network has in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import ModelError

Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Span:
    """The shape of one sample's values on an edge, and the worst-case range of each value."""

    shape: tuple[int, ...]
    low: int
    high: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(ABC):
    """One typed step of the golden model.

    A subclass is a dataclass whose fields are integer arrays or JSON values, which is all that
    the ``.spk`` format needs to know about it.
    """

    kind: ClassVar[str]
    """The type's name in a ``.spk`` file."""
    core: ClassVar[str]
    """The core that runs it."""
    spiking: ClassVar[bool] = False
    """Whether its values are spike times, with 0 for silence."""

    name: str
    inputs: tuple[str, ...]

    @abstractmethod
    def span(self, *inputs: Span) -> Span:
        """Check that the node can follow these inputs, and describe its result."""

    @abstractmethod
    def evaluate(self, *inputs: Integers) -> Integers:
        """Map ``[samples, size]`` integers to ``[samples, size]`` integers, exactly."""

    @abstractmethod
    def describe(self) -> dict[str, int]:
        """The widths and counts that a user wants to see, such as ``weights``."""

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ModelError(f"layer {self.name!r} {problem}.")

    def freeze(self, field: str, dtype: type, *, dimensions: int, low: int, high: int) -> None:
        """Check an array field, and replace it with a read-only copy of ``dtype``."""
        values = np.asarray(getattr(self, field))
        self.require(
            values.dtype.kind in "iu" and values.ndim == dimensions and values.size,
            f"needs its {field} as a {dimensions}-dimensional array of integers",
        )
        self.require(
            low <= values.min() and values.max() <= high, f"has {field} outside {low} to {high}"
        )
        values = values.astype(dtype, order="C")
        values.flags.writeable = False
        object.__setattr__(self, field, values)
