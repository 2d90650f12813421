"""The aims that one model's integer network must meet, and the figures that are reported."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.judging.aims import Accuracy, Aim, Error, Finding
from spikefold.quantize.judging.classes import EachClass
from spikefold.quantize.judging.comparison import Classes, Comparison, Reading, Reals
from spikefold.quantize.judging.metric import OwnMetric


class Rank(NamedTuple):
    """How well a network does. The lesser of two ranks is the better, and any miss is the worse."""

    missed: bool
    ratio: float
    """The worst ratio of a loss to its limit. If none is missed, the strict limits count too."""


GOOD_ENOUGH = Rank(False, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Standard:
    task: str
    """The kind of model, as the report names it."""
    aims: tuple[Aim, ...]
    reading: Reading
    spreads: Reals | None = None
    """The size of each channel of outputs, if the outputs may be quantities."""
    own_scales: bool = False
    """Whether each output gets a scale and an offset of its own. Classes share one scale."""

    @property
    def has_classes(self) -> bool:
        return self.task not in ("regression", "autoencoder")

    @property
    def has_logits(self) -> bool:
        """Whether the outputs are taken to be the scores of classes, and not quantities."""
        return self.task in ("classifier", "presumed classifier")

    @property
    def each_class(self) -> EachClass | None:
        """The aim for each class, if the outputs may stand for classes."""
        return next((aim for aim in self.aims if isinstance(aim, EachClass)), None)

    def compare(
        self, expected: Reals, got: NDArray[Any], y: NDArray[Any] | None, x: NDArray[Any] | None
    ) -> Comparison:
        inputs = None if x is None or self.task != "autoencoder" else x.reshape(len(x), -1)
        return Comparison(expected, got.reshape(expected.shape), y, inputs, self.reading)

    def classes(self, expected: Reals, y: NDArray[Any] | None) -> Classes | None:
        """Each sample's class: its label if those are trusted, or else the float model's answer."""
        results = self.compare(expected, expected, y, None)
        if not self.has_classes:
            # A lone output that seldom changes sides may be the logit of a rare class.
            one_sided = expected.shape[1] == 1 and abs(results.wanted.mean() - 0.5) > 0.45
            return results.wanted if one_sided else None
        by_labels = self.each_class is None or self.each_class.by_labels
        return results.labels if by_labels and results.labels is not None else results.wanted

    def allowing(self, noise: Comparison) -> Self:
        """The standard for a model that no network can follow more closely than ``noise``."""
        return replace(self, aims=tuple(aim.allowing(noise) for aim in self.aims))

    def after_learning(self, *, classes: bool, excused: float = 0.0) -> Self:
        """The standard for a network that has learnt labels, and so need not follow its model.

        A classifier may lose ``excused`` more of its accuracy, on samples that favour the model.
        """
        if any(isinstance(aim, OwnMetric) for aim in self.aims):
            return self
        if not classes:
            return replace(self, aims=(Error(spreads=self.spreads, from_targets=True),))
        accuracy = next((aim for aim in self.aims if isinstance(aim, Accuracy)), Accuracy())
        rare = self.each_class.rare if self.each_class else ()
        limit = accuracy.limit + excused
        each = EachClass(rare, by_labels=True, limit=max(0.05, 2 * limit))
        return replace(self, aims=(Accuracy(limit, counted=True), each))

    @property
    def wording(self) -> str:
        return _sentence([aim.wording for aim in self.aims])

    def findings(self, results: Comparison) -> list[Finding]:
        return [finding for aim in self.aims if (finding := aim.check(results))]

    def shortfall(self, results: Comparison) -> float:
        """The worst ratio of a loss to its limit, so that 1 or less is good enough."""
        return round(max((finding.ratio for finding in self.findings(results)), default=0), 9)

    def rank(self, results: Comparison, *, with_luck: bool = False) -> Rank:
        """Rank a network. ``with_luck`` adds what these samples' luck could be hiding."""
        findings = self.findings(results)
        shortfall = round(max(finding.ratio for finding in findings), 9)
        ratios = [shortfall, *(aim.unlucky_ratio(results) for aim in self.aims if with_luck)]
        if shortfall <= 1:
            ratios += [finding.strict_ratio for finding in findings]
        return Rank(shortfall > 1, round(max(ratios), 9))

    def outcome(self, results: Comparison) -> str:
        """The result in words that follow "it": the aims that it misses, if there are any."""
        findings = self.findings(results)
        missed = [finding for finding in findings if round(finding.ratio, 9) > 1]
        return _sentence([finding.outcome for finding in missed or findings])

    def misses_beyond_luck(self, test: Comparison, calibration: Comparison | None) -> bool:
        """Whether the test samples miss an aim by more than the luck of the two draws explains.

        The widths were the cheapest to pass on ``calibration``, so that draw's luck counts too.
        """
        for aim in self.aims:
            if (finding := aim.check(test)) is None or finding.ratio <= 1:
                continue
            if isinstance(aim, EachClass):  # Its limit already allows for luck.
                lowest, slack = finding.ratio, 0.0
            else:
                # Resampling cannot show how much a handful of samples leaves unseen.
                lowest, slack = min(aim.resampled(test), default=0), 2 / np.sqrt(len(test))
            if calibration is not None and (ratios := aim.resampled(calibration)):
                slack += min(2 * float(np.std(ratios)), 1)
            if lowest > 1 + slack:
                return True
        return False

    def figures(self, results: Comparison) -> dict[str, Any]:
        """What the report holds for these samples. A figure that does not apply is None."""
        errors = Error(spreads=self.spreads).errors(results.got, results.expected)
        figures: dict[str, Any] = dict.fromkeys(
            ("float_accuracy", "fixed_accuracy", "agreement", "likely_loss")
        )
        if self.has_classes:
            figures["agreement"] = float(np.mean(results.wanted == results.given))
            if results.labels is not None:
                figures["float_accuracy"] = float(np.mean(results.wanted == results.labels))
                figures["fixed_accuracy"] = float(np.mean(results.given == results.labels))
                figures["likely_loss"] = Accuracy().loss(results)
        for side, outputs in (("float", results.expected), ("fixed", results.got)):
            if results.x is not None:
                figures[f"{side}_reconstruction"] = float(np.mean((outputs - results.x) ** 2))
            for aim in self.aims:
                if isinstance(aim, OwnMetric) and not (aim.labelled and results.y is None):
                    figures[f"{side}_metric"] = aim.score(outputs, results)
        return {"samples": len(results), "error": float(errors.max()), **figures}


def _sentence(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
