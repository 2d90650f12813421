"""What every node of a network has in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.errors import ModelError

Integers = NDArray[np.integer[Any]]

INPUT = "input"
"""The name by which nodes refer to the encoded sample."""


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

    A subclass is a dataclass whose fields are integer arrays, JSON values or more such
    dataclasses, which is all that the ``.spk`` format needs to know about it.
    """

    kind: ClassVar[str]
    """The type's name in a ``.spk`` file."""
    core: ClassVar[str]
    """The core that runs it."""
    follows: ClassVar[str | None] = None
    """The core whose layers come before it, if it is a last layer that needs another core."""
    spiking: ClassVar[bool] = False
    """Whether its values are spike times, with 0 for silence."""

    name: str
    inputs: tuple[str, ...]

    @property
    def time_steps(self) -> int | None:
        """The steps over which the node keeps a state, if it keeps one."""
        return None

    @abstractmethod
    def span(self, *inputs: Span) -> Span:
        """Check that the node can follow these inputs, and describe its result."""

    @abstractmethod
    def evaluate(self, *inputs: Integers) -> Integers:
        """Map ``[samples, size]`` integers to ``[samples, size]`` integers, exactly."""

    @abstractmethod
    def describe(self) -> dict[str, int]:
        """The widths and counts that a user wants to see, such as ``weights``."""

    def count_spikes(self, result: Integers, *inputs: Integers) -> tuple[int, int]:
        """The spikes behind a ``result``, before any pooling, and how many there could be."""
        return int(np.count_nonzero(result)), result.size

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ModelError(f"layer {self.name!r} {problem}.")

    def freeze(self, field: str, dtype: type, *, dimensions: int, low: int, high: int) -> None:
        """Check an array field, and replace it with a read-only copy of ``dtype``."""
        array = getattr(self, field)
        values = self.checked_copy(array, field, dtype, dimensions=dimensions, low=low, high=high)
        object.__setattr__(self, field, values)

    def checked_copy(
        self, array: ArrayLike, field: str, dtype: type, *, dimensions: int, low: int, high: int
    ) -> NDArray[Any]:
        """A read-only copy of integers from ``low`` to ``high``. ``field`` names them in errors."""
        values = np.asarray(array)
        self.require(
            values.dtype.kind in "iu" and values.ndim == dimensions and values.size,
            f"needs its {field} as a {dimensions}-dimensional array of integers",
        )
        self.require(
            low <= values.min() and values.max() <= high, f"has {field} outside {low} to {high}"
        )
        values = values.astype(dtype, order="C")
        values.flags.writeable = False
        return values
