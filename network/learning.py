"""One pass of learning: its description, which any device can follow, and its golden model."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.batches import Samples, as_array, gather
from spikefold.network.errors import DataError, OptionError
from spikefold.network.graph import Network
from spikefold.network.laws import Law
from spikefold.network.node import Integers
from spikefold.network.plastic import MOST_GAIN, MOST_SHIFT, Learner, Plastic, dithers
from spikefold.network.prototypes import (
    PROTOTYPES,
    add_plastic_layer,
    as_classes,
    features,
    plastic_layer,
    seed_classes,
    seed_clusters,
    source_of,
    vote,
    with_layer,
)

logger = logging.getLogger(__name__)

# These rates were chosen on held-out Fashion-MNIST training images.
_FALLING_RATES = (1 / 8, 1 / 128)
_STEADY_RATE = 1 / 32
_LONG_PASS_SAMPLES = 1000

_CHUNK_SAMPLES = 256
# Labels count as sorted only if each repeats more often than this in a row, on average.
_SORTED_RUN_LENGTH = 20


class Options(TypedDict, total=False):
    """The keyword arguments of :func:`learn`."""

    law: str | None
    """The learning law. It defaults to the layer's last law, or to competitive for a new layer."""
    rate: float | tuple[float, float] | None
    """The learning rate, a power of two from 1 to 1/1024. A pair gives the first and the last rate,
    and each power of two between them gets an equal share of the samples.

    By default, a competitive law falls from 1/8 to 1/128, but a later pass of under 1,000 samples
    stays at 1/32. A Hebbian law uses about 1/k for the k-th sample that the layer sees.
    """
    signals: ArrayLike | None
    """Each neuron's signal in each sample, as −1, 0 or 1. Hebbian laws take these or labels."""
    prototypes: int | None
    """The number of prototypes, if a plastic layer has to be added."""
    over: str | None
    """The layer that a new plastic layer reads, or ``"input"``."""


def learn(
    network: Network, x: Samples, labels: ArrayLike | None = None, **options: Unpack[Options]
) -> Network:
    """Return the network after one pass over ``x``, in order. Add a plastic layer if it has none.

    ``Device.learn`` gives the same network, bit for bit. :class:`Options` lists the keywords.
    """
    return Lesson.prepare(network, x, labels, **options).on_golden()


@dataclass(frozen=True, eq=False, kw_only=True)
class Lesson:
    """One pass of learning, checked and encoded, so that a device can repeat any part of it."""

    network: Network
    """The network before the pass. It has a plastic layer with prototypes for every label."""
    law: Law
    codes: NDArray[np.uint8]
    shifts: NDArray[np.int64]
    """Each sample's learning rate is 2^−shift."""
    gain: int
    """A Hebbian neuron's signal is multiplied by 2^gain."""
    labels: NDArray[np.int64] | None
    signals: NDArray[np.int8] | None

    @classmethod
    def prepare(
        cls,
        network: Network,
        x: Samples,
        labels: ArrayLike | None = None,
        *,
        law: str | None = None,
        rate: float | tuple[float, float] | None = None,
        signals: ArrayLike | None = None,
        prototypes: int | None = None,
        over: str | None = None,
    ) -> Self:
        existing = plastic_layer(network)
        if law is None:
            law = existing.law if existing else Law.COMPETITIVE
        chosen = Law.named(law)
        samples, paired = gather(x, wants_labels=labels is None and signals is None)
        codes = np.concatenate(list(network.chunks(samples)))
        if len(codes) < (2 if chosen.differential else 1):
            least = "two samples in a row" if chosen.differential else "one sample"
            raise DataError(f"the {chosen} law needs at least {least}, and got {len(codes)}.")
        labels = paired if labels is None else labels
        if signals is not None and (chosen.competes or labels is not None):
            raise OptionError("signals are for the Hebbian laws, and take the place of labels.")
        if labels is not None:
            labels = as_classes(np.atleast_1d(as_array(labels, "labels")), len(codes))
            _warn_if_sorted(labels, chosen)
        signals = None if signals is None else _as_signals(signals, len(codes))
        taught = labels is not None or signals is not None

        if existing is None:
            network = _with_new_layer(network, chosen, prototypes, over, signals, taught=taught)
        layer = network.nodes[-1]
        assert isinstance(layer, Plastic)
        _check_layer(layer, chosen, prototypes, over, signals, taught=taught)
        seeded = _with_first_weights(network, layer, chosen, codes, labels)
        gain = 0
        if chosen == Law.HEBBIAN and labels is not None:
            # With n classes, a neuron sees its own class in one sample of n. A signal of about n
            # makes up for that, so its weights tend to the mean of the class and act as a
            # prototype.
            gain = min(seeded.outputs.bit_length() - 1, MOST_GAIN)
        return cls(
            network=network if seeded is layer else with_layer(network, seeded),
            law=chosen,
            codes=codes,
            shifts=_rate_shifts(rate, chosen, layer.updates + np.arange(len(codes)), gain),
            gain=gain,
            labels=labels,
            signals=signals,
        )

    @property
    def layer(self) -> Plastic:
        layer = self.network.nodes[-1]
        assert isinstance(layer, Plastic)
        return layer

    @property
    def taught(self) -> bool:
        """Whether the samples have labels or signals, so that learning is supervised."""
        return self.labels is not None or self.signals is not None

    @cached_property
    def dithers(self) -> NDArray[np.int64]:
        return dithers(self.layer.updates + np.arange(len(self.codes)), self.shifts)

    def teachers(self, part: slice) -> NDArray[np.int8] | None:
        """Return the ``teacher`` of :meth:`Learner.step` for each sample in ``part``."""
        if not self.taught:
            return None
        rows = np.arange(*part.indices(len(self.codes)))
        if self.law == Law.DIFFERENTIAL_HEBBIAN:
            return np.sign(self._signals(rows) - self._signals(np.maximum(rows - 1, 0)))
        return self._signals(rows)

    def _signals(self, rows: Integers) -> NDArray[np.int8]:
        if self.signals is not None:
            return self.signals[rows]
        assert self.labels is not None
        return (self.labels[rows, np.newaxis] == self.layer.classes).astype(np.int8)

    def on_golden(self) -> Network:
        """Run the pass on the golden model, and return the network that results."""
        learner = Learner(self.layer, self.law, self.gain)
        for start in range(0, len(self.codes), _CHUNK_SAMPLES):
            part = slice(start, start + _CHUNK_SAMPLES)
            times, teachers = features(self.network, self.codes[part]), self.teachers(part)
            shifts, dither = self.shifts[part].tolist(), self.dithers[part].tolist()
            for n, sample in enumerate(times):
                teacher = None if teachers is None else teachers[n]
                learner.step(sample, teacher, shifts[n], dither[n])
        return self.outcome(learner.weights)

    def outcome(self, weights: Integers) -> Network:
        """Return the network after the pass, given the weights that the pass ended with."""
        updates = self.layer.updates + len(self.codes)
        layer = replace(self.layer, weights=np.asarray(weights), law=str(self.law), updates=updates)
        return with_layer(self.network, layer)


def _with_new_layer(
    network: Network,
    law: Law,
    prototypes: int | None,
    over: str | None,
    signals: Integers | None,
    *,
    taught: bool,
) -> Network:
    if prototypes is None:
        prototypes = PROTOTYPES if signals is None else signals.shape[1]
        if not (law.competes or taught):  # Unsupervised Hebbian learning pairs neurons with inputs.
            prototypes = min(prototypes, network.spans[source_of(network, over)].size)
    # Bipolar signals use the sign bit, which doubles the resolution of the distances.
    return add_plastic_layer(network, prototypes, over, bipolar=law.competes)


def _check_layer(
    layer: Plastic,
    law: Law,
    prototypes: int | None,
    over: str | None,
    signals: Integers | None,
    *,
    taught: bool,
) -> None:
    if prototypes not in (None, layer.prototypes) or over not in (None, *layer.inputs):
        raise OptionError(
            f"the network already has {layer.prototypes:,} prototypes over {layer.inputs[0]}. "
            "Leave prototypes and over unset, or start from the network without them."
        )
    if signals is not None and signals.shape[1] != layer.prototypes:
        raise DataError(
            f"the layer has {layer.prototypes:,} neurons, and the signals are for "
            f"{signals.shape[1]:,}. Give one column for each."
        )
    if not (law.competes or taught) and layer.prototypes > layer.fan_in:
        raise OptionError(
            f"with no labels, the {law} law pairs each neuron with an input, and there are "
            f"{layer.prototypes:,} for {layer.fan_in:,}. Give labels, or use fewer prototypes."
        )


def _with_first_weights(
    network: Network, layer: Plastic, law: Law, codes: Integers, labels: Integers | None
) -> Plastic:
    """Give a blank layer its first weights, and give every label some prototypes."""
    blank = not layer.updates and not layer.weights.any()
    if labels is None:
        return seed_clusters(network, layer, codes) if blank and law.competes else layer
    named = layer if blank or layer.named else vote(network, layer, codes, labels)
    seeded = seed_classes(network, named, codes, labels, afresh=blank)
    if blank and not law.competes:  # A Hebbian law sums correlations from zero.
        return replace(seeded, weights=layer.weights)
    return seeded


def _warn_if_sorted(labels: Integers, law: Law) -> None:
    """Warn of samples sorted by class, as in a folder of images. The last classes would
    dominate."""
    runs, classes = 1 + np.count_nonzero(np.diff(labels)), len(np.unique(labels))
    if runs == classes > 1 and len(labels) > _SORTED_RUN_LENGTH * runs and not law.differential:
        logger.warning(
            "the samples are sorted by class, which favours the last. Shuffle them (--shuffle)."
        )


def _as_signals(signals: ArrayLike, samples: int) -> NDArray[np.int8]:
    values = np.atleast_2d(as_array(signals, "signals"))
    if values.ndim != 2 or len(values) != samples or not np.isin(values, (-1, 0, 1)).all():
        raise DataError(
            f"the signals must be −1, 0 or 1, in a row for each of {samples:,} samples."
        )
    return values.astype(np.int8)


def _rate_shifts(
    rate: float | tuple[float, float] | None, law: Law, updates: Integers, gain: int
) -> NDArray[np.int64]:
    """Return each sample's learning rate as a right shift.

    ``updates`` counts the samples that the layer has seen before each one. No shift is less than
    ``gain``, because the update would overshoot.
    """
    if rate is None and not law.competes:
        return np.log2(updates + 1).astype(np.int64).clip(gain, MOST_SHIFT)
    if rate is None:
        rate = _STEADY_RATE if updates[0] and len(updates) < _LONG_PASS_SAMPLES else _FALLING_RATES
    legal = {2.0**-shift: shift for shift in range(gain, MOST_SHIFT + 1)}
    ends: list[float] = np.ravel(rate if np.ndim(rate) else [rate, rate]).tolist()
    if len(ends) != 2 or not legal.keys() >= set(ends):
        raise OptionError(
            f"a rate must be a power of two from 1/{2**gain} to 1/{2**MOST_SHIFT}, not {rate}."
        )
    first, last = (legal[end] for end in ends)
    stages = np.arange(len(updates)) * (abs(last - first) + 1) // len(updates)
    return first + np.sign(last - first) * stages
