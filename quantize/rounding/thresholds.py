"""Chooses the slopes and biases with which a layer's spike times change at given thresholds.

A neuron's spike comes one tick earlier each time that its potential grows by its slope. So the
slope must match the spacing of the thresholds, and the bias must match their position.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikefold.network.layer import Layer
from spikefold.network.neurons import Ramp
from spikefold.network.node import Integers
from spikefold.network.widths import WEIGHT_BITS, slope_bits
from spikefold.quantize.graph.float_graph import FloatLayer, Reals
from spikefold.quantize.graph.levels import Levels
from spikefold.quantize.rounding.charges import ChargeFit, CodedValues
from spikefold.quantize.rounding.grids import Grid
from spikefold.quantize.rounding.whole_weights import WholeWeights

_BIAS_MOVES = (0, -1, 1, -2, 2)
"""The biases that are tried, as differences from the one that suits the mean threshold."""
_FEW_LEVELS = 3  # In so short a window, a slope that is too steep moves few thresholds.


def bits_for_slopes(whole: WholeWeights, levels: Levels) -> int:
    """Return the weight bits whose slopes are steep enough for a layer's levels."""
    slopes = 1 / whole.units
    # A neuron that needs a far steeper slope than the others hardly ever changes its level.
    steepest = min(slopes.max(), 4 * np.median(slopes))
    fitting = (bits for bits in WEIGHT_BITS if steepest < 1 << slope_bits(bits))
    return next(fitting, WEIGHT_BITS[-1])


def fit_own_weights(
    whole: WholeWeights,
    sources: Sequence[CodedValues],
    bits: int,
    thresholds: Reals,
    seen: NDArray[np.intp],
) -> Layer:
    """Make the layer that keeps the model's integers, and comes nearest to its thresholds.

    ``seen`` holds each channel's codes on the samples, and a threshold counts for as many of them
    as lie beside it. A slope is a whole number, but the thresholds are seldom a whole number of
    units apart. Spare weight bits help, because a multiple of the integers has a finer unit.
    """
    offsets, units, window = whole.offsets(sources), whole.units, len(thresholds)
    centres = offsets[:, offsets.shape[1] // 2, offsets.shape[2] // 2]
    wanted = np.ceil((thresholds - centres[:, None]) / units[:, None])
    counts = np.array([np.bincount(column, minlength=window + 1) for column in seen.T])
    shares = counts[:, :-1] + counts[:, 1:] + 1e-3
    spacings = np.ptp(thresholds) / (window - 1) / units if window > 1 else np.ones(len(units))
    steepest = (1 << slope_bits(bits)) - 1

    tried = np.arange(1, 1 << (bits - 1))[:, None]
    drifts = np.abs(np.rint(tried * spacings).clip(1, steepest) / tried - spacings)
    best = 1 + np.where(tried <= whole.most_multiples(bits), drifts, np.inf).argmin(axis=0)
    options, errors = [], []
    for multiples in (np.ones(len(units)), best):
        for rounded in (np.floor, np.ceil):
            slopes = rounded(multiples * spacings).clip(1, steepest)
            ticks, each = slopes[:, None] * np.arange(1, window + 1), multiples[:, None]
            middle = np.average(ticks - each * wanted + (each - 1) / 2, axis=1, weights=shares)
            for biases in (np.rint(middle) + move for move in _BIAS_MOVES):
                options.append((multiples, slopes, biases))
                moves = np.abs(np.ceil((ticks - biases[:, None]) / each) - wanted)
                errors.append((moves * shares).sum(axis=1))
    multiples, slopes, biases = np.array(options)[np.argmin(errors, 0), :, np.arange(len(units))].T

    # Where padding or a bias differs from the centre's, all thresholds move by the same count.
    moved = np.ceil((thresholds[window // 2] - offsets) / units[:, None, None])
    maps = biases + multiples * (wanted[:, window // 2] - moved.T)
    neuron = Ramp(slopes=slopes.astype(np.int32), window=window)
    return whole.layer(sources, bits, multiples, maps.T, neuron)


def fit_new_weights(
    op: FloatLayer, sources: Sequence[CodedValues], bits: int, thresholds: Reals, grid: Grid
) -> tuple[Layer, Integers] | None:
    """Round a layer's weights anew, in units of which its step is a whole number.

    Return the layer and its codes, or None if the weights need units that are larger than the step.
    """
    charge, low = ChargeFit(op, sources, bits), grid.low.repeat(len(op.biases))
    units = np.maximum(charge.weight_fit.units(shared=False), charge.smallest_units(low))
    slopes = np.clip(grid.step // units, 1, (1 << slope_bits(bits)) - 1)
    if grid.window > _FEW_LEVELS and (units > grid.step).any():
        return None
    if grid.window > 1:
        units = np.maximum(units, grid.step / slopes)
    low = thresholds.mean() - grid.window / 2 * slopes * units
    charge.fix_weights(charge.weight_fit.round(units), low)
    return charge.spiking(slopes, grid.window)
