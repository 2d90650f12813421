"""The losses of fine-tuning, for classes or for values, from labels and from the float model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from spikefold.network import Network
from spikefold.network.errors import DataError
from spikefold.network.labels import class_labels, predicted_classes
from spikefold.network.output import FINAL_FUNCTIONS
from spikefold.network.preprocessing import Floats
from spikefold.quantize.judging.comparison import Reading
from spikefold.quantize.judging.standard import Standard

Indices = NDArray[np.intp]

# A model is nearly certain on its own training data. Dividing its logits by this makes the
# probabilities of the other classes large enough to learn from.
_TEMPERATURE = 4

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "identity": lambda values: values,
    "relu": torch.relu,
    "unit_clip": lambda values: values.clamp(0, 1),
    "clip": torch.clamp,
    "leaky_relu": lambda values, slope: torch.where(values < 0, values * slope, values),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softmax": lambda values: values.softmax(-1),
    "log_softmax": lambda values: values.log_softmax(-1),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    goals: tuple[NDArray[Any], ...]
    """The arrays that :meth:`loss` compares the outputs with. Each has one row for each sample."""
    function: str
    arguments: tuple[NDArray[np.float64], ...] = ()
    """The final function's parameters, for each output."""
    measure: str
    """The name of what :meth:`error` measures, for reports."""

    @abstractmethod
    def loss(self, outputs: Tensor, *goals: Tensor) -> Tensor:
        """Return the loss of a twin's outputs, given the batch's rows of each goal."""

    @abstractmethod
    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        """Return the error of the final results of the ``chosen`` samples."""

    @abstractmethod
    def strata(self) -> NDArray[np.int64]:
        """Return each sample's group, such as its class. A share of every group is held out."""

    def results(self, outputs: Tensor) -> Tensor:
        arguments = map(outputs.new_tensor, self.arguments)
        return _FUNCTIONS[self.function](outputs, *arguments).mean(dim=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Task):
    """Classification. The goals are the labels and, to distil, the softened float probabilities."""

    distill: float
    level: float
    """The value above which a model with one output predicts class 1."""

    def loss(self, outputs: Tensor, *goals: Tensor) -> Tensor:
        logits = outputs.squeeze(1) if outputs.shape[1] == 1 else outputs.mean(dim=1)
        if logits.shape[1] == 1:
            logits = functional.pad(logits, (1, 0))
        loss = functional.cross_entropy(logits, goals[0])
        if not self.distill:
            return loss
        softened = (logits / _TEMPERATURE).log_softmax(1)
        gap = functional.kl_div(softened, goals[1].to(softened), reduction="batchmean")
        return loss.lerp(gap * _TEMPERATURE**2, self.distill)

    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        return float(np.mean(predicted_classes(results, self.level) != self.strata()[chosen]))

    def strata(self) -> NDArray[np.int64]:
        labels = self.goals[0]
        return labels if labels.ndim == 1 else labels.argmax(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class PresumedClassification(Classification):
    """Classification of outputs that look like logits, but might be quantities.

    Learning only their probabilities would ruin quantities, so a third goal keeps the outputs near
    the float model's values.
    """

    spreads: Floats

    def loss(self, outputs: Tensor, *goals: Tensor) -> Tensor:
        drift = _squared_error(self.results(outputs), goals[2], self.spreads)
        return super().loss(outputs, *goals) + drift


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Task):
    """Regression. The goal is a blend of the targets and the float model's outputs."""

    targets: NDArray[Any]
    spreads: Floats
    """Each output's error is divided by its spread."""

    def loss(self, outputs: Tensor, *goals: Tensor) -> Tensor:
        return _squared_error(self.results(outputs), goals[0], self.spreads)

    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        errors = (results.reshape(len(chosen), -1) - self.targets[chosen]) / self.spreads
        return float(np.sqrt(np.mean(errors**2)))

    def strata(self) -> NDArray[np.int64]:
        return np.zeros(len(self.targets), np.int64)


def choose_task(
    network: Network,
    standard: Standard,
    y: NDArray[Any] | None,
    answers: NDArray[Any] | None,
    distill: float,
) -> Task:
    """Choose the task that suits the labels ``y`` and the network's outputs.

    ``answers`` are the float model's outputs. They may be None if there are labels and ``distill``
    is 0.
    """
    size = math.prod(network.result_shape)
    task = _task(network.output.function, size, standard, y, answers, distill)
    return replace(task, arguments=tuple(network.output.arguments(size)))


def _task(
    function: str,
    size: int,
    standard: Standard,
    y: NDArray[Any] | None,
    answers: NDArray[Any] | None,
    distill: float,
) -> Task:
    softmax = function.endswith("softmax")
    if y is None:
        assert answers is not None
        return _imitation(answers, function, standard)

    rows = y.reshape(len(y), -1)
    if not np.isfinite(rows).all():
        raise DataError("the training labels hold NaN or infinite values. Remove those samples.")
    labels, one_per_output = class_labels(y, size), rows.shape[1] == size
    are_probabilities = (
        one_per_output
        and standard.task not in ("regression", "autoencoder")
        and _are_probabilities(rows)
    )
    # A single output is a logit only if the boundary between its classes is 0.
    logits = (
        size > 1 or function == "sigmoid" or (function == "identity" and not standard.reading.level)
    )
    if (
        one_per_output
        and not softmax
        and not ((labels is not None or are_probabilities) and logits)
    ):
        blend = rows if answers is None else rows + distill * (answers - rows)
        return _regression(rows, blend, function, standard)
    if labels is None and not are_probabilities:
        raise DataError(
            f"the training labels are neither class numbers from 0 to {max(size, 2) - 1} nor "
            f"targets for the model's {size} outputs. Mend them, or give the samples alone."
        )
    soft_goals = () if answers is None else (_softened(answers, function),)
    return Classification(
        goals=(rows.astype(np.float32) if labels is None else labels, *soft_goals),
        distill=distill,
        measure="error rate",
        function=function,
        level=standard.reading.level,
    )


def _imitation(answers: NDArray[Any], function: str, standard: Standard) -> Task:
    """Make the task for data with no labels, which is to imitate the float model."""
    presumed = standard.task == "presumed classifier"
    certain = function.endswith("softmax") or standard.task == "classifier"
    if answers.shape[1] == 1 or not (presumed or certain):
        return _regression(answers, answers, function, standard)
    goals = answers.argmax(axis=1), _softened(answers, function)
    fields: dict[str, Any] = {
        "function": function,
        "level": standard.reading.level,
        "distill": 1,
        "measure": "disagreement",
    }
    if certain:
        return Classification(goals=goals, **fields)
    spreads = _spreads(answers, standard)
    return PresumedClassification(
        goals=(*goals, answers.astype(np.float32)), spreads=spreads, **fields
    )


def _softened(answers: NDArray[Any], function: str) -> Floats:
    logits = Reading(function).logits(answers.astype(np.float64))
    return FINAL_FUNCTIONS["softmax"](logits / _TEMPERATURE).astype(np.float32)


def _are_probabilities(rows: NDArray[Any]) -> bool:
    return rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3)


def _regression(
    targets: NDArray[Any], goal: NDArray[Any], function: str, standard: Standard
) -> Regression:
    return Regression(
        goals=(goal.astype(np.float32),),
        targets=targets,
        spreads=_spreads(targets, standard),
        function=function,
        measure="RMS error",
    )


def _spreads(targets: NDArray[Any], standard: Standard) -> Floats:
    if standard.spreads is not None:
        return standard.spreads.repeat(targets.shape[1] // len(standard.spreads)).astype(np.float32)
    variances = targets.var(axis=0)
    overall = variances.mean() or 1
    return np.sqrt(np.where(variances > 0, variances, overall)).astype(np.float32)


def _squared_error(results: Tensor, goal: Tensor, spreads: Floats) -> Tensor:
    return ((results - goal) / results.new_tensor(spreads)).square().mean()
