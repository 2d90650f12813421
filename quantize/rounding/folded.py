"""From the float graph of a folded network to its integers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spikefold.network import INPUT, Network, Output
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
from spikefold.quantize.rounding.weights import Inputs, round_weights, weight_units
from spikefold.quantize.widths import Widths

_MARGIN = 0.2  # Of the drives' range in calibration, added at each end.
_FLAT = 1e-3  # Of the nonlinearity's range. A tail that stays within this needs no rows.
_PROBES = 1 << 15
_BIAS_LIMIT = (1 << (BIAS_BITS - 1)) - 1
_ROW = 1 << TABLE_SHIFT


def _curved_part(solve: LoopNeuron, least: float, greatest: float) -> tuple[float, float]:
    """This range of drives, less any tails where the nonlinearity is flat."""
    drives = np.linspace(least, greatest, _PROBES)
    added = solve.added(drives)
    from_low, from_high = np.abs(added - added[[0, -1], None]) > _FLAT * np.ptp(added)
    first, last = from_low.argmax(), _PROBES - 1 - from_high[::-1].argmax()
    return float(drives[max(first - 1, 0)]), float(drives[min(last + 1, _PROBES - 1)])


@dataclass(frozen=True)
class _Page:
    """One page of the table. Its rows stand for drives ``step`` apart, from ``low`` up."""

    solve: LoopNeuron
    low: float
    step: float
    ends: Reals
    """What a slot adds for a drive far below the table, and for one far above."""

    @classmethod
    def covering(cls, solve: LoopNeuron, drives: list[Reals]) -> Self:
        least, greatest = _curved_part(solve, min(map(np.min, drives)), max(map(np.max, drives)))
        margin = _MARGIN * (greatest - least or 1)
        reach = np.array([least - margin, greatest + margin])
        low, high = _curved_part(solve, *reach)
        return cls(solve, low, (high - low) / (TABLE_ROWS - 1), solve.added(reach))

    @property
    def high(self) -> float:
        return self.low + self.step * (TABLE_ROWS - 1)

    @property
    def added(self) -> Reals:
        inner = self.solve.added(self.low + self.step * np.arange(1, TABLE_ROWS - 1))
        return np.concatenate([self.ends[:1], inner, self.ends[1:]])


@dataclass(frozen=True)
class _Layer:
    """A layer's weights, the float drives that they should give, and its sources' ``step``."""

    op: FloatLayer
    drives: Reals
    step: Reals
    bits: int
    units: Reals
    """What one unit of each node's sum should be worth."""
    biases: Reals

    @classmethod
    def of(cls, op: FloatLayer, sources: Reals, drives: Reals, step: Reals, bits: int) -> Self:
        inputs = Inputs.fixed(sources, step)
        units = weight_units(op.matrix, inputs, bits, shared=False)
        biases = drives.mean(axis=0) - op.matrix @ sources.mean(axis=0)
        return cls(op, drives, inputs.usual, bits, units, biases)

    def finest(self, page: _Page | None = None) -> float:
        """The least that a unit of drive can be worth, for the gains and the biases to fit."""
        biases = self.biases
        if page:  # A node that stays far off the table does no harm a little less far off.
            below = np.maximum(page.low - self.drives.max(axis=0), 0)
            above = np.maximum(self.drives.min(axis=0) - page.high, 0)
            biases = biases - page.low + below - above
        return float(max(self.units.max(), np.abs(biases).max() / (0.8 * _BIAS_LIMIT)))

    def fit(self, codes: Integers, unit: float, zero: float, *, sparse: bool) -> dict[str, Any]:
        """A node's fields, for drives in ``unit``s above ``zero``. ``sparse`` keeps zeros zero."""
        gains = np.clip(np.ceil(self.units / unit * UNIT_GAIN), 1, UNIT_GAIN).astype(np.int64)
        units = gains * unit / UNIT_GAIN
        connected = (self.op.matrix != 0) | (not sparse)
        patterns, groups = np.unique(connected, axis=0, return_inverse=True)
        weights = np.zeros(connected.shape, np.int8)
        for group, sources in enumerate(patterns):
            if sources.any():
                nodes = groups.ravel() == group
                block, step = np.ix_(nodes, sources), self.step[sources]
                inputs = Inputs.fixed(codes[:, sources] * step, step)
                weights[block] = round_weights(
                    self.op.matrix[block], inputs, self.drives[:, nodes], units[nodes], self.bits
                ).weights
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
    """Fit each layer to the float model's drives on ``x``, from the integers that reach it."""
    values = graph.evaluate(x)
    ops = graph.layers
    solves = [op.neuron for op in ops if isinstance(op.neuron, LoopNeuron)]
    potentials = {op.name: op.potentials(values[op.inputs[0]]) for op in ops}
    sizes = np.linalg.norm(ops[0].matrix, axis=0)
    grid = input_grid(values[INPUT], (1 << widths.time_bits) - 1, sizes)
    encoding = grid.encoding(graph.input_shape)
    codes: Integers = encoding.encode(x)
    report = {SILENT_GROUPS: silent_groups(codes)}

    # The first layer has a page of the table to itself, and all later ones share the other.
    drives = [potentials[op.name] for op in ops[:-1]]
    pages = [
        _Page.covering(solve, part)
        for solve, part in zip(solves, (drives[:1], drives[1:]), strict=False)
    ]
    state_bits = widths.time_bits + STATE_EXTRA_BITS
    decay = min(round(solves[0].decay * 2**DECAY_SHIFT), 2**DECAY_SHIFT - 1) if solves else 0
    limits = table_limits(state_bits, decay)
    state_step = _state_step(pages, limits)

    step = encoding.step.astype(np.float64)
    layers = [_Layer.of(ops[0], codes * step, potentials[ops[0].name], step, widths.weight_bits)]
    layers += [
        _Layer.of(op, values[op.inputs[0]], potentials[op.name], state_step, widths.weight_bits)
        for op in ops[1:]
    ]
    *hidden, last = layers
    nodes: list[Node] = []
    for page, sharing in zip(pages, (hidden[:1], hidden[1:]), strict=False):
        unit = max(page.step / _ROW, *(layer.finest(page) for layer in sharing))
        # The leak's product is rounded down, which half a unit in the table makes up for.
        table = replace(page, step=unit * _ROW).added / state_step + (0.5 if decay else 0)
        table = np.clip(np.rint(table), *limits).astype(np.int16)
        neuron: dict[str, Any] = {"state_bits": state_bits, "decay": decay, "table": table}
        for layer in sharing:
            # A row is found by rounding down, so the drives start half a row below the first.
            fields = layer.fit(codes, unit, page.low - unit * (_ROW - 1) / 2, sparse=bool(nodes))
            if nodes:
                loops = _as_loops(fields.pop("weights"))
                nodes.append(LoopLayer(inputs=(nodes[-1].name,), **fields, **loops, **neuron))
            else:
                nodes.append(InputLayer(inputs=(INPUT,), **fields, **neuron))
            codes = nodes[-1].evaluate(codes)
    scale = last.finest()
    fields = last.fit(codes, scale, 0, sparse=False)
    nodes.append(OutputLayer(inputs=(nodes[-1].name if nodes else INPUT,), **fields))
    output = Output(scale=scale, function=graph.function, shape=graph.output_shape)
    return Network(encoding=encoding, nodes=tuple(nodes), output=output, report=report)


def _state_step(pages: list[_Page], limits: tuple[int, int]) -> Reals:
    """What one unit of state is worth: the least at which every table entry is within limits."""
    largest = max((np.abs(page.added).max() for page in pages), default=0)
    return np.array((largest or 1.0) / max(min(-limits[0], limits[1]) - 1, 1))


def _as_loops(weights: Integers) -> dict[str, Any]:
    """A ``[nodes, sources]`` matrix as a loop for each diagonal that holds a weight."""
    nodes, sources = weights.shape
    targets, origins = weights.nonzero()
    delays = np.unique(sources + targets - origins) if len(targets) else np.array([sources])
    carried, inside = loop_sources(sources, nodes, delays)
    modulations = np.take_along_axis(weights, carried * inside, axis=1) * inside
    return {"weights": modulations, "sources": sources, "delays": delays}
