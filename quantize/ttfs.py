"""From a folded float graph to the integers of a time-to-first-spike network.

A layer's weights are rounded first. A dense layer's slopes, which set what a tick stands for, stay
open until its first reader's weights are rounded, since the best tick is one at which those round
well.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding, Network, Output, progress
from spikefold.network.encoding import Floats
from spikefold.network.node import Node
from spikefold.network.ttfs import slope_bits
from spikefold.quantize.branches import Feed
from spikefold.quantize.first_phase import FirstPhase, Source
from spikefold.quantize.graph.float_graph import (
    FloatGraph,
    Layer,
    Reals,
)
from spikefold.quantize.graph.kernels import Kernel
from spikefold.quantize.grids import (
    Grid,
    activation_inputs,
    activation_range,
    by_channel,
    input_grid,
    signed_range,
)
from spikefold.quantize.widths import UNIFORM, LayerWidths, Widths

_WINDOW_SPANS = np.geomspace(0.25, 6, 64)
"""What a neuron's window may cover, as multiples of its range in calibration."""


class _Encoded(Source):
    """The network's input, whose steps are fixed."""

    def __init__(self, encoding: Encoding, x: Floats) -> None:
        self.name, self.window = INPUT, encoding.window
        self.exact, self.codes = x.reshape(len(x), -1).astype(np.float64), encoding.encode(x)
        self.low, self.step = (
            np.broadcast_to(each.astype(np.float64), encoding.size)
            for each in (encoding.low, encoding.step)
        )


class _Hidden(Source):
    """A spiking layer, whose node is made when its slopes are chosen."""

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
            if any(kernel.pads for kernel in readers):  # An offset would cost a bias a position.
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


class TtfsQuantizer:
    """Fits each layer to the float model's values, from the spikes that really reach it."""

    def __init__(
        self, graph: FloatGraph, widths: Widths, layers: LayerWidths, own_scales: bool
    ) -> None:
        self._graph, self._widths, self._layers = graph, widths, layers
        self._own_scales = own_scales

    def parts(self, x: Floats) -> tuple[tuple[Node, ...], Encoding, Output]:
        graph, widths, layers = self._graph, self._widths, self._layers
        *hidden, last = graph.layers
        windowed = [INPUT, *(op.name for op in hidden if not op.membranes)]
        layers.check(widths, windowed, [op.name for op in (*hidden, last)])
        encoding = _input_grid(graph, x, layers.window(INPUT, widths)).encoding(graph.input_shape)
        sources: dict[str, Source] = {INPUT: _Encoded(encoding, x)}
        last_readers = {name: op for op in (*hidden, last) for name in op.inputs}
        nodes = {}

        def release(reader: Layer) -> None:
            """Keep only the nodes of layers that are read no more, since their values are large."""
            for name in set(reader.inputs) - {INPUT}:
                if last_readers[name] is reader:
                    done = sources.pop(name)
                    nodes[done.name] = done.node

        for op in progress.track([*hidden, last]):
            inputs, bits = [sources[name] for name in op.inputs], layers.bits(op.name, widths)
            if op is last:
                readout, scales = self._last(op, inputs, bits)
            else:
                sources[op.name] = self._hidden(op, inputs, bits)
            release(op)
        output = Output(scale=tuple(scales), function=graph.function, shape=graph.output_shape)
        return (*(nodes[op.name] for op in hidden), readout), encoding, output

    def _hidden(self, op: Layer, sources: list[Source], bits: int) -> Source:
        window = self._layers.window(op.name, self._widths)
        readers = self._graph.kernels_reading(op.name)
        return _Hidden(FirstPhase(op, sources, bits), readers, window, op.never_negative)

    def _last(self, op: Layer, sources: list[Source], bits: int) -> tuple[Node, Reals]:
        """The last node, and the scale of each channel of its outputs."""
        centred = _centred(op) if self._graph.function.endswith("softmax") else op
        phase = FirstPhase(centred, sources, bits)
        units = phase.connect_outputs(shared=not self._own_scales)
        return phase.readout(), units


def quantize_ttfs(
    graph: FloatGraph,
    x: Floats,
    widths: Widths,
    layers: LayerWidths = UNIFORM,
    *,
    own_scales: bool = False,
) -> Network:
    """Fit a network to the model inputs ``x``. With ``own_scales``, each output has a scale."""
    nodes, encoding, output = TtfsQuantizer(graph, widths, layers, own_scales).parts(x)
    return Network(encoding=encoding, nodes=nodes, output=output)


def _gains(readers: list[Kernel]) -> Reals:
    """The size of the weights on each of the values that these kernels read."""
    return np.sqrt(np.sum([kernel.energies() for kernel in readers], axis=0))


def _input_grid(graph: FloatGraph, x: Floats, window: int) -> Grid:
    """A convolution's weights serve every position, so those of a channel share a step."""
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


def _centred(op: Layer) -> Layer:
    """A softmax ignores what all outputs share, so no bits need go on that."""
    if op.unpooled_shape[1:] != (1, 1) or any(kernel.groups > 1 for kernel in op.kernels):
        return op
    kernels = tuple(replace(k, weights=k.weights - k.weights.mean(axis=0)) for k in op.kernels)
    return replace(op, kernels=kernels, biases=op.biases - op.biases.mean())
