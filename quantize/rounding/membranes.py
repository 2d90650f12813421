"""Rounds the layers of a multi-step network: neurons with membranes, and sums of their spikes."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spikefold.network.errors import ModelError
from spikefold.network.layer import Layer
from spikefold.network.neurons import LeakyIntegrator, Lif, Ramp
from spikefold.network.widths import DECAY_BITS, FRACTION_BITS, MEMBRANE_BITS, slope_bits
from spikefold.quantize.graph.float_graph import FloatLayer, Reals, chunks
from spikefold.quantize.graph.neurons import Membranes
from spikefold.quantize.rounding.charges import ChargeFit, CodedValues

_HEADROOM = 4
"""A leaky readout's membrane can hold this many times the highest value seen in calibration."""


class SpikeCounts(CodedValues):
    """A layer that gives binary spikes, or exact sums of spikes. One code is worth ``unit``."""

    def __init__(self, node: Layer, unit: float, sources: list[CodedValues]) -> None:
        self.node, self.name, self.window = node, node.name, node.window
        steps = node.time_steps or 1
        samples = len(sources[0].codes) // steps
        rows = np.arange(samples * steps).reshape(samples, steps)
        size = steps * max(source.codes.shape[1] for source in sources)
        parts = (rows[part].ravel() for part in chunks(samples, size))
        self.codes = np.concatenate([node.evaluate(*(s.codes[r] for s in sources)) for r in parts])
        self.low, self.step = (np.full(self.codes.shape[1], value) for value in (0.0, unit))
        # Fit later layers to these integer spikes, and not to the float model's. A fit to the float
        # model's spikes would shrink the weights to make up for spikes that are only one step early
        # or late.
        self.exact = np.multiply(self.codes, unit, dtype=np.float64)


def lif_layer(op: FloatLayer, membranes: Membranes, sources: list[CodedValues], bits: int) -> Layer:
    """Round a layer of IF or LIF neurons, in units that make each threshold a whole number."""
    charge = ChargeFit(replace(op, pool=None), sources, bits)  # The pool follows the neurons.
    real_thresholds, low = membranes.dynamics.threshold, np.zeros(len(op.biases))
    assert real_thresholds is not None
    units = np.maximum(charge.weight_fit.units(shared=False), charge.smallest_units(low))
    thresholds = np.clip(np.rint(real_thresholds / units), 1, (1 << slope_bits(bits)) - 1)
    charge.fix_weights(charge.weight_fit.round(real_thresholds / thresholds), low)
    neuron = Lif(
        steps=membranes.steps,
        decays=_decays(membranes, len(low)),
        thresholds=thresholds.astype(np.int32),
        reset=membranes.dynamics.reset,
        strict=membranes.dynamics.strict,
    )
    return replace(charge.layer(_best_biases(neuron, charge, membranes), neuron), pool=op.pool)


def leaky_readout(
    op: FloatLayer, membranes: Membranes, sources: list[CodedValues], bits: int, *, shared: bool
) -> tuple[Layer, Reals]:
    """Round a last layer that outputs its membranes, and return it with each membrane's unit.

    The core's leaky readout is dense, so a convolution is written out as a matrix.
    """
    if len(set(op.inputs)) > 1:
        raise ModelError(
            f"layer {op.name!r} gives its membrane and sums several layers, and the core's leaky "
            "readout reads only one. Put a layer of neurons between them."
        )
    charge = ChargeFit(op.as_dense(), sources, bits)
    highest = np.abs(membranes.respond(charge.targets)).max()
    finest = _HEADROOM * highest / (1 << (MEMBRANE_BITS - 1 - FRACTION_BITS))
    units = charge.fix_output_weights(finest, shared=shared)
    neuron = LeakyIntegrator(steps=membranes.steps, decays=_decays(membranes, len(units)))
    return charge.layer(charge.biases, neuron), units / (1 << FRACTION_BITS)


def _best_biases(neuron: Lif, charge: ChargeFit, membranes: Membranes) -> Reals:
    """Round each bias up or down, whichever changes fewer of the float model's spikes.

    A neuron with no input integrates only its bias, so rounding to the nearest integer can make an
    image's whole background fire.
    """
    part = next(chunks(len(charge.targets), charge.targets.shape[1] * neuron.steps))
    rows = slice(part.stop * neuron.steps)
    fired = membranes.respond(charge.targets[rows])
    float_spikes, potentials = (
        charge.maps(each).transpose(1, 2, 0) for each in (fired, charge.potentials[rows])
    )
    nearer = np.rint(charge.biases)
    farther = nearer + np.sign(charge.biases - nearer)
    near, far = (
        (neuron.respond(potentials + biases[:, None, None]) != float_spikes).sum(axis=(1, 2))
        for biases in (nearer, farther)
    )
    return np.where(far < near, farther, nearer)


def _decays(membranes: Membranes, channels: int) -> NDArray[np.int32]:
    decays = membranes.dynamics.decay
    return np.rint(decays.repeat(channels // len(decays)) * (1 << DECAY_BITS)).astype(np.int32)


def exact_layer(op: FloatLayer, sources: list[CodedValues], bits: int) -> SpikeCounts | None:
    """Convert a ReLU layer without rounding if it only counts spikes, as an ADD, AND or pool does.

    Return None for any other layer.
    """
    if not all(isinstance(source, SpikeCounts) for source in sources):
        return None
    pairs = list(zip(op.kernels, sources, strict=True))
    reals: list[Reals] = [kernel.weights * source.step[0] for kernel, source in pairs]
    unit = min(np.abs(values[values != 0]).min(initial=math.inf) for values in reals)
    counts = [values / unit for values in (*reals, op.biases)]
    *weights, biases = counts
    if not all(np.allclose(values, np.rint(values), rtol=0, atol=1e-9) for values in counts):
        return None
    highest = biases.max(axis=(1, 2)) + sum(
        np.maximum(w, 0).sum(axis=(1, 2, 3)) * (k.taps if k.tied else 1) * source.window
        for w, (k, source) in zip(weights, pairs, strict=True)
    )
    window = round(highest.max())
    if not 1 <= window <= 255 or max(np.abs(w).max() for w in weights) > (1 << (bits - 1)) - 0.5:
        return None
    node = Layer(
        name=op.name,
        inputs=tuple(source.name for source in sources),
        weight_bits=bits,
        branches=tuple(
            k.rounded(np.rint(w).astype(np.int8), 0)
            for k, w in zip(op.kernels, weights, strict=True)
        ),
        biases=np.rint(biases).astype(np.int32),
        neuron=Ramp(slopes=np.ones(len(biases), np.int32), window=window),
        size=op.unpooled_shape[1:],
        pool=op.pool,
    )
    return SpikeCounts(node, float(unit), sources)
