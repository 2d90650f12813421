"""Makes the top of a clipped layer's window stand for its ceiling, and never for more.

A channel's *room* is the distance from the value that silence stands for to its ceiling. The top of
its window is ``slope · unit · window``, where the slope is a whole number from 1 up.
"""

import numpy as np

from spikefold.quantize.graph.kernels import Reals

_NEAR = 1.25  # A ceiling matters if it lies within this multiple of the range seen in calibration.


def window_within(room: Reals, units: Reals, values: Reals, gains: Reals, longest: int) -> int:
    """Choose a window that the ``[rows, channels]`` values, counted from silence, can fill.

    A tick is worth at least one unit. If a room holds fewer units than the window has ticks, either
    the window must be shorter, or the unit must shrink until the channel's weights are clipped.
    """
    windows = np.unique(np.clip(np.floor(room / units), 1, longest))
    tops = np.minimum(room, np.maximum(values.max(axis=0), 0))
    exact = values.clip(0, tops)
    rounded_share = np.mean((values > 0) & (values < room), axis=0)

    def error(window: float) -> float:
        shrunk = values * np.minimum(room / (window * units), 1)
        clipping = np.mean((shrunk.clip(0, tops) - exact) ** 2, axis=0)
        return float(gains**2 @ (clipping + rounded_share * (tops / window) ** 2 / 12))

    return longest if windows[0] == longest else int(min(windows, key=error))


def units_within(room: Reals, units: Reals, widths: Reals, window: int) -> tuple[Reals, Reals]:
    """Return each channel's unit, and its steepest slope that stays under the ceiling.

    Where the range in calibration, ``widths``, comes near the ceiling, that slope meets it exactly.
    """
    slopes = np.floor(room / (window * units))
    meets = (slopes * window * units < _NEAR * widths) | (slopes < 1)
    slopes = np.maximum(slopes, 1)
    return np.divide(room, window * slopes, out=units.copy(), where=meets), slopes
