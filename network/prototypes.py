"""Adds a plastic layer to a network, and gives its prototypes their classes and first weights."""

import logging
from dataclasses import replace
from itertools import count
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.batches import Samples, as_array
from spikefold.network.errors import DataError, ModelError, OptionError
from spikefold.network.graph import Network
from spikefold.network.labels import class_labels
from spikefold.network.node import INPUT, Integers
from spikefold.network.plastic import GUARD_BITS, MOST_PROTOTYPES, Plastic, weight_limit

logger = logging.getLogger(__name__)

PROTOTYPES = 100

_SEED_SAMPLES = 100  # A class's mean is taken over this many of its samples.
_SEED_SPREAD = 0.25  # A new prototype starts this far from its class's mean, towards one sample.
_CHUNK_SAMPLES = 256


def plastic_layer(network: Network) -> Plastic | None:
    """Return the network's plastic layer, or None if it has none."""
    last = network.nodes[-1]
    return last if isinstance(last, Plastic) else None


def with_layer(network: Network, layer: Plastic) -> Network:
    """Return the network with its plastic layer replaced by ``layer``."""
    return replace(network, nodes=(*network.nodes[:-1], layer))


def source_of(network: Network, over: str | None) -> str:
    """Return the name of the layer that a new plastic layer reads.

    ``over`` may name a spiking layer or ``"input"``. The default is the last spiking layer.
    """
    if network.core not in (Plastic.follows, Plastic.core) or network.steps > 1:
        raise ModelError(
            "a plastic layer can follow only a TTFS network of one time step. "
            "Convert a ReLU model for the ttfs core."
        )
    sources = [INPUT, *(node.name for node in network.nodes if node.spiking)]
    source = sources[-1] if over is None else over
    if source not in sources:
        raise OptionError(f"a plastic layer can go over {' or '.join(sources)}, not {source!r}.")
    return source


def add_plastic_layer(
    network: Network,
    prototypes: int = PROTOTYPES,
    over: str | None = None,
    *,
    bipolar: bool = False,
) -> Network:
    """Replace the layers after ``over`` with a plastic layer.

    Its weights are zero, and each prototype is a class of its own.
    """
    source = source_of(network, over)
    if not isinstance(prototypes, Integral) or prototypes not in range(1, MOST_PROTOTYPES + 1):
        raise OptionError(f"there can be 1 to {MOST_PROTOTYPES:,} prototypes, not {prototypes!r}.")
    kept = () if source == INPUT else network.until(source).nodes
    names, span = {INPUT, *(node.name for node in kept)}, network.spans[source]
    candidates = (f"plastic{number or ''}" for number in count())
    layer = Plastic(
        name=next(name for name in candidates if name not in names),
        inputs=(source,),
        weights=np.zeros((prototypes, span.size), np.int16),
        classes=np.arange(prototypes, dtype=np.int32),
        window=span.high,
        bipolar=bipolar,
    )
    activity = {name: shares for name, shares in network.activity.items() if name in names}
    return Network(encoding=network.encoding, nodes=(*kept, layer), activity=activity)


def features(network: Network, codes: Integers) -> Integers:
    """Return the spike times that reach the plastic layer for these input codes."""
    (source,) = network.nodes[-1].inputs
    if source == INPUT:
        return codes
    body = network.until(source)
    chunks = np.split(codes, range(_CHUNK_SAMPLES, len(codes), _CHUNK_SAMPLES))
    return np.concatenate([body.evaluate(chunk)[source] for chunk in chunks])


def as_classes(labels: ArrayLike, samples: int) -> NDArray[np.int64]:
    """Convert labels, given as class numbers or one-hot rows, to one class for each sample."""
    shape = as_array(labels, "labels").shape
    if shape[:1] != (samples,):
        raise DataError(f"there are {samples:,} samples, and the labels are shaped {shape}.")
    columns = int(np.prod(shape[1:]))
    classes = class_labels(labels, columns if columns > 1 else MOST_PROTOTYPES)
    if classes is None:
        raise DataError(
            f"the labels must be classes from 0 to {MOST_PROTOTYPES - 1:,}, or one-hot rows. "
            "Number the classes, or learn without labels."
        )
    return classes


def vacant(layer: Plastic) -> NDArray[np.bool_]:
    """Mark the prototypes that are placeholders for classes with no samples yet."""
    return (layer.weights == _placeholder_weight(layer)).all(axis=1)


def _placeholder_weight(layer: Plastic) -> int:
    """Return the weight of a placeholder, which is as far from every sample as a weight can be."""
    limit = weight_limit(layer.window)
    return limit - 1 if layer.bipolar else -limit


def seed_clusters(network: Network, layer: Plastic, codes: Integers) -> Plastic:
    """Start the prototypes as copies of evenly spaced samples."""
    chosen = np.arange(layer.prototypes) * len(codes) // layer.prototypes
    return replace(layer, weights=layer.signals(features(network, codes[chosen])) << GUARD_BITS)


def seed_classes(
    network: Network, layer: Plastic, codes: Integers, labels: Integers, *, afresh: bool
) -> Plastic:
    """Give each new class an equal share of the prototypes, placed near the class's mean.

    The layer keeps its size, so the classes with the most prototypes give some up. With ``afresh``,
    all of the layer's prototypes are discarded first.
    """
    live = np.zeros(layer.prototypes, bool) if afresh else ~vacant(layer)
    groups = {int(c): layer.weights[live & (layer.classes == c)] for c in set(layer.classes[live])}
    new = sorted(set(np.unique(labels).tolist()) - groups.keys())
    if not new:
        return layer
    outputs = _checked_outputs(layer, max(new[-1] + 1, 0 if afresh else layer.outputs))
    if not afresh:
        logger.info("Making room for class %s", ", ".join(map(str, new)))
    room = layer.prototypes - (outputs - len(groups) - len(new))
    needed = room // (len(groups) + len(new)) * len(new)
    while (free := room - sum(map(len, groups.values()))) < needed:
        _drop_one_prototype(groups)
    for label, share in zip(new, np.array_split(range(free), len(new)), strict=True):
        first = np.flatnonzero(labels == label)[: max(_SEED_SAMPLES, len(share))]
        signals = layer.signals(features(network, codes[first]))
        mean = signals.mean(axis=0)
        seeds = mean + _SEED_SPREAD * (signals[np.arange(len(share)) % len(signals)] - mean)
        # Add half a unit, so that a small update does not at once change a weight's integer part.
        groups[label] = np.rint((seeds + 0.5) * (1 << GUARD_BITS)).astype(np.int16)
    return _regrouped(layer, groups, outputs)


def name_prototypes(network: Network, x: Samples, labels: ArrayLike) -> Network:
    """Give each prototype the class of the samples that it most often wins by being nearest.

    A prototype that never wins takes the class of the sample that is nearest to it.
    """
    if (layer := plastic_layer(network)) is None:
        raise OptionError("the network has no plastic layer. `learn` adds one.")
    codes = np.concatenate(list(network.chunks(x)))
    return with_layer(network, vote(network, layer, codes, as_classes(labels, len(codes))))


def vote(network: Network, layer: Plastic, codes: Integers, classes: Integers) -> Plastic:
    """Do the work of :func:`name_prototypes` on encoded samples, and return the layer."""
    outputs = _checked_outputs(layer, int(classes.max()) + 1)
    votes = np.zeros((layer.prototypes, outputs), np.int64)
    nearest = np.full(votes.shape[::-1], np.iinfo(np.int32).min, np.int32)
    for start in range(0, len(codes), _CHUNK_SAMPLES):
        part = slice(start, start + _CHUNK_SAMPLES)
        scores = layer.scores(features(network, codes[part]))
        np.add.at(votes, (scores.argmax(axis=1), classes[part]), 1)
        np.maximum.at(nearest, classes[part], scores)
    named = np.where(votes.any(axis=1), votes.argmax(axis=1), nearest.argmax(axis=0))
    groups = {int(c): layer.weights[named == c] for c in set(named)}
    # Free a placeholder for each class that won no prototype.
    for _ in range(outputs - len(groups)):
        _drop_one_prototype(groups)
    return _regrouped(layer, groups, outputs)


def _checked_outputs(layer: Plastic, outputs: int) -> int:
    if outputs > layer.prototypes:
        raise DataError(
            f"the labels go up to {outputs - 1:,}, and there are {layer.prototypes:,} prototypes. "
            "Number the classes from 0, or make the layer with more prototypes."
        )
    return outputs


def _drop_one_prototype(groups: dict[int, NDArray[np.int16]]) -> None:
    """Remove one prototype from the largest class: the one nearest to that class's mean."""
    fullest = max(sorted(groups), key=lambda label: len(groups[label]))
    weights = groups[fullest]
    central = np.abs(weights - weights.mean(axis=0)).sum(axis=1).argmin()
    groups[fullest] = np.delete(weights, central, axis=0)


def _regrouped(layer: Plastic, groups: dict[int, NDArray[np.int16]], outputs: int) -> Plastic:
    """Rebuild the layer from each class's prototypes. A class with none gets a placeholder."""
    placeholder = np.full((1, layer.fan_in), _placeholder_weight(layer), np.int16)
    rows = [groups.get(label, placeholder) for label in range(outputs)]
    classes = np.repeat(np.arange(outputs, dtype=np.int32), list(map(len, rows)))
    return replace(layer, weights=np.concatenate(rows), classes=classes, named=True)
