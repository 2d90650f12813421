"""From one step's float graph to the integers of a multi-step network."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from spikefold.network import Network
from spikefold.network.conv import Conv
from spikefold.network.encoding import Floats
from spikefold.network.errors import ModelError
from spikefold.network.membrane import (
    DECAY_BITS,
    FRACTION_BITS,
    MEMBRANE_BITS,
    LeakyReadout,
    LifConv,
    LifDense,
    Resetting,
)
from spikefold.network.node import Node
from spikefold.network.ttfs import slope_bits
from spikefold.quantize.first_phase import FirstPhase, Source
from spikefold.quantize.graph.float_graph import FloatGraph, Layer, Reals, chunks
from spikefold.quantize.graph.neurons import Membranes
from spikefold.quantize.ttfs import TtfsQuantizer
from spikefold.quantize.widths import UNIFORM, LayerWidths, Widths

_HEADROOM = 4
"""Of a leaky readout's membrane, over the highest seen in calibration."""


class _Settled(Source):
    """A layer that is final as soon as it is made. Each code stands for that many ``unit``s."""

    def __init__(self, node: Node, window: int, unit: float, sources: list[Source]) -> None:
        self.node, self.name, self.window = node, node.name, window
        steps = getattr(node, "steps", 1)
        samples = len(sources[0].codes) // steps
        rows = np.arange(samples * steps).reshape(samples, steps)
        size = steps * max(source.codes.shape[1] for source in sources)
        parts = (rows[part].ravel() for part in chunks(samples, size))
        self.codes = np.concatenate([node.evaluate(*(s.codes[r] for s in sources)) for r in parts])
        self.low, self.step = (np.full(self.codes.shape[1], value) for value in (0.0, unit))
        # Later layers aim at what float weights make of these very spikes. Aimed at the float
        # model's, they would shrink to make up for spikes that are only a step early or late.
        self.exact = np.multiply(self.codes, unit, dtype=np.float64)


class _SteppedQuantizer(TtfsQuantizer):
    def _hidden(self, op: Layer, sources: list[Source], bits: int) -> Source:
        if op.membranes:
            return _Settled(_neurons(op, sources, bits), 1, 1.0, sources)
        if op.neuron and not op.dense:
            exact, most_ticks = _exact(op, sources, bits), self._layers.chosen_window(op.name)
            if exact and (most_ticks is None or exact.window <= most_ticks):
                return exact
        return super()._hidden(op, sources, bits)

    def _last(self, op: Layer, sources: list[Source], bits: int) -> tuple[Node, Reals]:
        if not (membranes := op.membranes):
            return super()._last(op, sources, bits)
        if membranes.dynamics.fires:
            return _neurons(op, sources, bits), np.array([self._graph.scale])
        phase = FirstPhase(_as_dense(op), sources, bits)
        highest = np.abs(membranes.respond(phase.targets)).max()
        finest = _HEADROOM * highest / (1 << (MEMBRANE_BITS - 1 - FRACTION_BITS))
        unit = phase.connect_outputs(finest, shared=not self._own_scales)
        fields = phase.fields(phase.biases, dense=True) | _leak(membranes, phase)
        return LeakyReadout(**fields), self._graph.scale * unit / (1 << FRACTION_BITS)


def quantize_stepped(
    graph: FloatGraph,
    x: Floats,
    widths: Widths,
    layers: LayerWidths = UNIFORM,
    *,
    own_scales: bool = False,
) -> Network:
    quantizer = _SteppedQuantizer(graph, widths, layers, own_scales)
    nodes, encoding, output = quantizer.parts(graph.frames(x))
    if graph.sequence:
        low, step = (
            np.tile(v, graph.steps) if len(v) > 1 else v for v in (encoding.low, encoding.step)
        )
        encoding = replace(encoding, shape=(graph.steps, *encoding.shape), low=low, step=step)
    return Network(
        encoding=encoding, nodes=nodes, output=output, steps=graph.steps, sequence=graph.sequence
    )


def _neurons(op: Layer, sources: list[Source], bits: int) -> LifDense | LifConv:
    """Each channel's unit of potential is a whole fraction of its threshold."""
    membranes = op.membranes
    assert membranes
    phase = FirstPhase(replace(op, pool=None), sources, bits)  # The pool follows the neurons.
    wanted, low = membranes.dynamics.threshold, np.zeros(len(op.biases))
    assert wanted is not None
    highest = (1 << slope_bits(phase.bits)) - 1
    units = np.maximum(phase.fit.units(shared=False), phase.least_units(low))
    thresholds = np.clip(np.rint(wanted / units), 1, highest)
    phase.connect(phase.fit.round(wanted / thresholds), low)
    dense = op.dense
    fields = phase.fields(phase.biases, dense) | _leak(membranes, phase)
    node = (LifDense if dense else LifConv)(
        **(fields if dense else fields | {"pool": op.pool}),
        thresholds=thresholds.astype(np.int32),
        reset=membranes.dynamics.reset,
        strict=membranes.dynamics.strict,
    )
    biases = _best_biases(node, phase, membranes)
    return replace(node, biases=phase.fields(biases, dense)["biases"])


def _best_biases(node: Resetting, phase: FirstPhase, membranes: Membranes) -> Reals:
    """Each rounded the way that moves fewer spikes. A neuron with no input integrates its bias
    alone, so the nearer integer can make a whole background fire."""
    part = next(chunks(len(phase.targets), phase.targets.shape[1] * node.steps))
    rows = slice(part.stop * node.steps)
    fired = membranes.respond(phase.targets[rows])
    wanted, potentials = (
        phase.maps(each).transpose(1, 2, 0) for each in (fired, phase.potentials[rows])
    )
    nearer = np.rint(phase.biases)
    farther = nearer + np.sign(phase.biases - nearer)
    near, far = (
        (node.respond(potentials + biases[:, None, None]) != wanted).sum(axis=(1, 2))
        for biases in (nearer, farther)
    )
    return np.where(far < near, farther, nearer)


def _leak(membranes: Membranes, phase: FirstPhase) -> dict[str, Any]:
    decays = membranes.dynamics.decay
    decays = decays.repeat(len(phase.op.biases) // len(decays))
    return {"steps": membranes.steps, "decays": np.rint(decays * (1 << DECAY_BITS)).astype(int)}


def _as_dense(op: Layer) -> Layer:
    """The core's leaky readout is fully connected."""
    if len(set(op.inputs)) > 1:
        raise ModelError(
            f"layer {op.name!r} gives its membrane and sums several layers, and the core's leaky "
            "readout reads only one. Put a layer of neurons between them."
        )
    return op.as_dense()


def _exact(op: Layer, sources: list[Source], bits: int) -> _Settled | None:
    """A rectified layer, unrounded, if it only counts spikes: an ADD, an AND or a pool."""
    if not all(isinstance(source, _Settled) for source in sources):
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
    node = Conv(
        name=op.name,
        inputs=tuple(source.name for source in sources),
        weight_bits=bits,
        branches=tuple(
            k.rounded(np.rint(w).astype(np.int8), 0)
            for k, w in zip(op.kernels, weights, strict=True)
        ),
        biases=np.rint(biases).astype(np.int32),
        slopes=np.ones(len(biases), np.int32),
        window=window,
        size=op.unpooled_shape[1:],
        pool=op.pool,
    )
    return _Settled(node, window, float(unit), sources)
