"""Choosing the evenly spaced values that spike times stand for."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.float_graph import Reals

_CLIPS = np.geomspace(1, 0.2, 16)
_SEARCHED_VALUES = 1 << 17
_BACKGROUND_SHARE = 0.1


@dataclass(frozen=True)
class Grid:
    """The code q, from 0 to ``window``, stands for ``low + q · step``: one of each, or one for
    each column."""

    low: Reals
    step: Reals
    window: int

    def errors(self, values: Reals) -> Reals:
        """Each column's mean squared error from rounding and clipping."""
        codes = np.clip(np.rint((values - self.low) / self.step), 0, self.window)
        return np.mean((codes * self.step + self.low - values) ** 2, axis=0)


def input_grid(x: Reals, window: int, gains: Reals) -> Grid:
    """One grid for all inputs, as suits an image, unless one for each is far better.

    ``gains`` is the size of the weights on each input.
    """
    if exact := _lattice(x, window):
        return exact
    pooled = x.reshape(-1, 1)
    if len(pooled) > _SEARCHED_VALUES:
        drawn = np.random.default_rng(0).choice(x.ravel(), _SEARCHED_VALUES)
        pooled = np.append(drawn, (x.min(), x.max()))[:, None]
    shared = _fit_range(pooled, window, np.ones(1))
    separate = _fit_range(x, window, gains)
    shared_error, separate_error = (gains**2 @ grid.errors(x) for grid in (shared, separate))
    # Separate grids fit the samples in hand better than later ones, so they must win clearly.
    return shared if shared_error <= 2 * separate_error else separate


def activation_grid(values: Reals, window: int, gains: Reals) -> Grid:
    """A grid for each neuron's ReLU output, where ``gains`` is the size of the weights on it."""
    least, greatest = values.min(axis=0), values.max(axis=0)
    # A neuron that is always far above zero would spend its window on a constant.
    low = np.maximum(least - (greatest - least) / 2, 0)
    width = _with_stand_ins(greatest - low, gains)
    width = _least_error(values, low + 0 * _CLIPS[:, None], width * _CLIPS[:, None], window)[1]
    width *= 1 + _headroom(window)
    # A neuron that matters little gets a coarser grid: its weights then survive rounding.
    width = np.maximum(width, np.sqrt(width * FLOOR * _typical_width(width, gains)))
    return Grid(low, width / window, window)


FLOOR = 1.0
HEAD = 0.4


def _lattice(x: Reals, window: int) -> Grid | None:
    """The exact grid of data with few levels, such as bits, which may need a shorter window."""
    levels = np.unique(x)
    if not 2 <= len(levels) <= min(window + 1, x.size // 64):
        return None
    step = np.ptp(levels) / (len(levels) - 1)
    if not np.allclose(np.diff(levels), step, rtol=1e-3, atol=0):
        return None
    return Grid(levels[:1], np.array([step]), len(levels) - 1)


def _fit_range(values: Reals, window: int, gains: Reals) -> Grid:
    least, greatest = values.min(axis=0), values.max(axis=0)
    # An end that many values share is a background, or a hard limit. A background stays silent.
    floored = np.mean(values == least, axis=0) >= _BACKGROUND_SHARE
    capped = np.count_nonzero(values == greatest, axis=0) > 1
    clips = _CLIPS[:, None]
    width = _with_stand_ins(greatest - least, gains)
    low, width = _least_error(values, least + 0 * clips, width * clips, window)
    widths = width * np.where(floored, 1, clips)
    low, width = _least_error(values, low + (width - widths), widths, window)
    margin = width * _headroom(window) / 2
    below, above = margin * ~floored, margin * ~capped
    return Grid(low - below, (width + below + above) / window, window)


def _least_error(values: Reals, lows: Reals, widths: Reals, window: int) -> tuple[Reals, Reals]:
    """For each column, the best of several ranges, given as ``[ranges, columns]``."""
    grids = (Grid(low, width / window, window) for low, width in zip(lows, widths, strict=True))
    best: NDArray[np.intp] = np.argmin([grid.errors(values) for grid in grids], axis=0)
    columns = np.arange(values.shape[1])
    return lows[best, columns], widths[best, columns]


def _headroom(window: int) -> float:
    """The share to add for values beyond those seen, which a long window can afford."""
    return HEAD * window / 255


def _typical_width(widths: Reals, gains: Reals) -> Reals:
    """For each column, the width at which it would weigh as much as the average one."""
    effects = (widths * gains)[widths * gains > 0]
    if not effects.size:
        return np.ones_like(widths)
    return np.divide(np.sqrt(np.mean(effects**2)), gains, out=widths + 1, where=gains > 0)


def _with_stand_ins(widths: Reals, gains: Reals) -> Reals:
    """Give a range to the columns that never varied, since they may do so later."""
    return np.where(widths > 0, widths, _typical_width(widths, gains))
