"""Leaves out the channels that cannot change a model's outputs.

Weight decay and structured pruning leave channels whose weights are all zero, or that no later
weight reads. They would still take lanes, cycles and memory. Which channels these are follows from
the weights alone, so the smaller graph is the same function, also on data that calibration lacks.
"""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer
from spikefold.quantize.graph.kernels import Kernel, Reals
from spikefold.quantize.graph.neurons import Relu
from spikefold.quantize.graph.simplify import narrow_biases

logger = logging.getLogger(__name__)

Flags = NDArray[np.bool_]

_NEGLIGIBLE = 1e-6
"""A weight counts as zero if it is less than this share of its kernel's largest."""
_LEAST_SAVING = 0.1
"""Nothing is left out to save less than this share of the weights. A retrained model then has
the same shapes as before, and so runs on the same design."""
_MULTIPLE = 8
"""Each layer keeps a multiple of this many channels, since that fills whole words of any core."""
_CHECKED_SAMPLES, _TOLERANCE = 8, 1e-4


def without_dead_channels(graph: FloatGraph, x: Floats) -> FloatGraph:
    """Return a graph that gives the same outputs with fewer channels, or else the graph itself."""
    if graph.has_membranes:
        return graph
    kept = _kept_channels(graph)
    if all(flags.all() for flags in kept.values()):
        return graph
    x = x[:_CHECKED_SAMPLES]
    values = graph.evaluate(x[:1])
    pruned = replace(graph, layers=tuple(_pruned(layer, kept, values) for layer in graph.layers))
    before, after = _weight_count(graph), _weight_count(pruned)
    if after > (1 - _LEAST_SAVING) * before:
        return graph
    # A tiny weight matters after all if a later layer has a huge one.
    expected, got = (each.evaluate(x)[graph.layers[-1].name] for each in (graph, pruned))
    if (np.abs(got - expected) > _TOLERANCE * np.abs(expected).max(axis=0)).any():
        return graph
    logger.info("Leaving out dead channels: %s of %s weights stay", f"{after:,}", f"{before:,}")
    return pruned


def _weight_count(graph: FloatGraph) -> int:
    return sum(kernel.weights.size for layer in graph.layers for kernel in layer.kernels)


def _kept_channels(graph: FloatGraph) -> dict[str, Flags]:
    """Say which of each layer's channels stay. A depthwise kernel's two ends keep the same ones."""
    needed = _needed_channels(graph)
    partners = {name: {name} for name in (INPUT, *needed)}
    fixed = {INPUT, graph.layers[-1].name}
    for layer in graph.layers:
        if not isinstance(layer.neuron, Relu | None):
            fixed.add(layer.name)
        for source, kernel in zip(layer.inputs, layer.kernels, strict=True):
            if kernel.groups > 1 and kernel.depthwise and _reads_channels(kernel, needed, source):
                joined = partners[source] | partners[layer.name]
                partners |= dict.fromkeys(joined, joined)
            elif kernel.groups > 1:
                fixed |= {source, layer.name}
            elif not (kernel.flat or _reads_channels(kernel, needed, source)):
                fixed.add(source)
    kept = {}
    for name, flags in needed.items():
        kept[name] = np.ones_like(flags)
        if not partners[name] & fixed:
            dead = np.flatnonzero(~np.any([needed[each] for each in partners[name]], axis=0))
            live = len(flags) - len(dead)
            kept[name][dead[-live % _MULTIPLE if live else _MULTIPLE :]] = False
    return kept


def _reads_channels(kernel: Kernel, flags: dict[str, Flags], source: str) -> bool:
    """Whether the kernel's input channels are the source layer's own."""
    return source != INPUT and kernel.view[0] == len(flags[source]) and not kernel.channels_last


def _needed_channels(graph: FloatGraph) -> dict[str, Flags]:
    """Find the channels that depend on the input, and on which an output depends."""
    varies: dict[str, Flags] = {}
    for layer in graph.layers:
        varies[layer.name] = np.zeros(len(layer.biases), bool)
        for source, kernel in zip(layer.inputs, layer.kernels, strict=True):
            links = _links(kernel)
            if source != INPUT:
                links &= _as_read(varies[source], kernel).reshape(kernel.groups, 1, -1)
            varies[layer.name] |= links.any(axis=2).ravel()

    needed = {name: np.zeros_like(flags) for name, flags in varies.items()}
    needed[graph.layers[-1].name][:] = True
    for layer in reversed(graph.layers):
        for source, kernel in zip(layer.inputs, layer.kernels, strict=True):
            if source != INPUT:
                links = _links(kernel) & needed[layer.name].reshape(kernel.groups, -1, 1)
                read = _regrouped(links.any(axis=1).ravel(), len(varies[source]), kernel)
                needed[source] |= read & varies[source]
    return needed


def _links(kernel: Kernel) -> Flags:
    """Whether each channel reads each input channel of its group: ``[groups, outputs, inputs]``."""
    sizes = np.abs(kernel.weights).max(axis=(2, 3))
    return (sizes > _NEGLIGIBLE * sizes.max()).reshape(kernel.groups, -1, sizes.shape[1])


def _as_read(flags: Flags, kernel: Kernel) -> Flags:
    """Turn a flag for each of a layer's channels into one for each of a kernel's input channels."""
    return _regrouped(flags, kernel.view[0], kernel)


def _regrouped(flags: Flags, channels: int, kernel: Kernel) -> Flags:
    """Split the same values into this many channels, and flag each that holds a flagged value."""
    if kernel.channels_last:
        return np.full(channels, flags.any())
    values = flags.repeat(np.lcm(len(flags), channels) // len(flags))
    return np.asarray(values.reshape(channels, -1).any(axis=1))


def _pruned(layer: FloatLayer, kept: dict[str, Flags], values: dict[str, Reals]) -> FloatLayer:
    """Take channels out of a layer and its inputs. What constant inputs gave joins the biases."""
    own, kernels, biases = kept[layer.name], [], layer.biases
    for source, kernel in zip(layer.inputs, layer.kernels, strict=True):
        weights = kernel.weights[own]
        if source != INPUT and not kept[source].all():
            left_out = values[source].reshape(len(kept[source]), -1) * ~kept[source][:, None]
            biases = biases + kernel.apply(left_out.reshape(1, -1)).reshape(kernel.shape)
            read = _as_read(kept[source], kernel)
            view = (int(read.sum()), *kernel.view[1:])
            if kernel.groups > 1:
                kernel = replace(kernel, view=view, groups=view[0], weights=weights)
            else:
                kernel = replace(kernel, view=view, weights=weights[:, read])
        else:
            kernel = replace(kernel, weights=weights)
        kernels.append(kernel)
    neuron = layer.neuron
    if isinstance(neuron, Relu) and neuron.ceilings is not None and not own.all():
        neuron = replace(neuron, ceilings=neuron.ceilings[own])
    return replace(layer, kernels=tuple(kernels), biases=narrow_biases(biases[own]), neuron=neuron)
