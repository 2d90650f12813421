"""Settling what the calibration data's values mean: 8-bit pixels, or plain numbers."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Preprocessing
from spikefold.network.errors import DataError
from spikefold.network.labels import class_labels, decision_level, predicted_classes

logger = logging.getLogger(__name__)

_BRIGHT, _BRIGHT_SHARE = 127, 0.01
_HIGHEST_COUNT = 63
_COMPARED_SAMPLES = 256

Run = Callable[[NDArray[Any], Preprocessing], NDArray[Any]]
"""Gives the float model's outputs for raw samples, with this preprocessing."""


def presumed_scale(raw: NDArray[Any], given: Preprocessing) -> Preprocessing:
    """The preprocessing to store, as far as the data alone can tell it."""
    if given.scale is not None or (raw.dtype == np.uint8 and raw.max() > _HIGHEST_COUNT):
        return given
    return _as_they_stand(raw, given)


def settled_scale(
    raw: NDArray[Any], y: NDArray[Any] | None, given: Preprocessing, run: Run
) -> Preprocessing:
    """The preprocessing to store. For bytes, labels overrule what the values look like."""
    presumed = presumed_scale(raw, given)
    if given.scale is not None or raw.dtype != np.uint8 or raw.max() <= 1:
        return presumed
    pixels = None if y is None else _labels_say_pixels(raw, y, given, run)
    if pixels is None:
        pixels = presumed.scale is None
        if pixels and np.count_nonzero(raw > _BRIGHT) < _BRIGHT_SHARE * np.count_nonzero(raw):
            raise DataError(
                f"the uint8 data reaches {raw.max()}, but hardly any of it is above {_BRIGHT}, so "
                "it may be dark pixels or plain counts. Give --scale 1/255 if the model takes "
                "0 to 1, or --scale 1 if it takes the values as they stand."
            )
    if pixels:
        logger.warning(
            "uint8 data is scaled by 1/255. If the model takes 0 to 255, pass --scale 1."
        )
        return given
    logger.warning(
        "uint8 data of up to %d is taken as it stands. If it is pixels, pass --scale 1/255.",
        raw.max(),
    )
    return _as_they_stand(raw, given)


def _as_they_stand(raw: NDArray[Any], given: Preprocessing) -> Preprocessing:
    flags = bool(((raw == 0) | (raw == 1)).all())
    return given.for_plain_values(float(raw.min()), float(raw.max()), flags=flags)


def _labels_say_pixels(
    raw: NDArray[Any], y: NDArray[Any], given: Preprocessing, run: Run
) -> bool | None:
    """Whether the model does clearly better on the bytes divided by 255. None if it is unclear."""
    raw, y = raw[:_COMPARED_SAMPLES], y[:_COMPARED_SAMPLES]
    divided, plain = (run(raw, replace(given, scale=scale)) for scale in (None, 1))
    if (labels := class_labels(y, plain.shape[1])) is not None:
        first, second = (
            predicted_classes(outputs, decision_level(outputs)) == labels
            for outputs in (divided, plain)
        )
        lead, differing = int(first.sum() - second.sum()), np.sum(first != second)
        return lead > 0 if abs(lead) > max(4 * np.sqrt(differing), 0.05 * len(y)) else None
    if y.size != plain.size:
        return None
    targets = y.reshape(plain.shape).astype(np.float64)
    first, second = (np.mean((outputs - targets) ** 2) for outputs in (divided, plain))
    better, worse = sorted((first, second))
    return bool(first < second) if better < min(worse / 4, targets.var(axis=0).mean()) else None
