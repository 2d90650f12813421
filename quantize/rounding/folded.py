"""Rounds the float graph of a folded network to integers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spikefold.network import INPUT, Network
from spikefold.network.folded import (
    BIAS_BITS,
    DECAY_SHIFT,
    GAIN_SHIFT,
    STATE_EXTRA_BITS,
    TABLE_ROWS,
    TABLE_SHIFT,
    UNIT_GAIN,
    InputLayer,
    LoopLayer,
    OutputLayer,
    loop_sources,
    table_limits,
)
from spikefold.network.node import Integers, Node
from spikefold.network.preprocessing import Floats
from spikefold.program.folded.cycles import SILENT_GROUPS, silent_groups
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals
from spikefold.quantize.graph.folded import LoopNeuron
from spikefold.quantize.rounding.grids import input_grid
from spikefold.quantize.rounding.weights import LayerInputs, round_weights, weight_units
from spikefold.quantize.widths import Widths

# The table extends past each end of the calibrated drives by this share of their range.
_MARGIN = 0.2
_FLAT = 1e-3  # A tail is flat if it varies by less than this share of the nonlinearity's range.
_PROBES = 1 << 15
_BIAS_LIMIT = (1 << (BIAS_BITS - 1)) - 1
_UNITS_PER_ROW = 1 << TABLE_SHIFT
"""The number of units of drive in one row of the table."""


def _curved_part(neuron: LoopNeuron, least: float, greatest: float) -> tuple[float, float]:
    """Narrow a range of drives by cutting off the tails where the nonlinearity is flat."""
    drives = np.linspace(least, greatest, _PROBES)
    added = neuron.added(drives)
    from_low, from_high = np.abs(added - added[[0, -1], None]) > _FLAT * np.ptp(added)
    first, last = from_low.argmax(), _PROBES - 1 - from_high[::-1].argmax()
    return float(drives[max(first - 1, 0)]), float(drives[min(last + 1, _PROBES - 1)])


@dataclass(frozen=True)
class _Table:
    """One table of the nonlinearity, in floats. Row n stands for the drive ``low + n · step``."""

    neuron: LoopNeuron
    low: float
    step: float
    ends: Reals
    """What a slot adds to the state for a drive far below the table, and for one far above."""

    @classmethod
    def covering(cls, neuron: LoopNeuron, drives: list[Reals]) -> Self:
        least, greatest = _curved_part(neuron, min(map(np.min, drives)), max(map(np.max, drives)))
        margin = _MARGIN * (greatest - least or 1)
        extent = np.array([least - margin, greatest + margin])
        low, high = _curved_part(neuron, *extent)
        return cls(neuron, low, (high - low) / (TABLE_ROWS - 1), neuron.added(extent))

    @property
    def high(self) -> float:
        return self.low + self.step * (TABLE_ROWS - 1)

    @property
    def added(self) -> Reals:
        """What a slot adds to the state, for each row."""
        inner = self.neuron.added(self.low + self.step * np.arange(1, TABLE_ROWS - 1))
        return np.concatenate([self.ends[:1], inner, self.ends[1:]])


@dataclass(frozen=True)
class _LayerFit:
    """A float layer that is to be rounded, with the drives that it gives on the samples."""

    op: FloatLayer
    drives: Reals
    step: Reals
    """The real value of one code of each source."""
    bits: int
    units: Reals
    """The best real value for one unit of each node's weighted sum."""
    biases: Reals

    @classmethod
    def of(cls, op: FloatLayer, sources: Reals, drives: Reals, step: Reals, bits: int) -> Self:
        inputs = LayerInputs.fixed(sources, step)
        units = weight_units(op.matrix, inputs, bits, shared=False)
        biases = drives.mean(axis=0) - op.matrix @ sources.mean(axis=0)
        return cls(op, drives, inputs.default_step, bits, units, biases)

    def smallest_unit(self, float_table: _Table | None = None) -> float:
        """Return the smallest unit of drive at which the gains and the biases fit their widths."""
        biases = self.biases
        # A node whose drive never reaches the table gives the same result with a smaller bias.
        if float_table:
            below = np.maximum(float_table.low - self.drives.max(axis=0), 0)
            above = np.maximum(self.drives.min(axis=0) - float_table.high, 0)
            biases = biases - float_table.low + below - above
        return float(max(self.units.max(), np.abs(biases).max() / (0.8 * _BIAS_LIMIT)))

    def fit(self, codes: Integers, unit: float, zero: float, *, sparse: bool) -> dict[str, Any]:
        """Round the layer, and return the fields of its node.

        The integer drive d stands for ``zero + d · unit``. With ``sparse``, a weight of zero stays
        zero.
        """
        gains = np.clip(np.ceil(self.units / unit * UNIT_GAIN), 1, UNIT_GAIN).astype(np.int64)
        units = gains * unit / UNIT_GAIN
        connected = (self.op.matrix != 0) | (not sparse)
        patterns, groups = np.unique(connected, axis=0, return_inverse=True)
        weights = np.zeros(connected.shape, np.int8)
        for group, sources in enumerate(patterns):
            if sources.any():
                nodes = groups.ravel() == group
                block, step = np.ix_(nodes, sources), self.step[sources]
                inputs = LayerInputs.fixed(codes[:, sources] * step, step)
                real = self.op.matrix[block]
                errors, even = self.drives[:, nodes] - inputs.values @ real.T, np.ones(len(real))
                fit = round_weights(real, inputs, errors, units[nodes], self.bits, even)
                weights[block] = fit.weights
        sums = (codes.astype(np.float64) @ weights.T).astype(np.int64)
        biases = np.mean((self.drives - zero) / unit - ((sums * gains) >> GAIN_SHIFT), axis=0)
        return {
            "name": self.op.name,
            "weight_bits": self.bits,
            "weights": weights,
            "gains": gains,
            "biases": np.clip(np.rint(biases), -_BIAS_LIMIT, _BIAS_LIMIT).astype(np.int32),
        }


def quantize_folded(graph: FloatGraph, x: Floats, widths: Widths) -> Network:
    """Fit each layer to the float model's drives on ``x``, given the rounded layers before it."""
    values = graph.evaluate(x)
    ops = graph.layers
    neurons = [op.neuron for op in ops if isinstance(op.neuron, LoopNeuron)]
    potentials = {op.name: op.potentials(values[op.inputs[0]]) for op in ops}
    sizes = np.linalg.norm(ops[0].matrix, axis=0)
    grid = input_grid(values[INPUT], (1 << widths.time_bits) - 1, sizes)
    encoding = grid.encoding(graph.input_shape)
    codes: Integers = encoding.encode(x)
    report = {SILENT_GROUPS: silent_groups(codes)}

    # The first layer has its own table, and all later hidden layers share a second one.
    drives = [potentials[op.name] for op in ops[:-1]]
    float_tables = [
        _Table.covering(neuron, part)
        for neuron, part in zip(neurons, (drives[:1], drives[1:]), strict=False)
    ]
    state_bits = widths.time_bits + STATE_EXTRA_BITS
    decay = min(round(neurons[0].decay * 2**DECAY_SHIFT), 2**DECAY_SHIFT - 1) if neurons else 0
    limits = table_limits(state_bits, decay)
    state_step = _state_step(float_tables, limits)

    step = encoding.step.astype(np.float64)
    layers = [_LayerFit.of(ops[0], codes * step, potentials[ops[0].name], step, widths.weight_bits)]
    layers += [
        _LayerFit.of(op, values[op.inputs[0]], potentials[op.name], state_step, widths.weight_bits)
        for op in ops[1:]
    ]
    *hidden, last = layers
    nodes: list[Node] = []
    for float_table, sharing in zip(float_tables, (hidden[:1], hidden[1:]), strict=False):
        unit = max(
            float_table.step / _UNITS_PER_ROW,
            *(layer.smallest_unit(float_table) for layer in sharing),
        )
        # The leak rounds down, so add half a unit to the table to make up for it.
        table = replace(float_table, step=unit * _UNITS_PER_ROW).added / state_step
        table += 0.5 if decay else 0
        table = np.clip(np.rint(table), *limits).astype(np.int16)
        shared: dict[str, Any] = {"state_bits": state_bits, "decay": decay, "table": table}
        for layer in sharing:
            # The table's index rounds down, so drive 0 lies half a row below the first row's value.
            fields = layer.fit(
                codes, unit, float_table.low - unit * (_UNITS_PER_ROW - 1) / 2, sparse=bool(nodes)
            )
            if nodes:
                loops = _as_loops(fields.pop("weights"))
                nodes.append(LoopLayer(inputs=(nodes[-1].name,), **fields, **loops, **shared))
            else:
                nodes.append(InputLayer(inputs=(INPUT,), **fields, **shared))
            codes = nodes[-1].evaluate(codes)
    scale = last.smallest_unit()
    fields = last.fit(codes, scale, 0, sparse=False)
    nodes.append(OutputLayer(inputs=(nodes[-1].name if nodes else INPUT,), **fields))
    output = graph.output(scale)
    return Network(encoding=encoding, nodes=tuple(nodes), output=output, report=report)


def _state_step(float_tables: list[_Table], limits: tuple[int, int]) -> Reals:
    """Return the real value of one unit of state: the smallest at which the tables fit."""
    largest = max((np.abs(float_table.added).max() for float_table in float_tables), default=0)
    return np.array((largest or 1.0) / max(min(-limits[0], limits[1]) - 1, 1))


def _as_loops(weights: Integers) -> dict[str, Any]:
    """Turn a ``[nodes, sources]`` matrix into one delay loop for each diagonal that has a
    weight."""
    nodes, sources = weights.shape
    targets, origins = weights.nonzero()
    delays = np.unique(sources + targets - origins) if len(targets) else np.array([sources])
    carried, inside = loop_sources(sources, nodes, delays)
    modulations = np.take_along_axis(weights, carried * inside, axis=1) * inside
    return {"weights": modulations, "sources": sources, "delays": delays}
