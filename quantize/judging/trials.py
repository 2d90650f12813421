"""Trying widths on samples that the quantizer has not seen."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network, progress
from spikefold.network.preprocessing import Floats
from spikefold.quantize.judging.classes import Indices, balanced, rare_classes
from spikefold.quantize.judging.comparison import Comparison, Reals
from spikefold.quantize.judging.kinds import ENOUGH_SAMPLES
from spikefold.quantize.judging.standard import Rank, Standard
from spikefold.quantize.widths import Widths

logger = logging.getLogger(__name__)

Quantizer = Callable[[Floats, Widths], Network]
"""Fits an integer network to these model inputs."""

_MOST_FITTED = 2048
_FEWEST_FITTED = 16
_FITTED_VALUES = 1 << 24  # In the widest layer, over all fitted samples.
_FOLDS = 4


class Trials:
    """Measures a quantizer at any widths, on held-out samples of the shuffled inputs ``x``.

    With too few to spare, each quarter is held out in turn from a network fitted to the rest.
    That judges every sample, and errs on the safe side for the network fitted to them all.
    A model whose ``widest`` layer is large is fitted to fewer, which bounds time and memory.
    """

    def __init__(
        self,
        quantize: Quantizer,
        standard: Standard,
        x: Floats,
        expected: Reals,
        y: NDArray[Any] | None,
        widest: int,
    ) -> None:
        self.standard = standard
        self._quantize, self._x, self._expected, self._y = quantize, x, expected, y
        self._classes = standard.classes(expected, y)
        self._outputs: dict[Widths, list[Floats]] = {}
        self._networks: dict[Widths, Network] = {}
        self._fitted = min(_MOST_FITTED, max(_FEWEST_FITTED, _FITTED_VALUES // widest))
        self._everything = np.arange(len(x))
        judged = self._everything
        if self._classes is not None and not standard.has_classes:
            # No aim judges a regression's rare side, so those samples are all fitted to.
            rare = np.isin(self._classes, rare_classes(self._classes))
            judged = np.flatnonzero(~rare)
            self._everything = np.concatenate([np.flatnonzero(rare), judged])
        self._refits = 2 * len(x) < 3 * self._fitted
        if not self._refits:
            judged = self._everything[self._fitted :]
        self._folds = np.array_split(judged, min(_FOLDS, len(judged)))

    def network(self, widths: Widths) -> Network:
        if widths not in self._networks:
            self._networks[widths] = self._fit(self._everything, widths)
        return self._networks[widths]

    def results(self, widths: Widths) -> Comparison:
        """The outputs at these widths, for every sample that can be held out."""
        while self._folds_left(widths):
            self._judge_next_fold(widths)
        return self._so_far(widths)

    def misses(self, widths: Widths) -> bool:
        return self.standard.shortfall(self.results(widths)) > 1

    def results_when_fitted(self, widths: Widths) -> Comparison:
        """The outputs at these widths, for the samples that the network is fitted to."""
        fitted = self._everything[: self._fitted]
        return self._compare(fitted, self.network(widths).run(self._x[fitted]))

    def fitted_samples(self, most: int) -> Floats:
        """Return up to ``most`` of the samples that networks are fitted to, and their repeats."""
        return self._to_fit(self._everything[:most])

    def rank(self, widths: Widths, *, with_luck: bool = False) -> Rank:
        """Rank these widths. If they are plainly too narrow, the remaining folds are left out."""
        while left := self._folds_left(widths):
            if widths in self._outputs:
                results = self._so_far(widths)
                enough = len(results) >= ENOUGH_SAMPLES
                if enough and self.standard.shortfall(results) > 1 + left / 3:
                    break
            self._judge_next_fold(widths)
        results = self._so_far(widths)
        outcome = self.standard.outcome(results)
        logger.info("With %s, on %d samples, it %s.", widths, len(results), outcome)
        return self.standard.rank(results, with_luck=with_luck)

    def _folds_left(self, widths: Widths) -> int:
        return len(self._folds) - len(self._outputs.get(widths, ()))

    def _to_fit(self, available: Indices) -> Floats:
        chosen = available[: self._fitted]
        return self._x[chosen if self._classes is None else chosen[balanced(self._classes[chosen])]]

    def _fit(self, available: Indices, widths: Widths) -> Network:
        with progress.bar(f"Rounding to {widths}"):
            return self._quantize(self._to_fit(available), widths)

    def _judge_next_fold(self, widths: Widths) -> None:
        outputs = self._outputs.setdefault(widths, [])
        fold = self._folds[len(outputs)]
        if self._refits:
            network = self._fit(self._everything[~np.isin(self._everything, fold)], widths)
        else:
            network = self.network(widths)
        outputs.append(network.run(self._x[fold]))

    def _so_far(self, widths: Widths) -> Comparison:
        outputs = self._outputs[widths]
        return self._compare(np.concatenate(self._folds[: len(outputs)]), np.concatenate(outputs))

    def _compare(self, chosen: Indices, outputs: Floats) -> Comparison:
        y = None if self._y is None else self._y[chosen]
        return self.standard.compare(self._expected[chosen], outputs, y, self._x[chosen])
