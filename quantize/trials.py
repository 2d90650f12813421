"""Trying widths on samples that the quantizer has not seen, and settling on one."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.network.encoding import Floats
from spikefold.quantize.float_graph import Reals
from spikefold.quantize.quality import Quality, Standard
from spikefold.quantize.widths import WIDEST, Widths, cheapest_widths

_log = logging.getLogger(__name__)

Quantizer = Callable[[Floats, Widths], Network]
"""Fits an integer network to these model inputs."""

FITTED_SAMPLES = 2048
"""The most samples that a network is fitted to. Any more serve to judge it."""

_ENOUGH_SPARE = 1024
_FOLDS = 4


class Trials:
    """Measures a quantizer at any widths, on held-out samples of the shuffled inputs ``x``.

    With too few to spare, each quarter is held out in turn from a network fitted to the rest.
    That judges every sample, and errs on the safe side for the network fitted to them all.
    """

    def __init__(
        self,
        quantize: Quantizer,
        standard: Standard,
        x: Floats,
        expected: Reals,
        y: NDArray[Any] | None,
    ) -> None:
        self.standard = standard
        self._quantize, self._x, self._expected, self._y = quantize, x, expected, y
        self._qualities: dict[Widths, Quality] = {}
        everything = np.arange(len(x))
        if len(x) >= FITTED_SAMPLES + _ENOUGH_SPARE:
            self._folds = [everything[FITTED_SAMPLES:]]
        else:
            self._folds = np.array_split(everything, min(_FOLDS, len(x)))

    def network(self, widths: Widths) -> Network:
        return self._quantize(self._x[:FITTED_SAMPLES], widths)

    def quality(self, widths: Widths) -> Quality:
        if widths not in self._qualities:
            outputs = [
                self._quantize(np.delete(self._x, fold, 0)[:FITTED_SAMPLES], widths).run(
                    self._x[fold]
                )
                for fold in self._folds
            ]
            quality = self._measure(np.concatenate(self._folds), np.concatenate(outputs))
            _log.info("With %s it %s.", widths, self.standard.outcome(quality))
            self._qualities[widths] = quality
        return self._qualities[widths]

    def shortfall(self, widths: Widths) -> float:
        return self.standard.shortfall(self.quality(widths))

    def settle(self, narrowest: Widths, widest: Widths) -> tuple[Widths, str | None]:
        """The widths to use and, if they miss the standard, a warning that says what would not."""
        widths = cheapest_widths(self.shortfall, narrowest, widest)
        limits = self.standard.limits(self.quality(widths))
        if self.shortfall(widths) > 1:
            outcome = self.standard.outcome(self.quality(widths))
            return widths, (
                f"POOR RESULT: with {widths} the network {outcome}, and the aim is {limits}. "
                + self._remedy(narrowest)
            )
        if widths != narrowest:
            _log.warning("Raised to %s, to reach %s.", widths, limits)
        return widths, None

    def _remedy(self, narrowest: Widths) -> str:
        wider = cheapest_widths(self.shortfall, narrowest, WIDEST)
        if self.shortfall(wider) <= 1:
            return (
                f"With --weight-bits {wider.weight_bits} --time-bits {wider.time_bits} it "
                f"{self.standard.outcome(self.quality(wider))}."
            )
        fitted = np.arange(min(len(self._x), FITTED_SAMPLES))
        quality = self._measure(fitted, self.network(WIDEST).run(self._x[fitted]))
        own = f"No widths reach it. On the samples that it is fitted to, with {WIDEST}, it"
        if self.standard.shortfall(quality) <= 1:
            return (
                f"{own} {self.standard.outcome(quality)}, so those samples do not cover the rest: "
                "calibrate on more, and remove outliers."
            )
        return (
            f"{own} still {self.standard.outcome(quality)}, so the model needs more precision than "
            "the core has. The usual causes are outliers in the data, and outputs that differ "
            "greatly in size or have a large offset: train on standardised targets."
        )

    def _measure(self, chosen: NDArray[np.intp], outputs: Floats) -> Quality:
        y = None if self._y is None else self._y[chosen]
        return self.standard.measure(self._expected[chosen], outputs, y)
