"""Rounds all the branches of a dense or convolutional layer to one unit of potential."""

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
from spikefold.quantize.rounding.weights import (
    LayerInputs,
    clipping_units,
    full_range,
    round_weights,
)

_MOST_PATCHES = 1 << 14
_PATCH_VALUES = 1 << 23
_WIDE = 1024  # Inputs. A wider layer tries its units on only some of them.
_TRIED_INPUTS = 256
_DEAD_VARIANCE = 1e-12


class BranchInput(NamedTuple):
    """What a branch reads on the calibration samples. The values are shaped ``[samples, size]``."""

    exact: Reals
    """The float model's values."""
    inputs: LayerInputs
    """The integer network's values. They have a choice of steps only if a dense layer reads
    them."""


@dataclass(frozen=True)
class RoundedLayer:
    branches: tuple[Branch, ...]
    units: Reals
    """The real value of one unit of each channel's potential."""
    choices: NDArray[np.intp]
    """The candidate step that was chosen for each input of the first branch."""
    loss: float


@dataclass(frozen=True)
class _Group:
    """The channels of a branch that read the same inputs, treated as a dense layer over patches."""

    channels: slice
    weights: Reals
    inputs: LayerInputs


class WeightFit:
    """Fits a layer's integer weights by least squares, on a seeded random draw of its positions."""

    def __init__(self, op: FloatLayer, sources: Sequence[BranchInput], bits: int) -> None:
        self._kernels, self._bits = op.kernels, bits
        places = _draw_places(op, len(sources[0].exact))
        self._targets = np.zeros((len(places[0]), len(op.biases)))
        self._groups: list[list[_Group]] = []
        for kernel, source in zip(op.kernels, sources, strict=True):
            self._groups.append(_groups(kernel, source.inputs, places))
            exact = np.split(_patches(kernel, source.exact, places), kernel.groups, axis=1)
            for group, patches in zip(self._groups[-1], exact, strict=True):
                self._targets[:, group.channels] += patches @ group.weights.T
        self._shifts = self._choose_shifts()

    def units(self, *, shared: bool) -> Reals:
        """Choose the best unit for round-to-nearest weights, for each channel or one for all."""
        columns = [self._weights_per_code(groups) for groups in self._groups]
        weights = [w / (1 << shift) for (w, _), shift in zip(columns, self._shifts, strict=True)]
        variances = [v * 4**shift for (_, v), shift in zip(columns, self._shifts, strict=True)]
        single_weights = (
            np.abs(w).max(axis=1)
            for w in weights
            if _one_weight_per_channel(w) and len(weights) > 1
        )
        exact = None if shared else next(single_weights, None)
        return clipping_units(
            np.hstack(weights), np.hstack(variances), self._bits, shared=shared, exact=exact
        )

    def round_best(self, options: Reals) -> RoundedLayer:
        """Round with each row of ``options`` as the units, and keep the least error.

        To save time, a wide layer compares the rows on a subset of its inputs, and rounds all of
        its inputs only with the best row.
        """
        groups = [
            (group, shift)
            for own, shift in zip(self._groups, self._shifts, strict=True)
            for group in own
        ]
        fan_in = max(group.weights.shape[1] for group, _ in groups)
        stride = math.ceil(fan_in / _TRIED_INPUTS)
        if fan_in <= _WIDE:
            attempts = map(self.round, progress.track(list(options)))
            return min(attempts, key=lambda attempt: attempt.loss)
        losses = np.zeros(len(options))
        with progress.share(len(options) / (len(options) + stride)):
            for group, shift in progress.track(groups):
                weights, inputs = (
                    group.weights[:, ::stride],
                    group.inputs.columns(slice(0, None, stride)),
                )
                targets = inputs.values @ weights.T
                for row in progress.track(range(len(options))):
                    units = options[row, group.channels] * (1 << shift)
                    losses[row] += round_weights(weights, inputs, targets, units, self._bits).loss
        return self.round(options[losses.argmin()])

    def round(self, units: Reals) -> RoundedLayer:
        """Round the branches one at a time, so that each makes up for the errors so far.

        The first branch is the largest and can correct the most, so it is rounded last.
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
    def _weights_per_code(groups: list[_Group]) -> tuple[Reals, Reals]:
        """Return what each weight adds for one code of its input, and that code's variance."""
        weights = np.vstack([group.weights * group.inputs.default_step for group in groups])
        variances = np.array([group.inputs.variances for group in groups])
        variances = variances.repeat(len(weights) // len(groups), axis=0)
        # Batch norm gives a dead neuron a huge gain. Its weights must not set the others' range.
        sizes, dead = np.abs(weights), variances < _DEAD_VARIANCE
        live = np.where(dead, 0, sizes).max(axis=1, keepdims=True)
        return np.where((sizes > 2 * live) & (live > 0), 0, weights), variances

    def _choose_shifts(self) -> list[int]:
        """Choose each branch's shift. A shift fits larger weights, but makes them coarser."""
        shifts, (first, first_variances) = [0], self._weights_per_code(self._groups[0])
        for groups in self._groups[1:]:
            weights, variances = self._weights_per_code(groups)
            # If a channel has only one weight, as in a shortcut, it can be made exact.
            noise = 0 if _one_weight_per_channel(weights) else variances.sum(axis=1)
            own_range, first_range = full_range(weights, self._bits), full_range(first, self._bits)
            costs = [
                np.maximum(first_range, own_range / (1 << shift)) ** 2
                @ (first_variances.sum(axis=1) + noise * 4**shift)
                for shift in SHIFTS
            ]
            shifts.append(SHIFTS[int(np.argmin(costs))])
        return shifts


def _one_weight_per_channel(weights: Reals) -> bool:
    return bool(np.count_nonzero(weights, axis=1).max() <= 1)


def _draw_places(op: FloatLayer, samples: int) -> tuple[Indices, ...]:
    """Draw the neurons to fit on, and return each one's sample, row and column."""
    grid = (samples, *op.unpooled_shape[1:])
    patch = sum(kernel.view[0] * kernel.taps for kernel in op.kernels)
    count = max(samples, min(_MOST_PATCHES, _PATCH_VALUES // patch))
    places = np.arange(math.prod(grid))
    if count < len(places):
        places = np.sort(np.random.default_rng(0).choice(places, count, replace=False))
    return np.unravel_index(places, grid)


def _patches(kernel: Kernel, values: Reals, places: tuple[Indices, ...]) -> Reals:
    """Return the ``[places, inputs]`` values that the weights multiply at the drawn places.

    A weight that all taps share multiplies the sum of those taps.
    """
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


def _groups(kernel: Kernel, inputs: LayerInputs, places: tuple[Indices, ...]) -> list[_Group]:
    weights = kernel.weights.reshape(len(kernel.weights), -1)
    if not kernel.flat:
        steps = kernel.maps(inputs.steps)[:, 0, 0, 0]
        patches = _patches(kernel, inputs.values, places)
        inputs = LayerInputs.fixed(patches, steps.repeat(kernel.weights[0, 0].size))
    height, width = len(weights) // kernel.groups, weights.shape[1]
    groups = []
    for group in range(kernel.groups):
        rows, columns = (slice(group * n, (group + 1) * n) for n in (height, width))
        groups.append(_Group(rows, weights[rows], inputs.columns(columns)))
    return groups
