"""Telling what kind of model this is, and so which aims its integer network must meet."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network.labels import check_counted_from_zero, class_labels, decision_level
from spikefold.network.output import FINAL_FUNCTIONS
from spikefold.quantize.judging.aims import (
    Accuracy,
    Agreement,
    Aim,
    Error,
    Reconstruction,
    fit_sharpness,
)
from spikefold.quantize.judging.classes import EachClass, rare_classes
from spikefold.quantize.judging.comparison import Classes, Comparison, Reading, Reals
from spikefold.quantize.judging.standard import Standard

logger = logging.getLogger(__name__)

ENOUGH_SAMPLES = 100
"""With fewer, one sample is more than a point of accuracy."""

_LOGIT_ERROR = 0.2  # For outputs that are only presumed to be logits, in case they are not.
_UNLIKE = 5  # Outputs whose spreads differ by more than this factor are no logits.


def choose_standard(
    x: NDArray[Any], outputs: Reals, function: str, y: NDArray[Any] | None, channels: int
) -> Standard:
    """Tell the task from the labels, the final function and the float model's ``outputs``.

    Where that leaves doubt, the aims of a classifier and of a regression both apply.
    ``channels`` counts the groups of outputs that share their weights, as a convolution's do.
    """
    samples, size = outputs.shape
    reading = Reading(function, 0.5 if function == "sigmoid" else decision_level(outputs))
    answers, softmax = reading.classes(outputs), function.endswith("softmax")
    standard = partial(Standard, reading=reading)
    labels = None if y is None else class_labels(y, size)
    has_targets = y is not None and labels is None and y[0].size == size and not softmax
    spreads = _spreads(outputs, function, channels)
    inputs = x.reshape(samples, -1)
    reconstructs = not softmax and _reconstructs(inputs, outputs)
    if y is not None and not reconstructs:
        check_counted_from_zero(answers, y, size)

    # A few samples can all agree by luck, and so can samples that are all of a few classes.
    close: tuple[Aim, ...] = (Error(),) if samples < ENOUGH_SAMPLES else ()
    if labels is not None and _above_chance(answers, labels):
        accuracy = Accuracy(sharpness=fit_sharpness(reading.logits(outputs), labels))
        each = EachClass(rare_classes(labels), by_labels=True, limit=0.05)
        if _are_own_answers(reading.logits(outputs), labels):
            # Every near tie then counts as a whole loss, which no widths may be able to avoid.
            accuracy = replace(accuracy, limit=0.05, strict_limit=accuracy.limit)
            each = replace(each, limit=EachClass.limit, strive=False)
        return standard(task="classifier", aims=(accuracy, each, *close))
    if signal := reconstructs or _follows(inputs, outputs, function):
        spreads = _with_untracked_pooled(spreads, inputs, outputs)
    quantities = partial(standard, spreads=spreads, own_scales=True)
    # A denoiser or a predictor also gives back much of its input, but has targets of its own.
    if reconstructs and (y is None or not has_targets or np.allclose(y.ravel(), inputs.ravel())):
        return quantities(task="autoencoder", aims=(Reconstruction(), Error(spreads=spreads)))
    maps = channels < size and not softmax  # The largest of a map's values is no class.
    if has_targets or signal or maps or (size == 1 and function != "sigmoid"):
        return quantities(task="regression", aims=(Error(spreads=spreads),))

    each = EachClass(rare_classes(answers))
    if softmax:
        close = (Error(),) if _few_classes(answers, size) else close
        return standard(task="classifier", aims=(Agreement(), each, *close))
    if function == "identity" and _look_like_logits(outputs):
        close = close or (Error(_LOGIT_ERROR),)
        return standard(task="presumed classifier", aims=(Agreement(), each, *close))
    offsets = np.abs(outputs.mean(axis=0)).max() > 50 * spreads.max()
    # A classifier's rare outputs need not be precise, so a probable one only tries for the 5%.
    labels_each = function == "sigmoid" and _decided(outputs)
    probable = labels_each or (function == "identity" and _rarely_win(outputs))
    error = Error(_LOGIT_ERROR if probable else Error.limit, spreads, strict_limit=Error.limit)
    return standard(
        task="classifier or regression",
        aims=(Agreement(), replace(each, strive=False), error),
        spreads=spreads,
        own_scales=bool(spreads.max() > _UNLIKE * spreads.min() or offsets),
    )


def note_unused_labels(standard: Standard, outputs: Reals, y: NDArray[Any]) -> None:
    """Tell the user if the calibration labels have no say in the widths."""
    results = Comparison(outputs, outputs, y, reading=standard.reading)
    if standard.task == "autoencoder" or (standard.each_class and standard.each_class.by_labels):
        return
    if results.labels is not None:
        logger.warning(
            "The float model's accuracy, %.1f%%, is no better than chance on these labels, so the "
            "widths do not rest on it. Check its weights, and the data's scale, mean and std.",
            100 * np.mean(results.wanted == results.labels),
        )
    elif results.targets is None or standard.task != "regression":
        logger.warning(
            "The labels are neither class numbers from 0, one-hot rows nor targets for the "
            "model's outputs, so they are not used."
        )


def missing_classes(
    outputs: Reals, reading: Reading, y: NDArray[Any] | None, far_outputs: Callable[[], Reals]
) -> str | None:
    """A complaint if this is plainly a trained classifier, and a class has no sample.

    The network's ranges then stop short of whatever marks that class, and nothing would show it.
    Models often have an output or two that they never learnt to choose. Those are told by the
    model's ``far_outputs``, on inputs far from the samples, and do no harm.
    """
    size, answers = max(outputs.shape[1], 2), reading.classes(outputs)
    labels = None if y is None else class_labels(y, outputs.shape[1])
    if labels is not None:
        classifier = bool(np.mean(labels == answers) > 0.8)
    elif reading.function == "sigmoid":
        classifier = outputs.shape[1] == 1 and _decided(outputs)
    else:
        classifier = reading.function.endswith("softmax")
    absent = np.setdiff1d(np.arange(size), answers if labels is None else labels)
    enough = len(outputs) >= 10 * size
    if not (len(absent) and enough and classifier and _confident(reading.logits(outputs))):
        return None
    if 4 * len(absent) <= size and not np.isin(absent, reading.classes(far_outputs())).any():
        return None
    named = ", ".join(map(str, absent[:10])) + (" and others" if len(absent) > 10 else "")
    return (
        f"the calibration samples are of only {size - len(absent)} of the model's {size} classes, "
        f"so the network cannot be fitted to class {named}, or judged on it. Calibrate on samples "
        "of every class: a small draw may miss a rare one, as may the start of a sorted file."
    )


def _few_classes(classes: Classes, count: int) -> bool:
    return 2 * len(np.unique(classes)) <= count <= len(classes)


def _spreads(outputs: Reals, function: str, channels: int) -> Reals:
    """The standard deviation of each channel of outputs, unless that says little of its size."""
    values = outputs.reshape(len(outputs), channels, -1)
    spreads = np.sqrt(values.var(axis=0).mean(axis=1))
    overall = np.sqrt(np.mean(spreads**2)) or np.abs(values).max() or 1.0
    if function == "relu":  # An output that is nearly always 0 has the size of its other values.
        active = np.maximum(np.count_nonzero(values, axis=(0, 2)), 1)
        spreads = np.maximum(spreads, 0.3 * np.sqrt((values**2).sum(axis=(0, 2)) / active))
    elif function != "identity":  # The function gives all outputs one range.
        spreads = np.maximum(spreads, 0.1 * overall)
    varies = np.ptp(values, axis=0).any(axis=1)
    return np.where(varies, spreads, overall)


def _with_untracked_pooled(spreads: Reals, inputs: NDArray[Any], outputs: Reals) -> Reals:
    """An output that does not follow its input, as in an image's blank corner, is only noise."""
    ours, theirs = (
        (values - values.mean(axis=0)).reshape(len(values), len(spreads), -1)
        for values in (inputs, outputs)
    )
    both, first, second = (
        np.einsum("scp,scp->c", a, b) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))
    )
    tracked = both > 0.7 * np.sqrt(first * second)
    return np.where(tracked, spreads, np.maximum(spreads, np.sqrt(np.mean(spreads**2))))


def _reconstructs(inputs: NDArray[Any], outputs: Reals) -> bool:
    """Whether the outputs are much nearer to the inputs than the inputs' mean is."""
    if inputs.shape != outputs.shape or outputs.shape[1] == 1:
        return False
    return bool(np.mean((outputs - inputs) ** 2) < 0.7 * inputs.var(axis=0).mean())


def _follows(inputs: NDArray[Any], outputs: Reals, function: str) -> bool:
    """Whether the outputs are a signal that follows the inputs, as a denoiser's are."""
    if inputs.shape != outputs.shape or outputs.shape[1] <= 32 or function.endswith("softmax"):
        return False
    ours, theirs = (values - values.mean(axis=0) for values in (inputs, outputs))
    return bool(np.vdot(ours, theirs) > 0.1 * np.linalg.norm(ours) * np.linalg.norm(theirs))


def _are_own_answers(logits: Reals, labels: Classes) -> bool:
    """Whether the labels were made by this model. True labels would lose some of its near ties."""
    runner_up, best = np.sort(logits, axis=1)[:, -2:].T
    ties = np.count_nonzero(best - runner_up < 0.1 * logits.std(axis=0).mean())
    return bool(ties >= 10 and (logits.argmax(axis=1) == labels).all())


def _above_chance(answers: Classes, labels: Classes) -> bool:
    """Whether the float model is far enough above chance for lost accuracy to mean anything."""
    classes = max(answers.max(), labels.max()) + 1
    shares = [np.bincount(values, minlength=classes) / len(values) for values in (answers, labels)]
    chance = shares[0] @ shares[1]
    return bool(np.mean(answers == labels) > chance + 0.15 * (1 - chance))


def _confident(logits: Reals) -> bool:
    return bool(np.median(FINAL_FUNCTIONS["softmax"](logits).max(axis=1)) > 0.8)


def _decided(probabilities: Reals) -> bool:
    """Whether most of a sigmoid's outputs are a clear yes or no."""
    return bool(np.median(np.minimum(probabilities, 1 - probabilities)) < 0.02)


def _rarely_win(outputs: Reals) -> bool:
    """Whether the outputs could be the logits of a classifier with one dominant class."""
    several_win = np.ptp(outputs.argmax(axis=1)) > 0
    return bool(_confident(outputs) and several_win and outputs.std(axis=0).max() < 50)


def _look_like_logits(outputs: Reals) -> bool:
    """Training on classes leaves outputs of one modest size, which take turns to win clearly."""
    commonest = np.bincount(outputs.argmax(axis=1)).max() / len(outputs)
    spreads = outputs.std(axis=0)
    alike = spreads.max() < min(_UNLIKE * spreads.min(), 50)
    return bool(_confident(outputs) and commonest < 0.9 and alike)
