"""Rounding a layer's weights so that its outputs, and not its weights, change least."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import progress
from spikefold.quantize.graph.float_graph import Reals, chunks

_CLIPS = np.geomspace(1, 0.25, 16)
_BLOCK = 1024  # Inputs rounded together. It keeps time and memory linear in the fan-in.
_DAMPING = 0.2


@dataclass(frozen=True)
class Inputs:
    """What reaches a layer on the calibration samples, and the steps that it could be coded in."""

    values: Reals
    """``[samples, inputs]``"""
    steps: Reals
    """``[choices, inputs]``: what one code may stand for."""
    noises: Reals
    """``[choices, inputs]``: the mean squared error that coding ``values`` so would add."""
    usual: Reals
    """``[inputs]``: a good step, before the weights have had their say."""

    @classmethod
    def fixed(cls, values: Reals, step: Reals) -> Self:
        """Values that are already coded, in one ``step`` or in one for each input."""
        step = np.broadcast_to(step.astype(np.float64), values.shape[1])
        return cls(values, step[None], np.zeros((1, len(step))), step)

    def columns(self, chosen: slice) -> Self:
        return type(self)(
            *(v[..., chosen] for v in (self.values, self.steps, self.noises, self.usual))
        )

    @cached_property
    def variances(self) -> Reals:
        """The variance of each input's code, at its usual step."""
        return self.values.var(axis=0) / self.usual**2


@dataclass(frozen=True)
class Rounded:
    weights: NDArray[np.int8]
    choices: NDArray[np.intp]
    """For each input, the row of ``Inputs.steps`` that the weights were rounded for."""
    loss: float
    """The expected squared error that the rounding and those steps add to the outputs."""


def _nearest(values: Reals, bits: int) -> Reals:
    return np.minimum(np.maximum(np.rint(values), -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


def weight_units(weights: Reals, inputs: Inputs, bits: int, *, shared: bool) -> Reals:
    """What one unit of potential is worth, for each neuron or ``shared`` by all."""
    return clipping_units(weights * inputs.usual, inputs.variances, bits, shared=shared)


def full_range(weights: Reals, bits: int) -> Reals:
    """For each neuron, the finest unit that clips none of its weights."""
    top = 1 << (bits - 1)
    return np.maximum(weights.max(axis=1) / (top - 1), weights.min(axis=1) / -top)


def clipping_units(
    weights: Reals, variances: Reals, bits: int, *, shared: bool, exact: Reals | None = None
) -> Reals:
    """The unit with the least squared error, where inputs whose codes vary more count for more.

    ``exact`` is a weight of each neuron that should be a whole number of units.
    """
    importance = np.broadcast_to(variances + 0.01 * (variances.mean() or 1), weights.shape)
    full = full_range(weights, bits)
    candidates = np.where(shared | (full == 0), full.max() or 1.0, full) * _CLIPS[:, None]
    if exact is not None:
        whole = _nearest(exact / candidates, bits)
        np.divide(exact, whole, out=candidates, where=whole > 0)
    errors = np.empty(candidates.shape)
    for rows in chunks(len(weights), 16 * weights.shape[1]):  # Few enough to stay in the cache.
        scaled = weights[rows] / candidates[:, rows, None]
        scaled -= _nearest(scaled, bits)
        errors[:, rows] = np.einsum("knw,knw,nw->kn", scaled, scaled, importance[rows])
    errors *= candidates**2
    best = errors.sum(axis=1).argmin() if shared else errors.argmin(axis=0)
    return candidates[best, np.arange(len(weights))]


def round_weights(
    weights: Reals, inputs: Inputs, targets: Reals, units: Reals, bits: int
) -> Rounded:
    """Whole numbers of ``units`` that take the inputs' codes to ``targets``, up to a bias.

    The weights are first refitted, which undoes some of the error in earlier layers. They are
    then rounded an input at a time, each error being pushed onto the inputs still to come, as in
    GPTQ (Frantar et al. 2022). Each input takes the step at which its weights round best.
    """
    samples, fan_in = inputs.values.shape
    # In these units, codes and weights are near the integers that they will become.
    codes = (inputs.values - inputs.values.mean(axis=0)) / inputs.usual
    weights = (weights * inputs.usual).T / units
    ratios, noises = (inputs.steps / inputs.usual).T, (inputs.noises / inputs.usual**2).T
    residuals = (targets - targets.mean(axis=0)) / units - codes @ weights
    variances = np.mean(codes**2, axis=0)
    # The fewer the samples for each input, the less their correlations are trusted.
    damping = _DAMPING * fan_in / samples * (variances.mean() or 1) + noises.min(axis=1)
    weightiest_first = np.argsort(-variances * (weights**2 @ units**2), kind="stable")
    rounded, choices = np.empty(weights.shape, np.int8), np.empty(fan_in, np.intp)
    loss = 0.0
    # With far more inputs than samples, large blocks cost much and find nothing more.
    size = _BLOCK // 4 if fan_in > 4 * max(samples, _BLOCK) else _BLOCK
    blocks = np.split(weightiest_first, range(size, fan_in, size))
    for block in progress.track(blocks):
        part = codes[:, block]
        hessian = part.T @ part / samples + np.diag(damping[block])
        refitted = weights[block] + np.linalg.solve(hessian, part.T @ residuals / samples)
        done = _round_in_turn(refitted, hessian, ratios[block], noises[block], units**2, bits)
        rounded[block], choices[block] = done.weights, done.choices
        residuals -= part @ (done.weights / ratios[block, done.choices, None] - weights[block])
        loss += done.loss
    return Rounded(rounded.T, choices, loss)


def _round_in_turn(
    weights: Reals, hessian: Reals, ratios: Reals, noises: Reals, importance: Reals, bits: int
) -> Rounded:
    """Round ``[inputs, neurons]`` weights. With the Hessian as Lᵀ·L and L lower triangular, the
    loss is |L·errors|², whose row i depends only on the inputs up to i."""
    lower = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1].T
    feedback = np.ascontiguousarray(lower / lower.diagonal()[:, None])
    rounded, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape)
    choices, loss = np.empty(len(weights), np.intp), 0.0
    for i, (row, ratio) in enumerate(zip(weights, ratios[:, :, None], strict=True)):
        wanted = row + feedback[i, :i] @ errors[:i]
        whole = _nearest(wanted * ratio, bits)
        losses = lower[i, i] ** 2 * ((whole / ratio - wanted) ** 2 @ importance)
        losses += noises[i] * (wanted**2 @ importance)
        best = choices[i] = losses.argmin()
        rounded[i], errors[i] = whole[best], row - whole[best] / ratio[best]
        loss += losses[best]
    return Rounded(rounded, choices, loss)
