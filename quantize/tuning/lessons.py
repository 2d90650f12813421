"""The training data: what the network should answer, and the samples that are held out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from spikefold.network import Network
from spikefold.network.batches import Samples
from spikefold.network.encoding import Floats
from spikefold.network.errors import DataError
from spikefold.network.labels import class_labels, predicted_classes
from spikefold.quantize.quality import MAX_ERROR, MAX_LOSS, Standard
from spikefold.quantize.samples import labelled_samples

Teacher = Callable[[Floats], NDArray[Any]]
"""The float model: from its inputs to ``[samples, size]`` outputs."""
Indices = NDArray[np.intp]

_FEWEST_SAMPLES = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 5000
_BLOCK_VALUES = 1 << 21  # Inputs are made a block at a time, as floats would take far more room.

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda values: values,
    "relu": torch.relu,
    "unit_clip": lambda values: values.clamp(0, 1),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softmax": lambda values: values.softmax(-1),
    "log_softmax": lambda values: values.log_softmax(-1),
}


@dataclass(frozen=True, eq=False)
class Task(ABC):
    targets: NDArray[Any]
    function: str
    measure: str
    """What :meth:`error` is, in words."""
    allowance: float
    """How much more error than the float model's makes a result poor."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For a twin's outputs."""

    @abstractmethod
    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        """For the final results of the chosen samples."""

    def results(self, outputs: Tensor) -> Tensor:
        return _FUNCTIONS[self.function](outputs).mean(dim=1)

    def strata(self) -> NDArray[np.int64]:
        """The groups of samples that must all be among those held out."""
        return np.zeros(len(self.targets), np.int64)


@dataclass(frozen=True, eq=False)
class Classes(Task):
    """The targets are class numbers, or a row of probabilities for each sample."""

    level: float

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits = outputs.mean(dim=1)
        if logits.shape[1] == 1:
            logits = functional.pad(logits, (1, 0))
        return functional.cross_entropy(logits, targets)

    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        return float(np.mean(predicted_classes(results, self.level) != self.strata()[chosen]))

    def strata(self) -> NDArray[np.int64]:
        return self.targets if self.targets.ndim == 1 else self.targets.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Values(Task):
    spreads: Floats
    """The unit in which each output's error counts."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (self.results(outputs) - targets) / targets.new_tensor(self.spreads)
        return errors.square().mean()

    def error(self, results: NDArray[Any], chosen: Indices) -> float:
        errors = (results.reshape(len(chosen), -1) - self.targets[chosen]) / self.spreads
        return float(np.sqrt(np.mean(errors**2)))


class Lessons:
    """Raw samples with their labels or, if they have none, with the float model's answers."""

    def __init__(
        self, data: Samples, network: Network, standard: Standard, teacher: Teacher
    ) -> None:
        samples, y = labelled_samples(data, "training")
        self._encoding, self._teacher = network.encoding, teacher
        self.raw = self._encoding.batch(samples)
        if len(self.raw) < _FEWEST_SAMPLES:
            raise DataError(
                f"{len(self.raw)} training samples are too few to fine-tune on and to hold some "
                f"out. Give at least {_FEWEST_SAMPLES}, or leave out --train."
            )
        for _ in network.chunks(self.raw):  # Encoding refuses NaNs, and data on another scale.
            pass
        self.task = self._task(network, standard, y)
        self.held_out = _last_of_each(self.task.strata())
        self.trained = np.delete(np.arange(len(self.raw)), self.held_out)

    def inputs(self, chosen: Indices) -> Floats:
        """As the model takes them."""
        raw = self.raw[chosen].reshape(-1, *self._encoding.shape)
        return self._encoding.preprocessing.apply(raw)

    def blocks(self, chosen: Indices, batch: int = 1) -> Iterator[Indices]:
        """Whole batches of the chosen samples, in bounded numbers."""
        stride = batch * max(1, _BLOCK_VALUES // self._encoding.size // batch)
        return (chosen[start : start + stride] for start in range(0, len(chosen), stride))

    def answers(self, chosen: Indices) -> NDArray[Any]:
        """The float model's."""
        return np.concatenate([self._teacher(self.inputs(part)) for part in self.blocks(chosen)])

    def _task(self, network: Network, standard: Standard, y: NDArray[Any] | None) -> Task:
        function, size = network.output.function, network.outputs // network.steps
        softmax = function.endswith("softmax")
        if y is None:
            answers = self.answers(np.arange(len(self.raw)))
            if not (softmax or standard.task in ("classifier", "presumed classifier")) or size == 1:
                return _values(answers, function, standard)
            odds = answers if function == "softmax" else torch.tensor(answers).softmax(1).numpy()
            allowance = 1 - (standard.min_agreement or 0.97)
            return Classes(odds.astype(np.float32), function, "disagreement", allowance, 0.0)

        rows = y.reshape(len(y), -1)
        if not np.isfinite(rows).all():
            raise DataError("the training labels hold NaN or infinite values. Remove them.")
        labels, fits = class_labels(y, size), rows.shape[1] == size
        regression = standard.task == "regression"
        classes = labels is not None or (fits and not regression and _are_probabilities(rows))
        # A lone output is a logit only if its classes part at 0.
        logits = (
            size > 1 or function == "sigmoid" or (function == "identity" and not standard.level)
        )
        if fits and not softmax and not (classes and logits):
            return _values(rows, function, standard)
        if not classes:
            raise DataError(
                f"the training labels are neither class numbers from 0 to {max(size, 2) - 1} nor "
                f"targets for the model's {size} outputs. Mend them, or give the samples alone."
            )
        targets = rows.astype(np.float32) if labels is None else labels
        return Classes(targets, function, "error rate", MAX_LOSS, standard.level)


def _are_probabilities(rows: NDArray[Any]) -> bool:
    return bool(
        rows.shape[1] > 1 and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
    )


def _values(targets: NDArray[Any], function: str, standard: Standard) -> Values:
    targets = targets.astype(np.float32)
    variances = targets.var(axis=0)
    overall = variances.mean() or 1
    spreads = np.sqrt(np.where((variances > 0) & standard.each_output, variances, overall))
    return Values(targets, function, "RMS error", MAX_ERROR, spreads.astype(np.float32))


def _last_of_each(strata: NDArray[np.int64]) -> Indices:
    """The end of the data is what a model is least likely to have been trained on. Taking the end
    of each class keeps that fair when the data is sorted."""
    order = np.argsort(strata, kind="stable")
    counts = np.bincount(strata)
    from_end = np.cumsum(counts)[strata[order]] - np.arange(len(strata))
    latest = np.argsort(from_end / counts[strata[order]], kind="stable")
    return np.sort(order[latest[: min(round(_HELD_OUT_SHARE * len(strata)), _MOST_HELD_OUT)]])
