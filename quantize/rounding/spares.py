"""Puts a classifier's dead neurons to work, as copies of the neurons that are hardest to round.

Training leaves some neurons of a dense layer that never fire. Meanwhile a few neurons have both a
wide range and large outgoing weights. Those add the most noise, and they set the next layer's unit,
which leaves the other weights only a few levels. Two copies of such a neuron share its weights, and
their rounding errors partly cancel.
"""

from dataclasses import replace

import numpy as np

from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals, chunks
from spikefold.quantize.graph.kernels import Indices, Kernel
from spikefold.quantize.graph.neurons import Relu

_FEWEST_SAMPLES = 256
"""With fewer samples, a neuron that never fires on them may well fire on others."""


def with_spares_used(graph: FloatGraph, x: Floats) -> FloatGraph:
    """Return a graph of the same shape that gives the same outputs on the samples ``x``."""
    names = [op.name for op in graph.layers[:-1] if _can_copy(graph, op)]
    # Halving a weight would take it off the grid that it was trained for.
    if len(x) < _FEWEST_SAMPLES or graph.has_membranes or graph.largest_weight or not names:
        return graph
    layers = {op.name: op for op in graph.layers}
    peaks = {name: np.zeros(1) for name in names}
    for part in chunks(len(x), graph.widest):
        values = graph.evaluate(x[part])
        for name in names:
            peaks[name] = np.maximum(peaks[name], values[name].max(axis=0))
    for name in names:
        op, readers = layers[name], [each for each in layers.values() if name in each.inputs]
        gains = np.linalg.norm(np.vstack([reader.matrix for reader in readers]), axis=0)
        originals = _originals(peaks[name], gains)
        kernels = (Kernel.dense(op.matrix[originals]),)
        layers[name] = replace(op, kernels=kernels, biases=op.biases[originals])
        copies = np.bincount(originals)[originals]
        for reader in readers:
            kernels = (Kernel.dense(reader.matrix[:, originals] / copies),)
            layers[reader.name] = replace(reader, kernels=kernels)
    return replace(graph, layers=tuple(layers.values()))


def _can_copy(graph: FloatGraph, op: FloatLayer) -> bool:
    readers = [each for each in graph.layers if op.name in each.inputs]
    plain_relu = type(op.neuron) is Relu and op.ceilings is None
    return plain_relu and all(each.dense for each in (op, *readers))


def _originals(peaks: Reals, gains: Reals) -> Indices:
    """Return the neuron that each one should be: itself, or for a dead one the neuron to copy."""
    originals, reaches, copies = np.arange(len(peaks)), peaks * gains, np.ones(len(peaks))
    if reaches.any():
        for dead in np.flatnonzero(peaks == 0):
            originals[dead] = np.argmax(reaches / copies)
            copies[originals[dead]] += 1
    return originals
