"""Trying widths on samples that the quantizer has not seen, and settling on one."""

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
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.widths import WIDEST, Widths, cheapest_widths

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
        if 2 * len(x) >= 3 * self._fitted:
            self._folds = [self._everything[self._fitted :]]
        else:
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

    def settle(self, narrowest: Widths, widest: Widths) -> Widths:
        """The cheapest widths that meet the standard or, if none do, that come nearest."""
        widths = cheapest_widths(self._rank, narrowest, widest)
        if widths != narrowest and not self.misses(widths):
            logger.warning("Raised to %s, to reach %s.", widths, self.standard.wording)
        return widths

    def misses(self, widths: Widths) -> bool:
        return self.standard.shortfall(self.results(widths)) > 1

    def remedy(self, narrowest: Widths, *, pinned: bool) -> str | None:
        """What would meet the standard. None if the model needs more than the core can give.

        ``pinned`` says that the quantizer keeps some layers narrow, whatever the widths.
        """
        wider = cheapest_widths(self._rank, narrowest, WIDEST)
        if not self.misses(wider):
            return (
                f"With --weight-bits {wider.weight_bits} --time-bits {wider.time_bits} it "
                f"{self.standard.outcome(self.results(wider))}."
            )
        if pinned:
            return "No widths reach it with these --windows and --layer-bits. Raise those."
        fitted = self._everything[: self._fitted]
        own = self._compare(fitted, self.network(WIDEST).run(self._x[fitted]))
        if self.standard.shortfall(own) > 1:
            return None
        return (
            f"No widths reach it. On the samples that it is fitted to, with {WIDEST}, it "
            f"{self.standard.outcome(own)}, so those samples do not cover the rest: calibrate on "
            "more, with several of each class, and remove outliers."
        )

    def _rank(self, widths: Widths) -> float:
        """Widths that are plainly too narrow are not tried on the remaining folds."""
        while left := self._folds_left(widths):
            if widths in self._outputs:
                results = self._so_far(widths)
                enough = len(results) >= ENOUGH_SAMPLES
                if enough and self.standard.shortfall(results) > 1 + left / 3:
                    break
            self._judge_next_fold(widths)
        return self.standard.rank(self._so_far(widths))

    def _folds_left(self, widths: Widths) -> int:
        return len(self._folds) - len(self._outputs.get(widths, ()))

    def _fit(self, available: Indices, widths: Widths) -> Network:
        chosen = available[: self._fitted]
        if self._classes is not None:
            chosen = chosen[balanced(self._classes[chosen])]
        with progress.bar(f"Rounding to {widths}"):
            return self._quantize(self._x[chosen], widths)

    def _judge_next_fold(self, widths: Widths) -> None:
        outputs = self._outputs.setdefault(widths, [])
        fold = self._folds[len(outputs)]
        if len(self._folds) == 1:
            network = self.network(widths)
        else:
            network = self._fit(self._everything[~np.isin(self._everything, fold)], widths)
        outputs.append(network.run(self._x[fold]))
        if len(outputs) == 1 and logger.isEnabledFor(logging.INFO):
            outcome = self.standard.outcome(self._so_far(widths))
            logger.info("With %s, on %d samples, it %s.", widths, len(fold), outcome)

    def _so_far(self, widths: Widths) -> Comparison:
        outputs = self._outputs[widths]
        return self._compare(np.concatenate(self._folds[: len(outputs)]), np.concatenate(outputs))

    def _compare(self, chosen: Indices, outputs: Floats) -> Comparison:
        y = None if self._y is None else self._y[chosen]
        return self.standard.compare(self._expected[chosen], outputs, y, self._x[chosen])
