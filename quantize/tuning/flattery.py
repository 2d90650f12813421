"""Tells whether the float model was trained on the samples that fine-tuning holds out.

Most models were, and plain conversion then does far better on those samples than on new ones. Even
a fine-tuned network that is better on new samples would seem to be worse.
"""

import math
from typing import NamedTuple

_FEWEST_SAMPLES = 1000
"""Less data may be only a part of the float model's, and training on it does lose accuracy."""
_MOST_FLATTERY = 0.05


class Errors(NamedTuple):
    """A classifier's error rates on samples that fine-tuning learnt, and on those it held out."""

    trained: float
    held_out: float

    @property
    def gap(self) -> float:
        return self.held_out - self.trained


def flattery(original: Errors, tuned: Errors, samples: int) -> float:
    """Estimate how much accuracy the ``original`` float model owes to knowing the held-out samples.

    The fine-tuned network shows what it costs such a network not to know a sample. Each rate is
    measured on this many ``samples``. The result is 0 unless the signs are clear.
    """
    luck = 3 * math.sqrt((tuned.trained + tuned.held_out) / samples)
    knows_both = tuned.gap > max(luck, 3 * original.gap)
    # A network that has learnt its samples by heart opens a gap, whatever the float model knew.
    overfitted = tuned.trained < original.trained / 2
    if overfitted or not knows_both or samples < _FEWEST_SAMPLES:
        return 0.0
    # A float model has no warps or spike budget to hinder it, so its own gap is the wider one.
    return min(2 * tuned.gap, _MOST_FLATTERY)
