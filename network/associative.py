"""Bidirectional associative memory: pairs of ±1 patterns, held in one matrix of correlations."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.errors import DataError, OptionError

Patterns = NDArray[np.int8]


def fading_weights(pairs: int, duration: float) -> NDArray[np.float64]:
    """Return the weight that each pair has in the memory after signal Hebbian learning.

    The pairs are shown in turn, each for ``duration`` time constants, so earlier pairs have faded
    more. One sample at the learning rate c lasts −ln(1 − c) time constants.
    """
    if not duration > 0:
        raise OptionError(f"the duration must be above 0, not {duration}.")
    kept = np.exp(-duration)
    return (1 - kept) * kept ** np.arange(pairs)[::-1]


def correlation_matrix(
    x: ArrayLike, y: ArrayLike, duration: float | None = None
) -> NDArray[np.float64]:
    """Return the memory M = XᵀWY, which pairs row k of ``x`` with row k of ``y``.

    The diagonal matrix W holds the :func:`fading_weights`. With no ``duration``, all pairs count
    equally, as they do when sample k is learned at the rate 1/k. A plastic layer's ``synapses`` are
    the transpose of M.
    """
    keys, values = np.asarray(x, float), np.asarray(y, float)
    if keys.ndim != 2 or values.ndim != 2 or len(keys) != len(values) or not len(keys):
        raise DataError(
            f"x is shaped {keys.shape} and y {values.shape}. Give each one row for every pair."
        )
    pairs = len(keys)
    shares = np.full(pairs, 1 / pairs) if duration is None else fading_weights(pairs, duration)
    return (keys.T * shares) @ values


def recall(memory: ArrayLike, keys: ArrayLike) -> tuple[Patterns, Patterns]:
    """Return the pair that each key settles into when Y = sgn(X·M) and X = sgn(Y·Mᵀ) alternate.

    An element whose sum is 0 keeps its value. A key may hold 0 for an unknown element.
    """
    m, x = np.asarray(memory, float), np.sign(np.asarray(keys, float))
    if m.ndim != 2 or x.shape[-1:] != m.shape[:1] or not np.isfinite(m.sum() + x.sum()):
        raise DataError(
            f"the keys are shaped {x.shape} and the memory {m.shape}. "
            "Give each key one finite value for every row of the memory."
        )
    # A sum that should be 0 can miss it by a rounding error.
    tie = np.abs(m).sum() * np.finfo(float).eps

    def signs(drive: NDArray[np.float64], held: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.abs(drive) > tie, np.sign(drive), held)

    y = np.zeros((*x.shape[:-1], m.shape[1]))
    while True:  # Every change lowers the energy −X·M·Yᵀ, so the loop ends.
        y = signs(x @ m, held=y)
        before, x = x, signs(y @ m.T, held=x)
        if np.array_equal(x, before):
            return x.astype(np.int8), y.astype(np.int8)
