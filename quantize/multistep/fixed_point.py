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
from spikefold.quantize.float_graph import Convolution, Linear, Reals, chunks
from spikefold.quantize.limits import check_weight_count
from spikefold.quantize.membranes import Membranes, SteppedGraph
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
    _graph: SteppedGraph

    def _has_window(self, op: Linear | Convolution) -> bool:
        return not isinstance(self._result(op), Membranes)

    def _hidden(self, op: Linear | Convolution, sources: list[Source], bits: int) -> Source:
        if isinstance(result := self._result(op), Membranes):
            return _Settled(_neurons(FirstPhase(op, sources, bits), result), 1, 1.0, sources)
        if isinstance(op, Convolution) and result is not op:
            exact, most_ticks = _exact(op, sources, bits), self._layers.chosen_window(op.name)
            if exact and (most_ticks is None or exact.window <= most_ticks):
                return exact
        return super()._hidden(op, sources, bits)

    def _last(
        self, op: Linear | Convolution, sources: list[Source], bits: int
    ) -> tuple[Node, Reals]:
        if not isinstance(result := self._result(op), Membranes):
            return super()._last(op, sources, bits)
        if result.thresholds is not None:
            return _neurons(FirstPhase(op, sources, bits), result), np.array([self._graph.scale])
        phase = FirstPhase(_as_linear(op), sources, bits)
        highest = np.abs(result.evaluate(phase.targets)).max()
        finest = _HEADROOM * highest / (1 << (MEMBRANE_BITS - 1 - FRACTION_BITS))
        unit = phase.connect_outputs(finest, shared=not self._own_scales)
        fields = phase.fields(phase.biases, dense=True) | _leak(result, phase)
        return LeakyReadout(**fields), self._graph.scale * unit / (1 << FRACTION_BITS)


def quantize_stepped(
    graph: SteppedGraph,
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


def _neurons(phase: FirstPhase, membranes: Membranes) -> LifDense | LifConv:
    """Each channel's unit of potential is a whole fraction of its threshold."""
    wanted, low = membranes.thresholds, np.zeros(len(membranes.decays))
    assert wanted is not None
    highest = (1 << slope_bits(phase.bits)) - 1
    units = np.maximum(phase.fit.units(shared=False), phase.least_units(low))
    thresholds = np.clip(np.rint(wanted / units), 1, highest)
    phase.connect(phase.fit.round(wanted / thresholds), low)
    dense = phase.dense and not membranes.pool
    fields = phase.fields(phase.biases, dense) | _leak(membranes, phase)
    node = (LifDense if dense else LifConv)(
        **(fields if dense else fields | {"pool": membranes.pool}),
        thresholds=thresholds.astype(np.int32),
        reset=membranes.reset,
        strict=membranes.strict,
    )
    biases = _best_biases(node, phase, membranes)
    return replace(node, biases=phase.fields(biases, dense)["biases"])


def _best_biases(node: Resetting, phase: FirstPhase, membranes: Membranes) -> Reals:
    """Each rounded the way that moves fewer spikes. A neuron with no input integrates its bias
    alone, so the nearer integer can make a whole background fire."""
    part = next(chunks(len(phase.targets), phase.targets.shape[1] * node.steps))
    rows = slice(part.stop * node.steps)
    fired = replace(membranes, pool=None).evaluate(phase.targets[rows])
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
    decays = membranes.decays.repeat(len(phase.op.biases) // len(membranes.decays))
    return {"steps": membranes.steps, "decays": np.rint(decays * (1 << DECAY_BITS)).astype(int)}


def _as_linear(op: Linear | Convolution) -> Linear:
    """The core's leaky readout is fully connected."""
    if isinstance(op, Linear):
        return op
    if len(set(op.inputs)) > 1:
        raise ModelError(
            f"layer {op.name!r} gives its membrane and sums several layers, and the core's leaky "
            "readout reads only one. Put a layer of neurons between them."
        )
    check_weight_count(op.name, math.prod(op.shape), math.prod(op.kernels[0].view))
    weights = np.sum([kernel.matrix() for kernel in op.kernels], axis=0)
    biases = np.broadcast_to(op.biases, op.shape).ravel()
    return Linear(name=op.name, inputs=op.inputs[:1], weights=weights, biases=biases)


def _exact(op: Convolution, sources: list[Source], bits: int) -> _Settled | None:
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
