"""Rounds a layer's weights so that the layer's outputs change as little as possible."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import progress
from spikefold.quantize.graph.float_graph import Reals, chunks

_CLIP_FRACTIONS = np.geomspace(1, 0.25, 16)
"""The ranges of weights to try, as fractions of the range that clips no weight."""
_BLOCK_INPUTS = 1024  # Rounding in blocks keeps time and memory linear in the fan-in.
_DAMPING = 0.2


@dataclass(frozen=True)
class LayerInputs:
    """A layer's inputs on the calibration samples, and the steps in which each could be coded."""

    values: Reals
    """The real values, shaped ``[samples, inputs]``."""
    steps: Reals
    """The candidate steps, shaped ``[choices, inputs]``. A step is the real value of one code."""
    noises: Reals
    """The mean squared error that each candidate step would add, shaped ``[choices, inputs]``."""
    default_step: Reals
    """The step of each input that is assumed until rounding the weights has chosen one."""

    @classmethod
    def fixed(cls, values: Reals, step: Reals) -> Self:
        """Describe values that are already coded, with one ``step`` or one for each input."""
        step = np.broadcast_to(step.astype(np.float64), values.shape[1])
        return cls(values, step[None], np.zeros((1, len(step))), step)

    def columns(self, chosen: slice) -> Self:
        return type(self)(
            *(v[..., chosen] for v in (self.values, self.steps, self.noises, self.default_step))
        )

    @cached_property
    def variances(self) -> Reals:
        """The variance of each input's code, at its default step."""
        return self.values.var(axis=0) / self.default_step**2


@dataclass(frozen=True)
class RoundedWeights:
    weights: NDArray[np.int8]
    choices: NDArray[np.intp]
    """For each input, the row of ``LayerInputs.steps`` that the weights were rounded for."""
    loss: float
    """The expected squared error that the rounding and the chosen steps add to the outputs."""


def _nearest(values: Reals, bits: int) -> Reals:
    return np.minimum(np.maximum(np.rint(values), -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


def weight_units(weights: Reals, inputs: LayerInputs, bits: int, *, shared: bool) -> Reals:
    """Choose the real value of one unit of potential, for each neuron or ``shared`` by all."""
    return clipping_units(weights * inputs.default_step, inputs.variances, bits, shared=shared)


def full_range(weights: Reals, bits: int) -> Reals:
    """Return each neuron's smallest unit that clips none of its weights."""
    top = 1 << (bits - 1)
    return np.maximum(weights.max(axis=1) / (top - 1), weights.min(axis=1) / -top)


def clipping_units(
    weights: Reals, variances: Reals, bits: int, *, shared: bool, exact: Reals | None = None
) -> Reals:
    """Choose the units at which rounding and clipping the weights gives the least squared error.

    An input's weights count in proportion to the variance of its code. ``exact`` holds one weight
    of each neuron that should come out as a whole number of units.
    """
    importance = np.broadcast_to(variances + 0.01 * (variances.mean() or 1), weights.shape)
    full = full_range(weights, bits)
    candidates = np.where(shared | (full == 0), full.max() or 1.0, full) * _CLIP_FRACTIONS[:, None]
    if exact is not None:
        whole = _nearest(exact / candidates, bits)
        np.divide(exact, whole, out=candidates, where=whole > 0)
    errors = np.empty(candidates.shape)
    for rows in chunks(len(weights), 16 * weights.shape[1]):  # A chunk should fit in the cache.
        scaled = weights[rows] / candidates[:, rows, None]
        scaled -= _nearest(scaled, bits)
        errors[:, rows] = np.einsum("knw,knw,nw->kn", scaled, scaled, importance[rows])
    errors *= candidates**2
    best = errors.sum(axis=1).argmin() if shared else errors.argmin(axis=0)
    return candidates[best, np.arange(len(weights))]


def round_weights(
    weights: Reals, inputs: LayerInputs, targets: Reals, units: Reals, bits: int
) -> RoundedWeights:
    """Find integer weights, in ``units``, that map the inputs' codes to ``targets`` up to a bias.

    The weights are first refitted by least squares, which undoes some of the error of earlier
    layers. They are then rounded one input at a time, and the inputs that remain make up for each
    error, as in GPTQ (Frantar et al. 2022). Each input takes the candidate step at which its
    weights round best.
    """
    samples, fan_in = inputs.values.shape
    # Scale the codes and the weights to be near the integers that they will become.
    codes = (inputs.values - inputs.values.mean(axis=0)) / inputs.default_step
    weights = (weights * inputs.default_step).T / units
    ratios = (inputs.steps / inputs.default_step).T
    noises = (inputs.noises / inputs.default_step**2).T
    residuals = (targets - targets.mean(axis=0)) / units - codes @ weights
    variances = np.mean(codes**2, axis=0)
    # With few samples for each input, the correlations are unreliable, so damp them more.
    damping = _DAMPING * fan_in / samples * (variances.mean() or 1) + noises.min(axis=1)
    by_importance = np.argsort(-variances * (weights**2 @ units**2), kind="stable")
    rounded, choices = np.empty(weights.shape, np.int8), np.empty(fan_in, np.intp)
    loss = 0.0
    # With far more inputs than samples, large blocks are slow and round no better.
    size = _BLOCK_INPUTS // 4 if fan_in > 4 * max(samples, _BLOCK_INPUTS) else _BLOCK_INPUTS
    blocks = np.split(by_importance, range(size, fan_in, size))
    for block in progress.track(blocks):
        part = codes[:, block]
        hessian = part.T @ part / samples + np.diag(damping[block])
        refitted = weights[block] + np.linalg.solve(hessian, part.T @ residuals / samples)
        done = _round_in_turn(refitted, hessian, ratios[block], noises[block], units**2, bits)
        rounded[block], choices[block] = done.weights, done.choices
        residuals -= part @ (done.weights / ratios[block, done.choices, None] - weights[block])
        loss += done.loss
    return RoundedWeights(rounded.T, choices, loss)


def _round_in_turn(
    weights: Reals, hessian: Reals, ratios: Reals, noises: Reals, importance: Reals, bits: int
) -> RoundedWeights:
    """Round ``[inputs, neurons]`` weights, one input at a time.

    Write the Hessian as Lᵀ·L, with L lower triangular. The loss is then |L·errors|², and row i of
    that product depends only on the inputs up to i.
    """
    lower = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1].T
    feedback = np.ascontiguousarray(lower / lower.diagonal()[:, None])
    rounded, errors = np.empty(weights.shape, np.int8), np.empty(weights.shape)
    choices, loss = np.empty(len(weights), np.intp), 0.0
    for i, (row, ratio) in enumerate(zip(weights, ratios[:, :, None], strict=True)):
        corrected = row + feedback[i, :i] @ errors[:i]
        whole = _nearest(corrected * ratio, bits)
        losses = lower[i, i] ** 2 * ((whole / ratio - corrected) ** 2 @ importance)
        losses += noises[i] * (corrected**2 @ importance)
        best = choices[i] = losses.argmin()
        rounded[i], errors[i] = whole[best], row - whole[best] / ratio[best]
        loss += losses[best]
    return RoundedWeights(rounded, choices, loss)
