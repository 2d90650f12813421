"""The user's own measure of a model, as an aim."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import OptionError, summarise
from spikefold.quantize.judging.aims import Aim, Finding
from spikefold.quantize.judging.comparison import Comparison, Reals

Metric = Callable[[NDArray[Any], NDArray[Any]], float]
"""Scores a model's outputs, given them and the labels. It may rise or fall with quality."""

_OF_RANGE = 0.01  # Of the way from the float model's score to that of shuffled outputs.
_OF_SCORE = 0.1


@dataclass(frozen=True, eq=False)
class OwnMetric(Aim):
    """The metric is at most ``tolerance`` worse than it is for the float model."""

    metric: Metric
    shape: tuple[int, ...]
    """The shape in which the model gives one sample's outputs."""
    labelled: bool
    """If not, the float model's outputs stand in for the labels."""
    direction: float = 1.0
    """1 if a higher score is better, and −1 if a lower one is."""
    tolerance: float = 0.0

    @classmethod
    def of(
        cls,
        metric: Metric,
        tolerance: float | None,
        expected: Reals,
        y: NDArray[Any] | None,
        shape: tuple[int, ...],
    ) -> Self:
        """Outputs that belong to other samples must score worse, which shows the direction."""
        if not callable(metric):
            raise OptionError(f"metric must be a function of (outputs, labels), not {metric!r}.")
        if tolerance is not None and not 0 < tolerance < math.inf:
            raise OptionError(f"metric_tolerance must be above 0, not {tolerance!r}.")
        aim, results = cls(metric, shape, y is not None), Comparison(expected, expected, y)
        score = aim.score(expected, results)
        gap = score - aim.score(np.random.default_rng(0).permutation(expected), results)
        if not (math.isfinite(gap) and abs(gap) > 1e-9 * abs(score)):
            raise OptionError(
                f"the metric gives {score:.4g} for the float model, and {score - gap:.4g} for its "
                "outputs in a random order, so it cannot tell a good network from a bad one. It "
                "must compare the outputs with the labels, and give a finite number."
            )
        # An error near 0 may grow many times over within a hundredth of the range.
        usual = min(_OF_RANGE * abs(gap), _OF_SCORE * abs(score) if y is not None else math.inf)
        limit = tolerance or usual or _OF_RANGE * abs(gap)
        return replace(aim, direction=math.copysign(1, gap), tolerance=limit)

    @property
    def wording(self) -> str:
        return f"a metric at most {self.tolerance:.3g} worse than the float model's"

    def check(self, results: Comparison) -> Finding | None:
        if self.labelled and results.y is None:
            return None
        theirs, ours = (self.score(each, results) for each in (results.expected, results.got))
        ratio = self.direction * (theirs - ours) / self.tolerance
        outcome = f"scores {ours:.4g} where the float model scores {theirs:.4g}"
        return Finding(math.inf if math.isnan(ratio) else ratio, outcome)

    def score(self, outputs: NDArray[Any], results: Comparison) -> float:
        shaped, expected = (v.reshape(len(v), *self.shape) for v in (outputs, results.expected))
        labels = results.y if self.labelled and results.y is not None else expected
        try:
            return float(self.metric(shaped.astype(np.float32), labels.copy()))
        except Exception as error:  # The user's code may raise any kind.
            raise OptionError(
                f"the metric fails on {len(outputs)} samples: {summarise(error)} It is called as "
                "metric(outputs, labels) with two NumPy arrays, and must give one number."
            ) from error
