"""From a float graph to the integers of a network for the TTFS core."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding, Network, Output, progress
from spikefold.network.layer import Layer
from spikefold.network.neurons import Integrator
from spikefold.network.preprocessing import Floats
from spikefold.network.widths import slope_bits
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals
from spikefold.quantize.graph.kernels import Kernel
from spikefold.quantize.rounding.branches import Feed
from spikefold.quantize.rounding.first_phase import Coded, FirstPhase
from spikefold.quantize.rounding.grids import (
    Grid,
    activation_inputs,
    activation_range,
    by_channel,
    input_grid,
    signed_range,
)
from spikefold.quantize.rounding.membranes import SpikeCounts, exact_layer, leaky_readout, lif_layer
from spikefold.quantize.widths import UNIFORM, LayerWidths, Widths

_WINDOW_SPANS = np.geomspace(0.25, 6, 64)
"""What a neuron's window may cover, as multiples of its range in calibration."""


class _Input(Coded):
    """The network's input, whose steps are fixed."""

    def __init__(self, encoding: Encoding, x: Floats) -> None:
        self.name, self.window = INPUT, encoding.window
        self.exact, self.codes = x.reshape(len(x), -1).astype(np.float64), encoding.encode(x)
        self.low, self.step = (
            np.broadcast_to(each.astype(np.float64), encoding.size)
            for each in (encoding.low, encoding.step)
        )


class _Ramps(Coded):
    """A layer of time-to-first-spike neurons.

    Its weights are rounded at once. Its slopes set the value of a tick, and the best value is one
    at which the next layer's weights round well. So a dense reader is offered several slopes for
    each neuron, and the node is made only when it has chosen.
    """

    def __init__(
        self, phase: FirstPhase, readers: list[Kernel], window: int, rectified: bool
    ) -> None:
        self.name, self.window = phase.op.name, window
        channels = len(phase.op.biases)
        gains = np.sqrt(np.mean(_gains(readers).reshape(channels, -1) ** 2, axis=1))
        targets = by_channel(phase.targets, channels)
        if rectified:
            if not phase.dense:  # A dead channel's gain is no guide to what the others weigh.
                gains = np.where(targets.max(axis=0) > 0, gains, gains.clip(0, np.median(gains)))
            low, width = activation_range(targets, gains)
            if any(kernel.pads for kernel in readers):  # Padding would need its own biases.
                low, width = np.zeros(channels), low + width
        else:
            low, width = signed_range(targets, self.window, gains)
        tick, steepest = width / self.window, (1 << slope_bits(phase.bits)) - 1
        self._units = np.maximum.reduce(
            [phase.fit.units(shared=False), phase.least_units(low), 1.5 * tick / steepest]
        )
        charges = phase.connect(phase.fit.round(self._units), low)
        # A tick is worth exactly B units, so only whole slopes are on offer.
        self._slopes = np.clip(np.rint(_WINDOW_SPANS[:, None] * tick / self._units), 1, steepest)
        steps = self._slopes * self._units
        self._offer = activation_inputs(charges * self._units, steps, self.window, gains)
        self._phase: FirstPhase | None = phase  # Until the slopes are settled.
        self.exact = np.maximum(phase.targets, 0) if rectified else phase.targets
        self.low = low.repeat(self.exact.shape[1] // channels)

    def feed(self, *, may_choose: bool) -> Feed:
        if self._phase and may_choose and self._offer.values.shape == self.exact.shape:
            return Feed(self.exact, self._offer)
        self.settle(np.abs(self._offer.steps - self._offer.usual).argmin(axis=0))
        return super().feed(may_choose=may_choose)

    def settle(self, choices: NDArray[np.intp]) -> None:
        if self._phase:
            slopes = self._slopes[choices, np.arange(len(choices))]
            self.node, self.codes = self._phase.spiking(slopes, self.window)
            self.step = (slopes * self._units).repeat(len(self.low) // len(slopes))
            self._phase = None


def quantize_ttfs(
    graph: FloatGraph,
    x: Floats,
    widths: Widths,
    layers: LayerWidths = UNIFORM,
    *,
    own_scales: bool = False,
) -> Network:
    """Fit each layer in turn to the float model's values, from the spikes that really reach it.

    ``x`` holds the model's inputs. With ``own_scales``, each output has a scale of its own.
    """
    *hidden, last = graph.layers
    windowed = [INPUT, *(op.name for op in hidden if not op.membranes)]
    layers.check(widths, windowed, [op.name for op in graph.layers])
    frames = graph.frames(x)
    encoding = _input_grid(graph, frames, layers.window(INPUT, widths)).encoding(graph.input_shape)
    coded: dict[str, Coded] = {INPUT: _Input(encoding, frames)}
    last_readers = {name: op for op in graph.layers for name in op.inputs}
    nodes = {}
    for op in progress.track(graph.layers):
        sources, bits = [coded[name] for name in op.inputs], layers.bits(op.name, widths)
        if op is last:
            nodes[op.name], scales = _last_layer(graph, sources, bits, shared=not own_scales)
        else:
            coded[op.name] = _hidden_layer(graph, op, sources, widths, layers)
        # A layer's values are large, so keep only its node once nothing more reads them.
        for name in set(op.inputs) - {INPUT}:
            if last_readers[name] is op:
                nodes[name] = coded.pop(name).node
    if graph.sequence:
        low, step = (
            np.tile(v, graph.steps) if len(v) > 1 else v for v in (encoding.low, encoding.step)
        )
        encoding = replace(encoding, shape=(graph.steps, *encoding.shape), low=low, step=step)
    return Network(
        encoding=encoding,
        nodes=tuple(nodes[op.name] for op in graph.layers),
        output=Output(scale=tuple(scales), function=graph.function, shape=graph.output_shape),
        steps=graph.steps,
        sequence=graph.sequence,
    )


def _hidden_layer(
    graph: FloatGraph, op: FloatLayer, sources: list[Coded], widths: Widths, layers: LayerWidths
) -> Coded:
    bits = layers.bits(op.name, widths)
    if op.membranes:
        return SpikeCounts(lif_layer(op, op.membranes, sources, bits), 1.0, sources)
    if op.neuron and not op.dense:
        exact, most_ticks = exact_layer(op, sources, bits), layers.chosen_window(op.name)
        if exact and (most_ticks is None or exact.window <= most_ticks):
            return exact
    readers, window = graph.kernels_reading(op.name), layers.window(op.name, widths)
    return _Ramps(FirstPhase(op, sources, bits), readers, window, op.never_negative)


def _last_layer(
    graph: FloatGraph, sources: list[Coded], bits: int, *, shared: bool
) -> tuple[Layer, Reals]:
    """The last layer, and the scale of each channel of its outputs."""
    op = graph.layers[-1]
    if op.membranes and op.membranes.dynamics.fires:
        return lif_layer(op, op.membranes, sources, bits), np.array([graph.scale])
    if op.membranes:
        layer, units = leaky_readout(op, op.membranes, sources, bits, shared=shared)
        return layer, graph.scale * units
    phase = FirstPhase(_centred(op) if graph.function.endswith("softmax") else op, sources, bits)
    units = phase.connect_outputs(shared=shared)
    return phase.layer(phase.biases, Integrator()), units


def _gains(readers: list[Kernel]) -> Reals:
    """The size of the weights on each of the values that these kernels read."""
    return np.sqrt(np.sum([kernel.energies() for kernel in readers], axis=0))


def _input_grid(graph: FloatGraph, x: Floats, window: int) -> Grid:
    """A convolution has the same weights at every position, so a channel's inputs share a step."""
    readers = graph.kernels_reading(INPUT)
    gains = _gains(readers)
    values = x.reshape(len(x), -1).astype(np.float64)
    kernel = next((kernel for kernel in readers if not kernel.flat), None)
    if not kernel:
        return input_grid(values, window, gains)
    places = kernel.maps(np.arange(len(gains))[None]).reshape(kernel.view[0], -1)
    columns = by_channel(values[:, places.ravel()], len(places))
    grid = input_grid(columns, window, np.sqrt(np.mean(gains[places] ** 2, axis=1)))
    if len(grid.step) == 1:
        return grid
    channels = np.argsort(places.ravel()) // places.shape[1]
    return replace(grid, low=grid.low[channels], step=grid.step[channels])


def _centred(op: FloatLayer) -> FloatLayer:
    """A softmax ignores what all outputs share, so no bits need go on that."""
    if op.unpooled_shape[1:] != (1, 1) or any(kernel.groups > 1 for kernel in op.kernels):
        return op
    kernels = tuple(replace(k, weights=k.weights - k.weights.mean(axis=0)) for k in op.kernels)
    return replace(op, kernels=kernels, biases=op.biases - op.biases.mean())
