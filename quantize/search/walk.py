"""Finds the cheapest good enough choice on a frontier, with few trials."""

from collections.abc import Callable, Sequence

import numpy as np

from spikefold.quantize.judging.standard import GOOD_ENOUGH, Rank
from spikefold.quantize.search.costs import Choice

_NEAR_BEST = 1.1
"""If no choice is good enough, accept a ratio of up to this multiple of the least one."""
_TARGET = 0.95  # Each trial aims at this share of the allowed ratio, so that most of them pass.
_CLOSE = 0.95  # A choice that passes with this share of the allowed ratio wastes little.
_LEAST_SAVING = 0.02  # A smaller share of the cost is not worth another trial.
_MOST_NARROWINGS = 4  # Every trial is one more chance for a choice to pass by luck.
_POWERS = 1.5, 3
"""The squared error goes with a power of an aim's ratio, which the trials measure within these
limits. It is about 1 for a likely loss, and 2 for an RMS error or for the answers that change."""


def cheapest(choices: Sequence[Choice], rank: Callable[[int], Rank]) -> int:
    """Return the index of the cheapest choice that is good enough, or else comes near the best.

    The choices rise in cost and fall in error. ``rank`` tries the choice with a given index.
    """
    log_errors = np.log([choice.error for choice in choices])
    ranks, index, last = {0: rank(0)}, 0, len(choices) - 1

    def first_within(log_error: float) -> int:
        return min(int(np.searchsorted(-log_errors, -log_error)), last)

    def log_ratio(index: int) -> float:
        return float(np.log(np.clip(ranks[index].ratio, 1e-2, 1e4)))

    while ranks[index] > GOOD_ENOUGH and index < last:
        gained = log_ratio(0) - log_ratio(index)
        power = np.clip((log_errors[0] - log_errors[index]) / max(gained, 1e-9), *_POWERS)
        # The strides grow, so that a model which no widths suit soon reaches the widest.
        stride = max(power * (log_ratio(index) - np.log(_TARGET)), 0.1 * 2 ** len(ranks))
        index = max(index + 1, first_within(log_errors[index] - stride))
        ranks[index] = rank(index)

    best = min(ranks.values())
    allowed = GOOD_ENOUGH if best <= GOOD_ENOUGH else best._replace(ratio=_NEAR_BEST * best.ratio)
    good = min(index for index in ranks if ranks[index] <= allowed)
    poor = max((index for index in ranks if index < good), default=0)
    for _ in range(_MOST_NARROWINGS):
        reached = allowed == GOOD_ENOUGH
        little_to_save = choices[good].cost < (1 + _LEAST_SAVING) * choices[poor].cost
        if good - poor <= 1 or little_to_save or (reached and ranks[good].ratio >= _CLOSE):
            break
        share = 0.5
        if reached:
            above, below = log_ratio(poor), log_ratio(good)
            share = max((above - np.log(_TARGET)) / (above - below), 0.2)
        wanted = log_errors[poor] + share * (log_errors[good] - log_errors[poor])
        index = min(max(first_within(wanted), poor + 1), good - 1)
        ranks[index] = rank(index)
        good, poor = (index, poor) if ranks[index] <= allowed else (good, index)
    return good
