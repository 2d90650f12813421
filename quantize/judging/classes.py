"""Rare classes: finding them, giving them their weight in a fit, and judging each class."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.judging.aims import Aim, Finding
from spikefold.quantize.judging.comparison import SATURATED, Classes, Comparison

Indices = NDArray[np.intp]

_RARE_SHARE = 0.5  # Of the share that each class would have if all were even.
_STRICT_LIMIT = 0.05  # The widths rise, if that helps, until no rare class loses this share.
_RUINED = 0.3
_SAMPLES_SOUGHT = 128  # For each rare class, in all.


def rare_classes(classes: Classes) -> tuple[int, ...]:
    """The classes that occur, with less than half of an even share of the samples."""
    counts = np.bincount(classes)
    return tuple(np.flatnonzero((counts > 0) & (counts < _fair_count(counts))).tolist())


def _fair_count(counts: NDArray[np.intp]) -> int:
    return int(_RARE_SHARE * counts.sum() / np.count_nonzero(counts))


def with_rare_samples(classes: Classes, count: int) -> Indices:
    """Choose ``count`` of these shuffled samples: the first ones, and later ones of rare classes.

    Rare classes are spread evenly through the result, so that every slice of it holds some.
    """
    chosen = np.arange(count)
    # The added samples may replace at most a quarter of the draw.
    wanted = min(_SAMPLES_SOUGHT, count // (4 * len(np.unique(classes))))
    extra = np.flatnonzero(_ranks(classes) < wanted)
    extra = extra[extra >= count]
    if len(extra):
        # The commonest classes make room.
        crowded_first = np.argsort(-_ranks(classes[chosen]), kind="stable")
        chosen[crowded_first[: len(extra)]] = extra
    kept = classes[chosen]
    if not rare_classes(kept):
        return chosen
    return chosen[np.argsort(_ranks(kept) / np.bincount(kept)[kept], kind="stable")]


def _ranks(classes: Classes) -> Indices:
    """Count, for each sample, the earlier samples of its class."""
    order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.empty(len(classes), np.intp)
    ranks[order] = np.arange(len(classes)) - (np.cumsum(counts) - counts)[classes[order]]
    return ranks


def balanced(classes: Classes) -> Indices:
    """Every sample, and those of each rare class again until it has half of an even share.

    A least-squares fit would otherwise clip away the very values that mark a rare class.
    """
    counts = np.bincount(classes)
    repeats = [
        np.resize(np.flatnonzero(classes == rare), _fair_count(counts) - counts[rare])
        for rare in rare_classes(classes)
    ]
    return np.concatenate([np.arange(len(classes)), *repeats])


@dataclass(frozen=True)
class EachClass(Aim):
    """No class loses more samples, or gains more false alarms, than a share of its size.

    A class has few samples, so the limit is on the part of the loss that luck cannot explain.
    """

    rare: tuple[int, ...] = ()
    """These are also judged as one group, since each may have too few samples to tell by."""
    by_labels: bool = False
    """Whether labels say which class is right. Otherwise the float model's answer is right."""
    limit: float = 0.1
    strive: bool = True
    """Whether to raise the widths for a rare class's loss even if luck could explain it."""

    @property
    def wording(self) -> str:
        return f"no class more than {100 * self.limit:.0f} points worse"

    def check(self, results: Comparison) -> Finding:
        labels = results.labels if self.by_labels else None
        # The widths were chosen with labels, which let near ties change sides. Test samples with
        # no labels would count each of those as a loss, so they can only show a ruined class.
        limit = max(self.limit, _RUINED) if self.by_labels and labels is None else self.limit
        truth = results.wanted if labels is None else labels
        names, sizes, worse, better = self._changes(truth, results)
        # One sample, and two standard deviations of the net loss of a class that is at its limit.
        luck = 1 + 2 * np.sqrt(sizes * limit + 2 * better)
        ratios = (worse - better) / (sizes * limit + luck)
        kind, group = np.unravel_index(ratios.argmax(), ratios.shape)
        count, size = (worse - better)[kind, group], sizes[group]
        outcome = (
            f"loses {count} of the {size} samples of {names[group]}",
            f"makes {count} more false alarms for {names[group]}, with {size} samples",
        )[kind]
        rare = np.isin(np.unique(truth), self.rare)
        losses = ((worse - better)[0] / sizes)[: len(rare)][rare]
        risks = [_risk(results.rows(np.flatnonzero(truth == each)), each) for each in self.rare]
        strict = max([0, *losses, *risks]) / _STRICT_LIMIT if self.strive else 0.0
        return Finding(float(ratios.max()), outcome if count > 0 else "keeps every class", strict)

    def unlucky_ratio(self, results: Comparison) -> float:
        return 0.0  # The limit already allows for luck.

    def allowing(self, noise: Comparison) -> Self:
        # The model's own noise falls unevenly on the classes, so allow for twice its mean.
        changed = np.mean(noise.wanted != noise.given)
        return replace(self, limit=min(self.limit + 2 * changed, 0.25), strive=False)

    def _changes(
        self, truth: Classes, results: Comparison
    ) -> tuple[list[str], Indices, Indices, Indices]:
        """Each group's name and size, and its answers that got worse and better.

        The last two have a row for the group's own samples, and one for its false alarms.
        """
        wanted, given, present = results.wanted, results.given, np.unique(truth)
        changed, bins = wanted != given, 1 + max(truth.max(), wanted.max(), given.max())

        def count(classes: Classes, where: NDArray[np.bool_]) -> Indices:
            counts = np.bincount(classes[where], minlength=bins)[present]
            return np.append(counts, counts[np.isin(present, self.rare)].sum())

        lost, won = (count(truth, changed & (each == truth)) for each in (wanted, given))
        raised, dropped = (count(each, changed & (each != truth)) for each in (given, wanted))
        sizes = np.maximum(count(truth, np.ones(len(truth), bool)), 1)
        names = [*(f"class {number}" for number in present), "the rare classes"]
        return names, sizes, np.stack([lost, raised]), np.stack([won, dropped])


def _risk(results: Comparison, label: int) -> float:
    """Estimate the share of a class that may be lost, from its samples' margins over the rest.

    A handful of samples may all keep their answers by luck, but the margins' errors still show.
    The estimate is the part of a normal distribution of margins that lies within that error of 0.
    """
    if len(results) < 3:
        return 0.0
    logits = (results.reading.logits(v.astype(float)) for v in (results.expected, results.got))
    float_margins, margins = (
        each[:, label] - np.delete(each, label, axis=1).max(axis=1) for each in logits
    )
    if results.reading.saturates:
        float_margins, margins = np.clip([float_margins, margins], -SATURATED, SATURATED)
    error = np.sqrt(np.mean((margins - float_margins) ** 2))
    spread = NormalDist(float_margins.mean(), float_margins.std())
    return spread.cdf(error) - spread.cdf(0) if spread.stdev else 0.0
