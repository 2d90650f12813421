"""Rounding all the branches of a layer, dense or convolutional, into one potential."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network import progress
from spikefold.network.conv import SHIFTS, Branch
from spikefold.quantize.graph.float_graph import FloatLayer, Reals
from spikefold.quantize.graph.kernels import Indices, Kernel
from spikefold.quantize.rounding.weights import Inputs, clipping_units, full_range, round_weights

_MOST_PATCHES = 1 << 14
_PATCH_VALUES = 1 << 23
_TRIED_INPUTS = 1024
_DEAD_VARIANCE = 1e-12


class Feed(NamedTuple):
    """What a branch reads on the calibration samples, as ``[samples, size]``."""

    exact: Reals
    """The float model's values."""
    inputs: Inputs
    """The integer network's. Only a dense layer may be offered a choice of steps."""


@dataclass(frozen=True)
class RoundedLayer:
    branches: tuple[Branch, ...]
    units: Reals
    """What one unit of each channel's potential is worth."""
    choices: NDArray[np.intp]
    """The steps that the first branch was rounded for, as in ``Rounded``."""
    loss: float


@dataclass(frozen=True)
class _Group:
    """The channels of a branch that read the same inputs, as a dense layer over patches."""

    channels: slice
    weights: Reals
    inputs: Inputs


class LayerFit:
    """A layer as a least-squares problem, on a seeded draw of its positions."""

    def __init__(self, op: FloatLayer, feeds: Sequence[Feed], bits: int) -> None:
        self._kernels, self._bits = op.kernels, bits
        places = _draw_places(op, len(feeds[0].exact))
        self._targets = np.zeros((len(places[0]), len(op.biases)))
        self._groups: list[list[_Group]] = []
        for kernel, feed in zip(op.kernels, feeds, strict=True):
            self._groups.append(_groups(kernel, feed.inputs, places))
            exact = np.split(_patches(kernel, feed.exact, places), kernel.groups, axis=1)
            for group, patches in zip(self._groups[-1], exact, strict=True):
                self._targets[:, group.channels] += patches @ group.weights.T
        self._shifts = self._choose_shifts()

    def units(self, *, shared: bool) -> Reals:
        """The best unit of potential for plain rounding: for each channel, or one for all."""
        columns = [self._in_codes(groups) for groups in self._groups]
        weights = [w / (1 << shift) for (w, _), shift in zip(columns, self._shifts, strict=True)]
        variances = [v * 4**shift for (_, v), shift in zip(columns, self._shifts, strict=True)]
        lone = (np.abs(w).max(axis=1) for w in weights if _one_each(w) and len(weights) > 1)
        exact = None if shared else next(lone, None)
        return clipping_units(
            np.hstack(weights), np.hstack(variances), self._bits, shared=shared, exact=exact
        )

    def round_best(self, options: Reals) -> RoundedLayer:
        """Round at whichever row of units gives the least error.

        A wide layer tries the rows on a part of its inputs, and only the best row on all.
        """
        groups = [
            (g, shift) for gs, shift in zip(self._groups, self._shifts, strict=True) for g in gs
        ]
        every = math.ceil(max(group.weights.shape[1] for group, _ in groups) / _TRIED_INPUTS)
        if every == 1:
            attempts = map(self.round, progress.track(list(options)))
            return min(attempts, key=lambda attempt: attempt.loss)
        losses = np.zeros(len(options))
        with progress.share(len(options) / (len(options) + every)):
            for group, shift in progress.track(groups):
                weights, inputs = (
                    group.weights[:, ::every],
                    group.inputs.columns(slice(0, None, every)),
                )
                targets = inputs.values @ weights.T
                for row in progress.track(range(len(options))):
                    units = options[row, group.channels] * (1 << shift)
                    losses[row] += round_weights(weights, inputs, targets, units, self._bits).loss
        return self.round(options[losses.argmin()])

    def round(self, units: Reals) -> RoundedLayer:
        """Round the branches in turn, each making up for the errors of those before it.

        The first branch is the largest, and best able to do that, so it is rounded last.
        """
        residuals = self._targets.copy()
        for group in (group for groups in self._groups for group in groups):
            residuals[:, group.channels] -= group.inputs.values @ group.weights.T
        branches, loss = [], 0.0
        for kernel, groups, shift in reversed(
            list(zip(self._kernels, self._groups, self._shifts, strict=True))
        ):
            weights = []
            for group in groups:
                values, unit = group.inputs.values, units[group.channels] * (1 << shift)
                targets = residuals[:, group.channels] + values @ group.weights.T
                rounded = round_weights(group.weights, group.inputs, targets, unit, self._bits)
                steps = np.take_along_axis(group.inputs.steps, rounded.choices[None], axis=0)
                real = rounded.weights * unit[:, None] / steps
                residuals[:, group.channels] = targets - values @ real.T
                weights.append(rounded.weights)
                loss += rounded.loss
            branches.append(kernel.rounded(np.vstack(weights).reshape(kernel.weights.shape), shift))
        return RoundedLayer(tuple(reversed(branches)), units, rounded.choices, loss)

    @staticmethod
    def _in_codes(groups: list[_Group]) -> tuple[Reals, Reals]:
        """Each weight's effect for one code of its input, and the variance of that code."""
        weights = np.vstack([group.weights * group.inputs.usual for group in groups])
        variances = np.array([group.inputs.variances for group in groups])
        variances = variances.repeat(len(weights) // len(groups), axis=0)
        # Batch norm gives a dead neuron a huge gain, which must not set the range for the rest.
        sizes, dead = np.abs(weights), variances < _DEAD_VARIANCE
        live = np.where(dead, 0, sizes).max(axis=1, keepdims=True)
        return np.where((sizes > 2 * live) & (live > 0), 0, weights), variances

    def _choose_shifts(self) -> list[int]:
        """A shift lets large weights fit beside the first branch's, and makes them coarser."""
        shifts, (first, first_variances) = [0], self._in_codes(self._groups[0])
        for groups in self._groups[1:]:
            weights, variances = self._in_codes(groups)
            # A channel's only weight, as in a shortcut, can be made exact.
            noise = 0 if _one_each(weights) else variances.sum(axis=1)
            ours, theirs = full_range(weights, self._bits), full_range(first, self._bits)
            costs = [
                np.maximum(theirs, ours / (1 << shift)) ** 2
                @ (first_variances.sum(axis=1) + noise * 4**shift)
                for shift in SHIFTS
            ]
            shifts.append(SHIFTS[int(np.argmin(costs))])
        return shifts


def _one_each(weights: Reals) -> bool:
    return bool(np.count_nonzero(weights, axis=1).max() <= 1)


def _draw_places(op: FloatLayer, samples: int) -> tuple[Indices, ...]:
    """The sample, row and column of each neuron whose patch is fitted."""
    grid = (samples, *op.unpooled_shape[1:])
    patch = sum(kernel.view[0] * kernel.taps for kernel in op.kernels)
    count = max(samples, min(_MOST_PATCHES, _PATCH_VALUES // patch))
    places = np.arange(math.prod(grid))
    if count < len(places):
        places = np.sort(np.random.default_rng(0).choice(places, count, replace=False))
    return np.unravel_index(places, grid)


def _patches(kernel: Kernel, values: Reals, places: tuple[Indices, ...]) -> Reals:
    """``[places, inputs]``: what each weight multiplies. A shared one gets the sum of its taps."""
    if kernel.flat:
        return values
    sample, *outputs = places
    taps = [kernel.positions(axis, each) for axis, each in enumerate(outputs)]
    rows, columns = (each.clip(0, n - 1) for each, n in zip(taps, kernel.view[1:], strict=True))
    inside = (rows == taps[0])[:, :, None] & (columns == taps[1])[:, None, :]
    maps = kernel.maps(values)
    patches = maps[:, rows[:, :, None], columns[:, None, :], sample[:, None, None]] * inside
    patches = patches.sum(axis=(2, 3)) if kernel.tied else patches
    return patches.swapaxes(0, 1).reshape(len(sample), -1).astype(np.float64, copy=False)


def _groups(kernel: Kernel, inputs: Inputs, places: tuple[Indices, ...]) -> list[_Group]:
    weights = kernel.weights.reshape(len(kernel.weights), -1)
    if not kernel.flat:
        steps = kernel.maps(inputs.steps)[:, 0, 0, 0]
        patches = _patches(kernel, inputs.values, places)
        inputs = Inputs.fixed(patches, steps.repeat(kernel.weights[0, 0].size))
    height, width = len(weights) // kernel.groups, weights.shape[1]
    groups = []
    for group in range(kernel.groups):
        rows, columns = (slice(group * n, (group + 1) * n) for n in (height, width))
        groups.append(_Group(rows, weights[rows], inputs.columns(columns)))
    return groups
