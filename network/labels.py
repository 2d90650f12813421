"""Reading outputs and labels as classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.batches import as_array
from spikefold.network.errors import DataError


def class_labels(y: ArrayLike, outputs: int) -> NDArray[np.int64] | None:
    """Indices or one-hot rows as the classes of a model with ``outputs`` outputs.

    None if they are anything else, such as the targets of a regression.
    """
    labels = as_array(y, "labels")
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] == 1:
        are_indices = np.isin(labels, range(max(outputs, 2))).all()
        return labels[:, 0].astype(np.int64) if are_indices else None
    one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
    return labels.argmax(axis=1) if one_hot and labels.shape[1] == outputs else None


def check_counted_from_zero(predicted: NDArray[np.int64], y: ArrayLike, outputs: int) -> None:
    """Refuse labels that are the model's classes plus 1, as MATLAB and many tables count them."""
    labels = as_array(y, "labels")
    classes = max(outputs, 2)
    if labels.size != len(predicted) or not np.isin(labels, range(1, classes + 1)).all():
        return
    labels = labels.ravel()
    as_given, shifted = (int(np.sum(predicted == labels - n)) for n in (0, 1))
    # Without the last class, they could also be right labels of samples that lack the first.
    # For a lone output, they could be a regression's targets.
    fits_shifted = np.ptp(predicted) and shifted > max(0.6 * len(labels), as_given + 10)
    if labels.max() == outputs > 1 or fits_shifted:
        raise DataError(
            f"the labels run from {labels.min():g} to {labels.max():g}, and the model's classes "
            f"from 0 to {classes - 1}. The labels seem to be counted from 1: subtract 1 from them."
        )


def decision_level(outputs: NDArray[Any]) -> float:
    """Where a lone output changes class: 0.5 if it stays near 0 to 1, and 0 if it is a logit."""
    return 0.5 if outputs.min() >= -0.5 and outputs.max() <= 1.5 else 0.0


def predicted_classes(outputs: NDArray[Any], level: float) -> NDArray[np.int64]:
    """Each sample's greatest output, or whether its lone output is above ``level``."""
    scores = outputs.reshape(len(outputs), -1)
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > level).astype(np.int64)


def accuracy(outputs: ArrayLike, y: ArrayLike | None, level: float | None = None) -> float | None:
    """The share of samples put in their labelled class, or None if ``y`` holds no classes.

    ``level`` is where a lone output changes class. Unset, it is told from these outputs.
    """
    scores = as_array(outputs, "outputs")
    if y is None or not len(scores):
        return None
    predicted = predicted_classes(scores, decision_level(scores) if level is None else level)
    check_counted_from_zero(predicted, y, scores[0].size)
    if (labels := class_labels(y, scores[0].size)) is None:
        return None
    if len(labels) != len(scores):
        raise DataError(f"there are {len(scores)} outputs and {len(labels)} labels. Give one each.")
    return float(np.mean(predicted == labels))
