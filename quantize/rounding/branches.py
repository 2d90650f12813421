"""Rounds all the branches of a dense or convolutional layer to one unit of potential."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikefold.network import progress
from spikefold.network.conv import SHIFTS, Branch
from spikefold.quantize.graph.float_graph import FloatLayer, Reals
from spikefold.quantize.graph.kernels import Indices, Kernel
from spikefold.quantize.rounding.effects import Effect, draw_by_effect
from spikefold.quantize.rounding.weights import (
    LayerInputs,
    clipping_units,
    full_range,
    round_weights,
)

_MOST_PATCHES = 1 << 14
_PATCH_VALUES = 1 << 23
_FEWEST_PATCHES, _PATCHES_PER_WEIGHT = 1 << 11, 64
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

    def __init__(
        self, op: FloatLayer, sources: Sequence[BranchInput], bits: int, effect: Effect
    ) -> None:
        self._kernels, self._bits, self._effects = op.kernels, bits, effect.channels
        places, shares = _draw_places(op, effect.potentials)
        # What the unrounded weights get wrong on the integer network's values.
        self._errors = np.zeros((len(shares), len(op.biases)), order="F")
        self._groups: list[list[_Group]] = []
        for kernel, source in zip(op.kernels, sources, strict=True):
            self._groups.append(_groups(kernel, source.inputs, places, shares))
            exact = np.split(_patches(kernel, source.exact, places), kernel.groups, axis=1)
            for group, patches in zip(self._groups[-1], exact, strict=True):
                gaps = patches - group.inputs.values
                self._errors[:, group.channels] += gaps @ group.weights.T.astype(gaps.dtype)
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
                errors = np.zeros((len(inputs.values), len(weights)))
                effects = self._effects[group.channels]
                for row in progress.track(range(len(options))):
                    units = options[row, group.channels] * (1 << shift)
                    fit = round_weights(weights, inputs, errors, units, self._bits, effects)
                    losses[row] += fit.loss
        return self.round(options[losses.argmin()])

    def round(self, units: Reals) -> RoundedLayer:
        """Round the branches one at a time, so that each makes up for the errors so far.

        The first branch is the largest and can correct the most, so it is rounded last.
        """
        errors = self._errors.copy(order="F")
        branches, loss = [], 0.0
        for kernel, groups, shift in reversed(
            list(zip(self._kernels, self._groups, self._shifts, strict=True))
        ):
            weights = []
            for group in groups:
                own, inputs = errors[:, group.channels], group.inputs
                unit, effects = units[group.channels] * (1 << shift), self._effects[group.channels]
                rounded = round_weights(group.weights, inputs, own, unit, self._bits, effects)
                if groups is not self._groups[0]:  # No branch is rounded after the first.
                    change = rounded.weights * unit[:, None] / inputs.default_step - group.weights
                    own -= inputs.values @ change.T.astype(inputs.values.dtype)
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


def _draw_places(op: FloatLayer, effects: Reals) -> tuple[tuple[Indices, ...], Reals]:
    """Draw the neurons to fit on. Return each one's sample, row and column, and its share."""
    patch = sum(kernel.view[0] * kernel.taps for kernel in op.kernels)
    wanted = max(_FEWEST_PATCHES, _PATCHES_PER_WEIGHT * sum(k.weights[0].size for k in op.kernels))
    count = min(wanted, _MOST_PATCHES, _PATCH_VALUES // patch)
    places, shares = draw_by_effect(effects, count)
    return np.unravel_index(places, (len(effects), *op.unpooled_shape[1:])), shares


def _patches(kernel: Kernel, values: Reals, places: tuple[Indices, ...]) -> Reals:
    """Return the ``[places, inputs]`` values that the weights multiply at the drawn places.

    A weight that all taps share multiplies the sum of those taps.
    """
    if kernel.flat:
        return values
    sample, *outputs = places
    channels, height, width = kernel.view
    taps = [kernel.positions(axis, each).T for axis, each in enumerate(outputs)]
    rows, columns = taps[0].clip(0, height - 1), taps[1].clip(0, width - 1)
    inside = ((rows == taps[0])[:, None] & (columns == taps[1])).reshape(kernel.taps, -1)
    position_gap, channel_gap = (channels, 1) if kernel.channels_last else (1, height * width)
    positions = (rows[:, None] * width + columns).reshape(inside.shape)
    flat, first = values.ravel(), sample * values.shape[1] + positions * position_gap
    # Each input's values are kept together, and in float32, which makes all later sums fast.
    patches = np.empty((channels, kernel.weights[0, 0].size, len(sample)), np.float32)
    for channel in range(channels):
        read = flat[channel * channel_gap :].take(first) * inside
        patches[channel] = read.sum(axis=0) if kernel.tied else read
    return patches.reshape(-1, len(sample)).T


def _groups(
    kernel: Kernel, inputs: LayerInputs, places: tuple[Indices, ...], shares: Reals
) -> list[_Group]:
    weights = kernel.weights.reshape(len(kernel.weights), -1)
    if kernel.flat:
        inputs = replace(inputs, shares=shares)
    else:
        steps = kernel.maps(inputs.steps)[:, 0, 0, 0].repeat(kernel.weights[0, 0].size)
        inputs = LayerInputs.fixed(_patches(kernel, inputs.values, places), steps, shares)
    height, width = len(weights) // kernel.groups, weights.shape[1]
    groups = []
    for group in range(kernel.groups):
        rows, columns = (slice(group * n, (group + 1) * n) for n in (height, width))
        groups.append(_Group(rows, weights[rows], inputs.columns(columns)))
    return groups
