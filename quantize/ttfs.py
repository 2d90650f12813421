"""From a folded float graph to the integers of a time-to-first-spike network.

A layer's weights are rounded first. Its slopes, which set what a tick stands for, stay open until
the next layer's weights are rounded, since the best tick is one at which those round well.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding, Network, Output
from spikefold.network.encoding import Floats
from spikefold.network.node import Integers, Node
from spikefold.network.ttfs import Dense, Readout, bias_bits, slope_bits
from spikefold.quantize.float_graph import FloatGraph, Linear, Reals
from spikefold.quantize.grids import activation_inputs, activation_range, input_grid
from spikefold.quantize.rounding import Inputs, Rounded, round_weights, weight_units
from spikefold.quantize.widths import Widths

_WINDOW_SPANS = np.geomspace(0.25, 6, 64)
"""What a neuron's window may cover, as multiples of its range in calibration."""
_OUTPUT_UNITS = np.geomspace(1.2, 0.4, 7)
"""The output scales to try, as multiples of the best one for plain rounding."""


@dataclass(frozen=True)
class _Synapses:
    """A layer's first phase, in integers."""

    fields: dict[str, Any]
    potentials: Reals
    """V on the calibration samples."""
    biases: Reals
    """D, before rounding: what leaves no mean error."""
    bias_limit: int

    def whole_biases(self, added: Reals | float = 0.0) -> NDArray[np.int32]:
        whole = np.clip(np.rint(self.biases + added), -self.bias_limit, self.bias_limit)
        return whole.astype(np.int32)


class _Encoded:
    """The network's input, whose steps are fixed."""

    name = INPUT

    def __init__(self, encoding: Encoding, x: Floats) -> None:
        self.window = encoding.window
        self._codes = encoding.encode(x)
        self.inputs = Inputs.fixed(self._codes * encoding.step.astype(np.float64), encoding.step)

    def codes(self, choices: NDArray[np.intp]) -> Integers:
        return self._codes


class _Hidden:
    """A spiking layer, whose ``node`` is made when its reader has chosen the slopes."""

    node: Dense
    inputs: Inputs

    def __init__(
        self, op: Linear, source: "_Source", targets: Reals, gains: Reals, widths: Widths
    ) -> None:
        self.name, self.window = op.name, (1 << widths.time_bits) - 1
        bits = widths.weight_bits
        low, width = activation_range(targets, gains)
        targets, tick = targets - low, width / self.window
        steepest = (1 << slope_bits(bits)) - 1
        units = np.maximum.reduce(
            [
                weight_units(op.weights, source.inputs, bits, shared=False),
                _least_units(op.weights, source, targets, bits),
                1.5 * tick / steepest,
            ]
        )
        rounded = round_weights(op.weights, source.inputs, targets, units, bits)
        self._source_codes = source.codes(rounded.choices)
        self._synapses = _connect(op, source, self._source_codes, rounded, targets / units, bits)
        # A tick is worth exactly B units, so only whole slopes are on offer.
        self._slopes = np.clip(np.rint(_WINDOW_SPANS[:, None] * tick / units), 1, steepest)
        potentials = (self._synapses.potentials + self._synapses.biases) * units
        self.inputs = activation_inputs(potentials, self._slopes * units, self.window, gains)

    def codes(self, choices: NDArray[np.intp]) -> Integers:
        slopes = self._slopes[choices, np.arange(len(choices))]
        self.node = Dense(
            **self._synapses.fields,
            biases=self._synapses.whole_biases((slopes - 1) / 2),  # The ramp floors; this rounds.
            slopes=slopes.astype(np.int32),
            window=self.window,
        )
        return self.node.evaluate(self._source_codes)


_Source = _Encoded | _Hidden


def quantize_ttfs(graph: FloatGraph, x: Floats, widths: Widths) -> Network:
    """Fit each layer to the float model's values on ``x``, from the spikes that really reach it."""
    values = graph.evaluate(x)
    grid = input_grid(values[INPUT], (1 << widths.time_bits) - 1, _gains(graph, INPUT))
    encoding = grid.encoding(graph.input_shape)
    sources: dict[str, _Source] = {INPUT: _Encoded(encoding, x)}
    *hidden, last = (op for op in graph.ops if isinstance(op, Linear))
    for op in hidden:
        (relu,) = graph.readers(op.name)
        gains = _gains(graph, relu.name)
        sources[relu.name] = _Hidden(op, sources[op.inputs[0]], values[op.name], gains, widths)
    readout, scale = _readout(
        last, sources[last.inputs[0]], values[last.name], graph.function, widths.weight_bits
    )
    nodes: list[Node] = [layer.node for layer in sources.values() if isinstance(layer, _Hidden)]
    output = Output(scale=scale, function=graph.function, shape=graph.output_shape)
    return Network(encoding=encoding, nodes=(*nodes, readout), output=output)


def _gains(graph: FloatGraph, name: str) -> Reals:
    """The size of the weights on each of an operation's values."""
    readers = [op.weights for op in graph.readers(name) if isinstance(op, Linear)]
    return np.linalg.norm(np.concatenate(readers), axis=0)


def _readout(
    op: Linear, source: _Source, targets: Reals, function: str, bits: int
) -> tuple[Readout, float]:
    """The last layer, and the one scale of its outputs."""
    weights = op.weights
    if function.endswith("softmax"):  # It ignores what all outputs share, so no bits go on that.
        weights = weights - weights.mean(axis=0)
        targets = targets - targets.mean(axis=1, keepdims=True)
    plain = weight_units(weights, source.inputs, bits, shared=True)
    least = _least_units(weights, source, targets, bits).max()
    attempts = (
        (round_weights(weights, source.inputs, targets, units, bits), float(units[0]))
        for units in np.maximum(_OUTPUT_UNITS[:, None] * plain, least)
    )
    rounded, scale = min(attempts, key=lambda attempt: attempt[0].loss)
    synapses = _connect(op, source, source.codes(rounded.choices), rounded, targets / scale, bits)
    return Readout(**synapses.fields, biases=synapses.whole_biases()), scale


def _bias_limit(source: _Source, bits: int) -> int:
    return (1 << bias_bits(bits, source.window.bit_length()) - 1) - 1


def _least_units(weights: Reals, source: _Source, targets: Reals, bits: int) -> Reals:
    """The finest unit of potential in which each neuron's bias fits, with room to correct it."""
    biases = targets.mean(axis=0) - weights @ source.inputs.values.mean(axis=0)
    return np.abs(biases) / (0.9 * _bias_limit(source, bits))


def _connect(
    op: Linear, source: _Source, codes: Integers, rounded: Rounded, targets: Reals, bits: int
) -> _Synapses:
    potentials = codes.astype(np.float64) @ rounded.weights.T
    fields = {
        "name": op.name,
        "inputs": (source.name,),
        "weight_bits": bits,
        "weights": rounded.weights,
    }
    biases = np.mean(targets - potentials, axis=0)
    return _Synapses(fields, potentials, biases, _bias_limit(source, bits))
