"""Kosko's four learning laws in floating point, as a reference for the integers in ``plastic``."""

from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.errors import OptionError

MARGIN_SHIFT = 2
"""Sets the margin of supervised competitive learning, which is learning vector quantisation (LVQ).

A sample is learned unless the nearest prototype of a wrong class is at least 2^−MARGIN_SHIFT (a
quarter) further from it than the nearest one of the right class.
"""


class Law(StrEnum):
    HEBBIAN = "hebbian"
    COMPETITIVE = "competitive"
    DIFFERENTIAL_HEBBIAN = "differential-hebbian"
    DIFFERENTIAL_COMPETITIVE = "differential-competitive"

    @classmethod
    def named(cls, name: str) -> Self:
        try:
            return cls(name)
        except ValueError:
            raise OptionError(f"the law must be one of {', '.join(cls)}, not {name!r}.") from None

    @property
    def competes(self) -> bool:
        """Whether only the prototypes nearest to a sample learn from it, and not all of them."""
        return self in (Law.COMPETITIVE, Law.DIFFERENTIAL_COMPETITIVE)

    @property
    def differential(self) -> bool:
        """Whether the law learns from changes between samples, so the first sample has no
        effect."""
        return self in (Law.DIFFERENTIAL_HEBBIAN, Law.DIFFERENTIAL_COMPETITIVE)


def reference(
    law: str, weights: ArrayLike, pre: ArrayLike, post: ArrayLike | None = None, *, rate: ArrayLike
) -> NDArray[np.float64]:
    """Return the ``[neurons, inputs]`` weights after learning from ``pre``, one sample at a time.

    ``pre`` holds the inputs' signals, shaped ``[samples, inputs]``, and ``post`` holds the neurons'
    signals, shaped ``[samples, neurons]``. The Hebbian laws need ``post``. For the competitive laws
    it is optional, and a value above 0 marks a neuron of the sample's class. ``rate`` is one
    learning rate, or one for each sample.
    """
    chosen, synapses, signals = Law.named(law), np.array(weights, float), np.asarray(pre, float)
    rates = np.broadcast_to(np.asarray(rate, float), len(signals))
    post_signals = None if post is None else np.asarray(post, float)
    if chosen.competes:
        _compete(synapses, signals, post_signals, rates, differential=chosen.differential)
        return synapses
    if post_signals is None:
        raise OptionError(f"the {chosen} law needs the neurons' signals. Pass them as post.")
    if chosen.differential:
        signals, post_signals = np.diff(signals, axis=0), np.diff(post_signals, axis=0)
        rates = rates[1:]
    for pre_signal, post_signal, sample_rate in zip(signals, post_signals, rates, strict=True):
        synapses += sample_rate * (np.outer(post_signal, pre_signal) - synapses)
    return synapses


def _compete(
    synapses: NDArray[np.float64],
    signals: NDArray[np.float64],
    post_signals: NDArray[np.float64] | None,
    rates: NDArray[np.float64],
    *,
    differential: bool,
) -> None:
    last_distances = None
    for sample, (pre_signal, sample_rate) in enumerate(zip(signals, rates, strict=True)):
        distances = np.abs(pre_signal - synapses).sum(axis=1)
        in_class = True if post_signals is None else post_signals[sample] > 0
        winner = np.where(in_class, distances, np.inf).argmin()
        if differential:
            if last_distances is not None:
                direction = np.sign(last_distances[winner] - distances[winner])
                synapses[winner] += sample_rate * direction * (pre_signal - synapses[winner])
            last_distances = distances
        elif post_signals is None:
            synapses[winner] += sample_rate * (pre_signal - synapses[winner])
        else:
            wrong = np.where(in_class, np.inf, distances)
            rival = wrong.argmin()
            if wrong[rival] < distances[winner] * (1 + 2.0**-MARGIN_SHIFT):
                synapses[winner] += sample_rate * (pre_signal - synapses[winner])
                synapses[rival] -= sample_rate * (pre_signal - synapses[rival])
