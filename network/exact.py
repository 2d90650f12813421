"""Integer matrix products at the speed of floating point."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network.node import Integers

_FLOAT32_EXACT = 2**24


def exact_type(bound: int) -> type[np.floating]:
    """A float type that sums integers exactly, in any order, if Σ|term| is at most ``bound``.

    NumPy has no fast integer product.
    """
    return np.float32 if bound <= _FLOAT32_EXACT else np.float64


class ExactMatrix:
    """Multiplies by ``[outputs, inputs]`` integer weights in a float type that cannot round."""

    def __init__(self, weights: Integers) -> None:
        self._weights = weights
        self._gain = int(np.abs(weights, dtype=np.int32).sum(axis=1, dtype=np.int64).max())

    @cached_property
    def _single(self) -> NDArray[np.float32]:
        return self._weights.T.astype(np.float32)

    @cached_property
    def _double(self) -> NDArray[np.float64]:
        return self._weights.T.astype(np.float64)

    def __call__(self, values: Integers) -> NDArray[np.int64]:
        largest = max(int(values.max(initial=0)), -int(values.min(initial=0)))
        matrix: NDArray[Any] = (
            self._single if exact_type(self._gain * largest) is np.float32 else self._double
        )
        return (values.astype(matrix.dtype) @ matrix).astype(np.int64)
