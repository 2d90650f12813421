"""Settling what the calibration data's values mean, for a model whose input is quantized."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Preprocessing
from spikefold.network.errors import DataError
from spikefold.network.preprocessing import Floats, InputGrid
from spikefold.quantize.calibration.pixels import presumed_scale

logger = logging.getLogger(__name__)

_MOST_OUTSIDE = 1 / 3  # Of the values that are not 0.
_FEWEST_STEPS = 4


def on_grid(
    raw: NDArray[Any], given: Preprocessing, grid: InputGrid, *, takes_integers: bool
) -> Preprocessing:
    """The preprocessing to store. With ``takes_integers``, the model's input has the grid's type.

    The grid's range shows what the model was trained on, so it says whether bytes are pixels.
    """
    if given != Preprocessing():
        # The user's options describe this data, so later data of its kind must get them too.
        integers = grid if takes_integers and not grid.holds(raw) else None
        return replace(presumed_scale(raw, given), integers=integers)
    plain = given.for_plain_values(*grid.span, flags=bool(((raw == 0) | (raw == 1)).all()))
    if not takes_integers:
        return plain
    if raw.dtype == grid.dtype:
        logger.info("The %s data is read as the model's own integers.", grid.dtype)
    elif grid.holds(raw) and _may_be_integers(plain.apply(raw), raw, grid):
        raise DataError(
            f"the data is {raw.dtype}, and holds whole numbers that may be the model's own "
            f"{grid.dtype} values. If they are, save them as {grid.dtype}, or give "
            f"--scale {grid.scale:.8g} --mean={grid.scale * grid.zero_point:.8g}. If they are in "
            "real units, give --scale 1."
        )
    return replace(plain, integers=grid)


def check_range(x: Floats, grid: InputGrid) -> None:
    """Refuse model inputs that the model itself would mostly clamp, or round to a few values."""
    least, greatest = float(x.min()), float(x.max())
    outside = np.count_nonzero(grid.clamps(x)) > _MOST_OUTSIDE * np.count_nonzero(x)
    blurred = greatest - least < _FEWEST_STEPS * grid.scale and (x != np.rint(x)).any()
    if outside or blurred:
        low, high = grid.span
        raise DataError(
            f"the data gives model inputs from {least:.4g} to {greatest:.4g}, and the model was "
            f"quantized for {low:.4g} to {high:.4g}. Scale it as in training. For pixels of 0 to "
            f"255, that may be --scale {(high - low) / 255:.6g} --mean={-low + 0:.6g}."
        )


def _may_be_integers(x: Floats, raw: NDArray[Any], grid: InputGrid) -> bool:
    """Whether the data fills the grid about as well when it is read as the model's integers."""
    dequantized = grid.real(raw)
    if np.abs(dequantized - x).max() <= grid.scale:
        return False  # Both readings are the same.
    return _overlap(dequantized, grid) > max(_overlap(x, grid) - 0.1, 0.25)


def _overlap(x: Floats, grid: InputGrid) -> float:
    """The range that the data and the grid share, as a part of the range that they span."""
    (low, high), least, greatest = grid.span, float(x.min()), float(x.max())
    return (min(high, greatest) - max(low, least)) / (max(high, greatest) - min(low, least))
