"""Exact integer sums in floating point, which is needed because NumPy's integer product is slow."""

import numpy as np

_FLOAT32_EXACT = 2**24


def exact_type(bound: int) -> type[np.floating]:
    """Choose a float type that sums integers exactly in any order, if Σ|term| ≤ ``bound``."""
    return np.float32 if bound <= _FLOAT32_EXACT else np.float64
