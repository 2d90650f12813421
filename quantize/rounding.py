"""Rounding a layer's weights so that its outputs, and not its weights, change least."""

import numpy as np

from spikefold.quantize.float_graph import Reals

_CLIPS = np.geomspace(1, 0.25, 16)
_BLOCK = 1024  # Inputs rounded together. It keeps time and memory linear in the fan-in.
DAMP = 0.1
POW = 0.5


def _nearest(values: Reals, bits: int) -> Reals:
    return np.clip(np.rint(values), -(1 << bits - 1), (1 << bits - 1) - 1)


def weight_steps(weights: Reals, codes: Reals, bits: int, *, shared: bool) -> Reals:
    """The value of one unit of weight, for each neuron or ``shared`` by all, at the clipping
    range that gives the least squared error on inputs that vary as ``codes`` do."""
    variances = codes.var(axis=0)
    importance = variances + 0.01 * (variances.mean() or 1)
    top = 1 << bits - 1
    full = np.maximum(weights.max(axis=1) / (top - 1), weights.min(axis=1) / -top)
    largest = full.max() or 1.0
    full = np.where(shared | (full == 0), largest, full)
    candidates = full * _CLIPS[:, None]
    errors = np.array(
        [
            (_nearest(weights / steps, bits) * steps - weights) ** 2 @ importance
            for steps in candidates[:, :, None]
        ]
    )
    best = errors.sum(axis=1).argmin() if shared else errors.argmin(axis=0)
    return candidates[best, np.arange(len(weights))]


def round_weights(weights: Reals, codes: Reals, targets: Reals, bits: int) -> Reals:
    """Whole numbers near ``weights`` that take ``codes`` to ``targets``, up to a bias.

    The weights are first refitted, which undoes some of the error in earlier layers. They are
    then rounded an input at a time, each error being pushed onto the inputs still to come, as in
    GPTQ (Frantar et al. 2022).
    """
    samples, fan_in = codes.shape
    codes = codes - codes.mean(axis=0)
    residuals = targets - targets.mean(axis=0) - codes @ weights.T
    energies = np.sum(codes**2, axis=0)
    # The fewer the samples for each input, the less their correlations are trusted.
    damping = DAMP * (fan_in / samples) * (energies.mean() or 1)
    busiest_first = np.argsort(-energies, kind="stable")
    rounded = np.empty_like(weights)
    for start in range(0, fan_in, _BLOCK):
        block = busiest_first[start : start + _BLOCK]
        inputs = codes[:, block]
        hessian = inputs.T @ inputs + damping * np.eye(len(block))
        refitted = weights[:, block].T + np.linalg.solve(hessian, inputs.T @ residuals)
        rounded[:, block] = _round_in_turn(refitted, hessian, bits).T
        residuals -= inputs @ (rounded[:, block] - weights[:, block]).T
    return rounded


def _round_in_turn(weights: Reals, hessian: Reals, bits: int) -> Reals:
    """Round ``[inputs, neurons]`` weights. With the Hessian as Lᵀ·L and L lower triangular, the
    loss is |L·errors|², whose row i depends only on the inputs up to i."""
    lower = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1].T
    feedback = np.ascontiguousarray(lower / lower.diagonal()[:, None])
    rounded, errors = np.empty(weights.shape), np.empty(weights.shape)
    for i, row in enumerate(weights):
        rounded[i] = _nearest(row + feedback[i, :i] @ errors[:i], bits)
        errors[i] = row - rounded[i]
    return rounded
