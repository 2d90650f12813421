"""Trying widths on samples that the quantizer has not seen."""

import logging
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network, progress
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.judging.classes import Indices, balanced, rare_classes
from spikefold.quantize.judging.comparison import Comparison, Reals
from spikefold.quantize.judging.kinds import ENOUGH_SAMPLES
from spikefold.quantize.judging.standard import Rank, Standard
from spikefold.quantize.widths import Widths

logger = logging.getLogger(__name__)

Quantizer = Callable[[Floats], Callable[[Widths], Network]]
"""Takes model inputs, and returns a function that fits an integer network to them at any widths."""

_MOST_FITTED = 2048
_FEWEST_FITTED = 16
_FITTED_VALUES = 1 << 24  # In the widest layer, over all fitted samples.
_FEWEST_TRIED = 128
_TRIED_VALUES = 1 << 20
_FOLDS = 4


def _samples_for_trials(graph: FloatGraph) -> int:
    """Return how many samples give nearly as good a network as any number would.

    Every position of a convolution has the same weights, so each counts as a sample of its own.
    """
    positions = min((math.prod(op.shape[1:]) for op in graph.layers[:-1]), default=1)
    return max(_FEWEST_TRIED, _MOST_FITTED // positions, _TRIED_VALUES // graph.widest)


class Trials:
    """Measures a quantizer at any widths, on held-out samples of the shuffled inputs ``x``.

    A trial is fitted to the first samples, and judged on the rest. With too few to spare, each
    quarter is held out in turn from a network fitted to the rest. The final network may be fitted
    to more samples than its trial was, so a trial errs on the safe side.
    A model whose widest layer is large is fitted to fewer, which bounds time and memory.
    """

    def __init__(
        self,
        quantizer: Quantizer,
        standard: Standard,
        x: Floats,
        expected: Reals,
        y: NDArray[Any] | None,
        graph: FloatGraph,
    ) -> None:
        self.standard = standard
        self._quantizer, self._x, self._expected, self._y = quantizer, x, expected, y
        self._classes = standard.classes(expected, y)
        self._outputs: dict[Widths, list[Floats]] = {}
        self._fits: dict[bytes, Callable[[Widths], Network]] = {}
        most = min(_MOST_FITTED, max(_FEWEST_FITTED, _FITTED_VALUES // graph.widest))
        judged = self._everything = np.arange(len(x))
        if self._classes is not None and not standard.has_classes:
            # No aim judges a regression's rare side, so those samples are all fitted to.
            rare = np.isin(self._classes, rare_classes(self._classes))
            judged = np.flatnonzero(~rare)
            self._everything = np.concatenate([np.flatnonzero(rare), judged])
        self._fitted = self._everything[:most]
        self._tried = min(most, _samples_for_trials(graph))
        if 2 * len(x) >= 3 * self._tried:
            judged = self._everything[self._tried :]
        self._folds = np.array_split(judged, min(_FOLDS, len(judged)))

    def network(self, widths: Widths) -> Network:
        """Return the final network, which is fitted to as many samples as time allows."""
        return self._fit(self._fitted, widths)

    def results(self, widths: Widths) -> Comparison:
        """The outputs at these widths, for every sample that can be held out."""
        while self._folds_left(widths):
            self._judge_next_fold(widths)
        return self._so_far(widths)

    def misses(self, widths: Widths) -> bool:
        return self.standard.shortfall(self.results(widths)) > 1

    def results_when_fitted(self, widths: Widths) -> Comparison:
        """The outputs at these widths, for the samples that the network is fitted to."""
        return self._compare(self._fitted, self.network(widths).run(self._x[self._fitted]))

    def fitted_samples(self, most: int) -> Floats:
        """Return up to ``most`` of the samples that networks are fitted to, and their repeats."""
        return self._to_fit(self._fitted[:most])

    def rank(self, widths: Widths, *, with_luck: bool = False) -> Rank:
        """Rank these widths. If they are plainly too narrow, the remaining folds are left out."""
        is_new = widths not in self._outputs
        while left := self._folds_left(widths):
            if widths in self._outputs:
                results = self._so_far(widths)
                enough = len(results) >= ENOUGH_SAMPLES
                if enough and self.standard.shortfall(results) > 1 + left / 3:
                    break
            self._judge_next_fold(widths)
        results = self._so_far(widths)
        if is_new:
            outcome = self.standard.outcome(results)
            logger.info("With %s, on %d samples, it %s.", widths, len(results), outcome)
        return self.standard.rank(results, with_luck=with_luck)

    def _folds_left(self, widths: Widths) -> int:
        return len(self._folds) - len(self._outputs.get(widths, ()))

    def _to_fit(self, chosen: Indices) -> Floats:
        return self._x[chosen if self._classes is None else chosen[balanced(self._classes[chosen])]]

    def _fit(self, chosen: Indices, widths: Widths) -> Network:
        with progress.bar(f"Rounding to {widths}"):
            if (key := chosen.tobytes()) not in self._fits:
                self._fits[key] = cache(self._quantizer(self._to_fit(chosen)))
            return self._fits[key](widths)

    def _judge_next_fold(self, widths: Widths) -> None:
        outputs = self._outputs.setdefault(widths, [])
        fold = self._folds[len(outputs)]
        others = self._everything[~np.isin(self._everything, fold)]
        outputs.append(self._fit(others[: self._tried], widths).run(self._x[fold]))

    def _so_far(self, widths: Widths) -> Comparison:
        outputs = self._outputs[widths]
        return self._compare(np.concatenate(self._folds[: len(outputs)]), np.concatenate(outputs))

    def _compare(self, chosen: Indices, outputs: Floats) -> Comparison:
        y = None if self._y is None else self._y[chosen]
        return self.standard.compare(self._expected[chosen], outputs, y, self._x[chosen])
