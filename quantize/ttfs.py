"""From a folded float graph to the integers of a time-to-first-spike network."""

from dataclasses import dataclass

import numpy as np

from spikefold.network import INPUT, Encoding, Network, Output
from spikefold.network.encoding import Floats
from spikefold.network.node import Integers, Node
from spikefold.network.ttfs import Dense, Readout, bias_bits, slope_bits
from spikefold.quantize.float_graph import FloatGraph, Linear, Reals
from spikefold.quantize.grids import Grid, activation_grid, input_grid
from spikefold.quantize.rounding import round_weights, weight_steps
from spikefold.quantize.widths import Widths


@dataclass(frozen=True)
class _Spikes:
    """What the integer node ``name`` gives on the calibration samples, and what that stands for."""

    name: str
    codes: Integers
    grid: Grid


def quantize_ttfs(graph: FloatGraph, x: Floats, widths: Widths) -> Network:
    """Fit each layer to the float model's values on ``x``, from the spikes that really reach it."""
    values = graph.evaluate(x)
    window = (1 << widths.time_bits) - 1
    grid = input_grid(values[INPUT], window, _gains(graph, INPUT))
    encoding = Encoding(
        shape=graph.input_shape,
        window=grid.window,
        low=grid.low.astype(np.float32),
        step=grid.step.astype(np.float32),
    )
    spikes = {INPUT: _Spikes(INPUT, encoding.encode(x), grid)}
    *hidden, last = (op for op in graph.ops if isinstance(op, Linear))
    nodes: list[Node] = []
    for op in hidden:
        (relu,) = graph.readers(op.name)
        source = spikes[op.inputs[0]]
        grid = activation_grid(values[relu.name], window, _gains(graph, relu.name))
        node, grid = _dense(op, source, values[op.name], grid, widths.weight_bits)
        spikes[relu.name] = _Spikes(node.name, node.evaluate(source.codes), grid)
        nodes.append(node)
    readout, scale = _readout(
        last, spikes[last.inputs[0]], values[last.name], graph.function, widths.weight_bits
    )
    output = Output(scale=scale, function=graph.function, shape=graph.output_shape)
    return Network(encoding=encoding, nodes=(*nodes, readout), output=output)


def _gains(graph: FloatGraph, name: str) -> Reals:
    """The size of the weights on each of an operation's values."""
    readers = [op.weights for op in graph.readers(name) if isinstance(op, Linear)]
    return np.linalg.norm(np.concatenate(readers), axis=0)


def _dense(
    op: Linear, source: _Spikes, targets: Reals, grid: Grid, bits: int
) -> tuple[Dense, Grid]:
    """The layer, and its grid as it stands once each slope is a whole number."""
    weights, targets = op.weights * source.grid.step, targets - grid.low
    steepest = (1 << slope_bits(bits)) - 1
    steps = np.maximum(_steps(weights, source, targets, bits, shared=False), grid.step / steepest)
    # A tick is worth exactly B weight steps. Rounding B down clips, so it leans upwards.
    slopes = np.clip(np.rint(grid.step / steps + 0.25), 1, steepest).astype(np.int64)
    # The ramp floors, so half a tick in the bias makes it round.
    targets = targets / steps + (slopes - 1) / 2
    rounded, biases = _synapses(weights / steps[:, None], source, targets, bits)
    node = Dense(
        name=op.name,
        inputs=(source.name,),
        weight_bits=bits,
        weights=rounded,
        biases=biases,
        slopes=slopes,
        window=grid.window,
    )
    return node, Grid(grid.low, slopes * steps, grid.window)


def _readout(
    op: Linear, source: _Spikes, targets: Reals, function: str, bits: int
) -> tuple[Readout, float]:
    """The last layer, and the one scale of its outputs."""
    weights = op.weights * source.grid.step
    if function.endswith("softmax"):  # It ignores what all outputs share, so no bits go on that.
        weights = weights - weights.mean(axis=0)
        targets = targets - targets.mean(axis=1, keepdims=True)
    scale = float(_steps(weights, source, targets, bits, shared=True).max())
    rounded, biases = _synapses(weights / scale, source, targets / scale, bits)
    node = Readout(
        name=op.name, inputs=(source.name,), weight_bits=bits, weights=rounded, biases=biases
    )
    return node, scale


def _bias_limit(source: _Spikes, bits: int) -> int:
    return (1 << bias_bits(bits, source.grid.window.bit_length()) - 1) - 1


def _steps(weights: Reals, source: _Spikes, targets: Reals, bits: int, *, shared: bool) -> Reals:
    """Each neuron's weight step: the best one, or a coarser one if its bias would not fit."""
    biases = targets.mean(axis=0) - weights @ source.codes.mean(axis=0)
    best = weight_steps(weights, source.codes.astype(np.float64), bits, shared=shared)
    return np.maximum(best, np.abs(biases) / (0.9 * _bias_limit(source, bits)))


def _synapses(
    weights: Reals, source: _Spikes, targets: Reals, bits: int
) -> tuple[Integers, Integers]:
    """Whole weights, and the biases that leave no mean error. All is in units of one step."""
    rounded = round_weights(weights, source.codes.astype(np.float64), targets, bits)
    biases = np.rint(targets.mean(axis=0) - rounded @ source.codes.mean(axis=0))
    limit = _bias_limit(source, bits)
    return rounded.astype(np.int8), np.clip(biases, -limit, limit).astype(np.int32)
