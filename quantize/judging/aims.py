"""The limits that an integer network may be held to. Each measures one kind of loss."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network.output import FINAL_FUNCTIONS
from spikefold.quantize.judging.comparison import Classes, Comparison, Reals

_RESAMPLES = 40
_SHARPNESSES = np.geomspace(1e4, 0.1, 64)


class Finding(NamedTuple):
    """What one aim found."""

    ratio: float
    """The loss divided by its limit, so that 1 or less meets the aim."""
    outcome: str
    """The loss in words that follow "it", such as "loses 2.1 points"."""
    strict_ratio: float = 0.0
    """The ratio to a stricter limit, which more bits are spent on but which need not be met."""


class Aim(ABC):
    @property
    @abstractmethod
    def wording(self) -> str:
        """The limit in words that follow "the aim is"."""

    @abstractmethod
    def check(self, results: Comparison) -> Finding | None:
        """None if these samples lack the labels that the aim needs."""

    def resampled(self, results: Comparison) -> list[float]:
        """Return the ratio on each of several draws, with replacement, from these samples."""
        draws = np.random.default_rng(0).integers(len(results), size=(_RESAMPLES, len(results)))
        findings = (self.check(results.rows(draw)) for draw in draws)
        return [finding.ratio for finding in findings if finding and np.isfinite(finding.ratio)]

    def unlucky_ratio(self, results: Comparison) -> float:
        """Return the ratio on a draw of as many samples that is two standard errors worse."""
        drawn = self.resampled(results)
        return float(np.mean(drawn) + 2 * np.std(drawn)) if drawn else 0.0

    def allowing(self, noise: Comparison) -> Self:
        """The aim for a model that no network can follow more closely than ``noise``."""
        return self


@dataclass(frozen=True)
class Accuracy(Aim):
    """A classifier loses at most ``limit`` of its accuracy.

    Most changed answers are near ties, where the label is a coin's toss. So each counts for the
    difference between the float model's probabilities of the two classes: the *likely loss*.
    """

    limit: float = 0.01
    sharpness: float | None = None
    """What turns the logits into probabilities on samples that have no labels to fit it to."""
    counted: bool = False
    """Count the labels alone. A network that has learnt from labels may beat its float model."""
    strict_limit: float = math.inf

    @property
    def wording(self) -> str:
        return f"at most {100 * self.limit:g} point{'s' * (self.limit > 0.01)} lost"

    def check(self, results: Comparison) -> Finding | None:
        if (loss := self.loss(results)) is None:
            return None
        return Finding(
            loss / self.limit, f"loses {100 * loss:.1f} points", loss / self.strict_limit
        )

    def allowing(self, noise: Comparison) -> Self:
        return replace(self, limit=min(round(self.limit + max(self.loss(noise) or 0, 0), 3), 0.05))

    def loss(self, results: Comparison) -> float | None:
        wanted, given, labels = results.wanted, results.given, results.labels
        logits = results.reading.logits(results.expected)
        sharpness, certain = self.sharpness, -1.0
        if labels is not None:
            lost, won = (np.sum((given != wanted) & (each == labels)) for each in (wanted, given))
            if self.counted:
                return float(lost - won) / len(results)
            sharpness = fit_sharpness(logits, labels)
            # A counted loss that luck cannot explain overrules the likely one.
            certain = float(lost - won - 2 * np.sqrt(lost + won)) / len(results)
        if sharpness is None:
            return None
        chances, rows = FINAL_FUNCTIONS["softmax"](logits * sharpness), np.arange(len(results))
        return max(float(np.mean(chances[rows, wanted] - chances[rows, given])), certain)


def fit_sharpness(logits: Reals, labels: Classes) -> float:
    """The factor on the logits with which their softmax best predicts the labels."""
    rows, factors = np.arange(len(logits)), _SHARPNESSES / (logits.std(axis=1).mean() or 1)

    @cache
    def likelihood(index: int) -> float:
        return float(FINAL_FUNCTIONS["log_softmax"](logits * factors[index])[rows, labels].sum())

    # The likelihood has one peak, so bisection finds where it stops rising.
    steps = range(len(factors) - 1)
    return float(
        factors[bisect_left(steps, True, key=lambda i: likelihood(i) >= likelihood(i + 1))]
    )


@dataclass(frozen=True)
class Agreement(Aim):
    """The network gives the float model's class to at least the share ``least`` of samples."""

    least: float = 0.97

    @property
    def wording(self) -> str:
        return f"{self.least:.0%} agreement"

    def check(self, results: Comparison) -> Finding:
        share = float(np.mean(results.wanted == results.given))
        outcome = f"agrees with the float model on {share:.1%} of samples"
        return Finding((1 - share) / (1 - self.least), outcome)

    def unlucky_ratio(self, results: Comparison) -> float:
        changed = _likely_changes(results)
        return float(changed + np.sqrt(changed)) / len(results) / (1 - self.least)

    def beside(self, rounding: Comparison) -> Self:
        """Lower the aim for the answers that a quantized model's own rounding changes.

        No bits win those back. Independent errors add as squares, and so do the shares of the
        answers that they change, so slight rounding leaves the aim at its whole percent.
        """
        # An aim is lowered only as far as both the count and the estimate bear out.
        changes = min(_likely_changes(rounding), np.sum(rounding.wanted != rounding.given))
        allowed, own = 1 - self.least, changes / len(rounding)
        return replace(self, least=round(1 - math.hypot(allowed, min(own, allowed)), 2))

    def allowing(self, noise: Comparison) -> Self:
        return replace(self, least=max(self.least * np.mean(noise.wanted == noise.given), 0.9))


def _likely_changes(results: Comparison) -> float:
    """Estimate how many answers change, with a standard error of about half its square root.

    A count of a few changed answers is mostly luck. But twice the error changes about twice as
    many, and so does twice its opposite. Counting both halves the standard error.
    """
    exact, got = (results.reading.margins(each) for each in (results.expected, results.got))
    doubled = (exact + factor * (got - exact) for factor in (2, -2))
    likely = sum(np.sum(each.argmax(axis=1) != exact.argmax(axis=1)) for each in doubled) / 4
    # The estimate needs near ties. It gives way to a count that luck cannot explain.
    counted = np.sum(results.wanted != results.given)
    luck = 1 + 2 * np.sqrt(counted)
    return float(np.clip(likely, counted - luck, counted + luck))


@dataclass(frozen=True, eq=False)
class Error(Aim):
    """The RMS difference from the float outputs is at most ``limit`` of their spread."""

    limit: float = 0.05
    spreads: Reals | None = None
    """The unit of each channel of outputs, if the worst is judged. Otherwise all count as one."""
    from_targets: bool = False
    """Judge how much further from the targets it is, as it has learnt from those."""
    strict_limit: float = math.inf

    @property
    def wording(self) -> str:
        each = " in each output" if self.spreads is not None and len(self.spreads) > 1 else ""
        return f"an error of at most {self.limit:.0%}{each}"

    def check(self, results: Comparison) -> Finding | None:
        if not self.from_targets:
            errors = self.errors(results.got, results.expected)
        elif (targets := results.targets) is not None:
            errors = self.errors(results.got, targets) - self.errors(results.expected, targets)
        else:
            return None
        worst, width = int(errors.argmax()), results.expected.shape[1] // len(errors)
        named = f"{'channel' if width > 1 else 'output'} {worst}'s"
        whose = named if len(errors) > 1 else "the outputs'"
        outcome = f"has an error of {errors[worst]:.1%} of {whose} standard deviation"
        error = float(errors[worst])
        return Finding(error / self.limit, outcome, error / self.strict_limit)

    def allowing(self, noise: Comparison) -> Self:
        own = float(self.errors(noise.got, noise.expected).max())
        return replace(self, limit=min(self.limit + own, 0.3), strict_limit=self.strict_limit + own)

    def errors(self, got: NDArray[Any], expected: Reals) -> Reals:
        squares, variances = np.mean((got - expected) ** 2, axis=0), expected.var(axis=0)
        if self.spreads is None:
            varies = np.ptp(expected, axis=0).any()
            overall = variances.mean() if varies else (np.mean(expected**2) or 1.0)
            return np.sqrt(squares.mean(keepdims=True) / overall)
        squares, variances = (
            v.reshape(len(self.spreads), -1).mean(1) for v in (squares, variances)
        )
        # A few samples that happen to be alike must not make every difference look large.
        return np.sqrt(squares / np.maximum(variances, self.spreads**2))


@dataclass(frozen=True)
class Reconstruction(Aim):
    """An autoencoder's reconstruction errors, which are its anomaly scores, stay as they were.

    The measure is the RMS change in each sample's RMS error, as a share of the float model's.
    """

    limit: float = 0.4
    strict_limit: float = 0.1

    @property
    def wording(self) -> str:
        return f"reconstruction errors within {self.limit:.0%} of the float model's"

    def check(self, results: Comparison) -> Finding:
        assert results.x is not None
        theirs, ours = (
            np.sqrt(np.mean((outputs - results.x) ** 2, axis=1))
            for outputs in (results.expected, results.got)
        )
        floor = 1e-12 * results.x.var()  # Only a model that copies its input has no error at all.
        change = float(np.sqrt(np.mean((ours - theirs) ** 2) / (np.mean(theirs**2) + floor)))
        outcome = f"changes the reconstruction errors by {change:.1%}"
        return Finding(change / self.limit, outcome, change / self.strict_limit)
