"""Keeps the grids that a quantized model was trained for, so that nothing is rounded twice.

A layer can keep its integer weights, its levels, or both. Each function here returns None if the
model has no such grid, or if the widths are too narrow for it. The usual rounding then takes over.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from spikefold.network import INPUT, Encoding
from spikefold.network.layer import Layer
from spikefold.network.neurons import Integrator
from spikefold.network.node import Integers
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals, chunks
from spikefold.quantize.graph.levels import Levels
from spikefold.quantize.rounding.charges import CodedValues
from spikefold.quantize.rounding.grids import Grid, by_channel, input_grid
from spikefold.quantize.rounding.thresholds import bits_for_slopes, fit_new_weights, fit_own_weights
from spikefold.quantize.rounding.whole_weights import (
    bias_limit,
    fitting_weights,
    needs_one_step,
    trained_weights,
)

_ROUNDING_ERROR = 1 / 12  # The mean squared error of rounding to whole codes.


class OwnBits(NamedTuple):
    """The weight bits and the time bits that a model was trained for, by the names of layers."""

    weights: dict[str, int]
    times: dict[str, int]

    @classmethod
    def of(cls, graph: FloatGraph, *, own_scales: bool) -> Self:
        own, last = cls({}, {}), graph.layers[-1]
        if graph.input_levels:
            own.times[INPUT] = graph.input_levels.levels.window.bit_length()
        for op in graph.layers:
            whole = trained_weights(graph, op, shared=op is last and not own_scales)
            if whole:
                own.weights[op.name] = whole.bits
            if isinstance(op.neuron, Levels):
                own.times[op.name] = op.neuron.window.bit_length()
                if whole and op.neuron.window > 1:
                    own.weights[op.name] = max(whole.bits, bits_for_slopes(whole, op.neuron))
        return own


class _OnGrid(CodedValues):
    """The codes of a layer whose channels all have the same grid."""

    def __init__(self, node: Layer, codes: Integers, exact: Reals, grid: Grid) -> None:
        self.node, self.name, self.window = node, node.name, node.window
        self.codes, self.exact = codes, exact
        self.low, self.step = (each.repeat(codes.shape[1]) for each in (grid.low, grid.step))

    @property
    def error(self) -> float:
        """The mean squared difference from the float model's values, in codes."""
        return float(np.mean((self.codes - (self.exact - self.low) / self.step) ** 2))


def kept_input(graph: FloatGraph, x: Floats, window: int) -> tuple[Encoding, Grid] | None:
    """Return the input's encoding, and what its codes stand for, if the model decides them."""
    if (own := graph.input_levels) and own.levels.window <= window:
        grid = Grid(own.low, own.step, own.levels.window)
        # An encoding rounds to the nearest code, and a tie to the even one. To round as the model
        # does, move it by half a step for a floor or a ceiling, and by float32's noise for ties.
        moves = own.levels.thresholds - np.arange(grid.window) - 0.5
        ties = np.sign(moves - np.rint(2 * moves) / 2)
        noise = 4 * np.finfo(np.float32).eps * (grid.window + np.abs(own.low / own.step).max())
        move = np.mean(np.rint(2 * moves) / 2) + (0 if np.ptp(ties) else ties[0] * noise)
        low, step = (v if np.ptp(v) else v[:1] for v in (own.low + move * own.step, own.step))
        return Grid(low, step, grid.window).encoding(graph.input_shape), grid
    if not needs_one_step(graph, INPUT):
        return None
    grid = input_grid(by_channel(x.astype(np.float64), 1).values, window, np.ones(1))
    return grid.encoding(graph.input_shape), grid


def kept_layer(
    graph: FloatGraph, op: FloatLayer, sources: Sequence[CodedValues], bits: int, window: int
) -> CodedValues | None:
    """Round a hidden layer on the model's own grids, or return None if it has none that fit."""
    levels = op.neuron if isinstance(op.neuron, Levels) and op.neuron.window <= window else None
    if not (levels or graph.largest_weight):
        return None
    whole = fitting_weights(graph, op, sources, bits)
    if not (levels or whole or needs_one_step(graph, op.name)):
        return None
    potentials = op.potentials(*(source.exact for source in sources))
    exact = op.neuron.respond(potentials) if op.neuron else potentials
    if levels:
        grid, thresholds = Grid(np.zeros(1), np.ones(1), levels.window), levels.thresholds
    elif op.ceilings is not None and np.ptp(op.ceilings):
        return None
    else:
        grid = _shared_grid(op, exact, window)
        thresholds = grid.low + grid.step * (np.arange(grid.window) + 0.5)
    choices = []
    if whole:
        seen = np.searchsorted(thresholds, by_channel(potentials, len(op.biases)).values, "right")
        node = fit_own_weights(whole, sources, bits, thresholds, seen)
        parts = chunks(len(exact), math.prod(op.unpooled_shape))
        codes = np.concatenate([node.evaluate(*(s.codes[p] for s in sources)) for p in parts])
        choices.append(_OnGrid(node, codes, exact, grid))
    # A small slope is far off once it is rounded. Newly rounded weights may then do much better.
    if not choices or choices[0].error > 2 * _ROUNDING_ERROR:
        rounded = fit_new_weights(op, sources, bits, thresholds, grid)
        other = rounded and _OnGrid(*rounded, exact, grid)
        if other and not (choices and 2 * other.error > choices[0].error):
            return other
    return choices[0] if choices else None


def kept_last_layer(
    graph: FloatGraph, sources: Sequence[CodedValues], bits: int, *, shared: bool
) -> tuple[Layer, Reals] | None:
    """Return the last layer with the model's own integers, and each channel's unit, or None."""
    op = graph.layers[-1]
    if not (whole := fitting_weights(graph, op, sources, bits, shared=shared)):
        return None
    biases = whole.offsets(sources) / whole.units[:, None, None]
    multiples = np.ones(len(biases))
    if not np.allclose(biases, np.rint(biases), rtol=0, atol=0.01):  # Spare bits refine a bias.
        most = whole.most_multiples(bits)
        multiples *= most.min() if shared else most
    biases = np.rint(biases * multiples[:, None, None])
    if np.abs(biases).max() > bias_limit(sources, bits):
        return None
    return whole.layer(sources, bits, multiples, biases, Integrator()), whole.units / multiples


def _shared_grid(op: FloatLayer, values: Reals, window: int) -> Grid:
    """Choose one grid for all channels of a layer that the model gave no levels."""
    grid = input_grid(by_channel(values, 1).values, window, np.ones(1))
    if not op.neuron:
        return grid
    top = grid.low + grid.step * grid.window
    top = top if op.ceilings is None else np.minimum(top, op.ceilings[0])
    low = np.maximum(grid.low, 0)
    return replace(grid, low=low, step=(top - low) / grid.window)
