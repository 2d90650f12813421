"""Keeps the grids that a quantized model was trained for, so that nothing is rounded twice.

A layer's weights are kept if each channel's are whole multiples of one unit. Its levels are kept
by giving each neuron the slope and the bias whose ticks fall on the model's own thresholds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding
from spikefold.network.layer import Layer
from spikefold.network.neurons import Integrator, Neuron, Ramp
from spikefold.network.node import Integers
from spikefold.network.preprocessing import Floats
from spikefold.network.widths import WEIGHT_BITS, bias_bits, slope_bits
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals, chunks
from spikefold.quantize.graph.levels import Levels
from spikefold.quantize.graph.simplify import narrow_biases
from spikefold.quantize.rounding.charges import ChargeFit, CodedValues
from spikefold.quantize.rounding.grids import Grid, by_channel, input_grid

_NOISE = 2e-4
"""How far float32 may have moved a weight from its integer."""
_MOST_MAGNITUDES = 1024  # A channel with more different weights than this is not on a grid.
_ROUNDING_ERROR = 1 / 12  # The mean squared error of rounding to whole codes.
_NUDGES = (0, -1, 1, -2, 2)
_FEW_LEVELS = 3  # In so short a window, a slope that is too steep moves few thresholds.


@dataclass(frozen=True, eq=False)
class WholeWeights:
    """A layer's weights as integers. ``units`` is the real value of a 1 in each channel."""

    op: FloatLayer
    integers: Reals
    """``[channels, weights]``, with the branches side by side."""
    units: Reals

    @classmethod
    def of(
        cls, op: FloatLayer, steps: Sequence[Reals], largest: int, *, shared: bool = False
    ) -> Self | None:
        """Find integers of at most ``largest``, for inputs with these steps, or return None."""
        rows = []
        for kernel, step in zip(op.kernels, steps, strict=True):
            each = kernel.maps(np.broadcast_to(step, (1, math.prod(kernel.view))))[:, 0, 0, 0]
            each = each.reshape(kernel.groups, -1).repeat(len(op.biases) // kernel.groups, axis=0)
            rows.append((kernel.weights * each[:, :, None, None]).reshape(len(each), -1))
        weights, units = np.hstack(rows), []
        for row in [weights] if shared else weights:
            if (unit := _unit(row, largest)) is None:
                return None
            units.append(unit)
        found = np.broadcast_to(units, len(weights))
        found = np.where(found > 0, found, found.max() or 1)
        whole = cls(op, np.rint(weights / found[:, None]), found)
        return whole if whole.bits in WEIGHT_BITS else None

    @property
    def bits(self) -> int:
        return max(int(max(self.integers.max(), -1 - self.integers.min())).bit_length() + 1, 2)

    def most_multiples(self, bits: int) -> Reals:
        """Return the greatest number by which each channel's integers can be multiplied."""
        top = 1 << (bits - 1)
        highest, lowest = self.integers.max(axis=1), self.integers.min(axis=1)
        return np.minimum((top - 1) // np.maximum(highest, 1), top // np.maximum(-lowest, 1))

    def offsets(self, sources: Sequence[CodedValues]) -> Reals:
        """Return each neuron's real potential when all of its inputs are silent."""
        maps = (
            kernel.potentials(source.low[None], kernel.size, np.float64)[..., 0]
            for kernel, source in zip(self.op.kernels, sources, strict=True)
            if source.low.any()
        )
        return sum(maps, self.op.biases)

    def layer(
        self,
        sources: Sequence[CodedValues],
        bits: int,
        multiples: Reals,
        biases: Reals,
        neuron: Neuron,
    ) -> Layer:
        op, integers = self.op, (self.integers * multiples[:, None]).astype(np.int8)
        ends = np.cumsum([kernel.weights[0].size for kernel in op.kernels])[:-1]
        limit = _bias_limit(sources, bits)
        return Layer(
            name=op.name,
            inputs=op.inputs,
            weight_bits=bits,
            biases=narrow_biases(biases.clip(-limit, limit)).astype(np.int32),
            size=op.unpooled_shape[1:],
            branches=tuple(
                kernel.rounded(part.reshape(kernel.weights.shape), 0)
                for kernel, part in zip(op.kernels, np.split(integers, ends, axis=1), strict=True)
            ),
            pool=op.pool,
            neuron=neuron,
        )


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
            whole = _trained_weights(graph, op, shared=op is last and not own_scales)
            if whole:
                own.weights[op.name] = whole.bits
            if isinstance(op.neuron, Levels):
                own.times[op.name] = op.neuron.window.bit_length()
                if whole and op.neuron.window > 1:
                    own.weights[op.name] = max(whole.bits, _bits_for_slopes(whole, op.neuron))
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
        # An encoding rounds to the nearest code, in float32, and a tie to the even one.
        moves = own.levels.thresholds - np.arange(grid.window) - 0.5
        ties = np.sign(moves - np.rint(2 * moves) / 2)
        noise = 4 * np.finfo(np.float32).eps * (grid.window + np.abs(own.low / own.step).max())
        move = np.mean(np.rint(2 * moves) / 2) + (0 if np.ptp(ties) else ties[0] * noise)
        low, step = (v if np.ptp(v) else v[:1] for v in (own.low + move * own.step, own.step))
        return Grid(low, step, grid.window).encoding(graph.input_shape), grid
    if not _needs_one_step(graph, INPUT):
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
    whole = _fitting_weights(graph, op, sources, bits)
    if not (levels or whole or _needs_one_step(graph, op.name)):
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
        node = _ramps_on(whole, sources, bits, thresholds, seen)
        parts = chunks(len(exact), math.prod(op.unpooled_shape))
        codes = np.concatenate([node.evaluate(*(s.codes[p] for s in sources)) for p in parts])
        choices.append(_OnGrid(node, codes, exact, grid))
    # Gentle slopes can be far from whole numbers. Other weights may then do much better.
    if not choices or choices[0].error > 2 * _ROUNDING_ERROR:
        rounded = _rounded_on(op, sources, bits, thresholds, grid)
        other = rounded and _OnGrid(*rounded, exact, grid)
        if other and not (choices and 2 * other.error > choices[0].error):
            return other
    return choices[0] if choices else None


def kept_last_layer(
    graph: FloatGraph, sources: Sequence[CodedValues], bits: int, *, shared: bool
) -> tuple[Layer, Reals] | None:
    """Return the last layer with the model's own integers, and each channel's unit, or None."""
    op = graph.layers[-1]
    if not (whole := _fitting_weights(graph, op, sources, bits, shared=shared)):
        return None
    biases = whole.offsets(sources) / whole.units[:, None, None]
    multiples = np.ones(len(biases))
    if not np.allclose(biases, np.rint(biases), rtol=0, atol=0.01):  # Spare bits refine a bias.
        most = whole.most_multiples(bits)
        multiples *= most.min() if shared else most
    biases = np.rint(biases * multiples[:, None, None])
    if np.abs(biases).max() > _bias_limit(sources, bits):
        return None
    return whole.layer(sources, bits, multiples, biases, Integrator()), whole.units / multiples


def _unit(weights: Reals, largest: int) -> float | None:
    """Return the greatest unit of which all weights are multiples, or 0 if all of them are 0."""
    if not (top := np.abs(weights).max()):
        return 0.0
    shares = np.unique(np.round(np.abs(weights) / top, 7))
    if len(shares) > _MOST_MAGNITUDES:
        return None
    tried = np.arange(1, min(largest, 1 << (WEIGHT_BITS[-1] - 1)) + 1)
    integers = tried[:, None] * shares
    fitting = tried[np.abs(integers - np.rint(integers)).max(axis=1) <= _NOISE]
    return float(top / fitting[0]) if len(fitting) else None


def _trained_weights(
    graph: FloatGraph, op: FloatLayer, *, shared: bool = False
) -> WholeWeights | None:
    """Return a layer's integers, given that all values of a source will have one step."""
    if not graph.largest_weight or graph.has_membranes:
        return None
    own = graph.input_levels
    steps = [own.step if own and name == INPUT else np.ones(1) for name in op.inputs]
    return WholeWeights.of(op, steps, graph.largest_weight, shared=shared)


def _needs_one_step(graph: FloatGraph, name: str) -> bool:
    """Whether a layer with trained integers sums several channels of the layer called ``name``."""
    readers = (_trained_weights(graph, op) for op in graph.layers if name in op.inputs)
    return any(
        np.count_nonzero(kernel.weights.any(axis=(2, 3)), axis=1).max() > 1
        for whole in filter(None, readers)
        for kernel in whole.op.kernels
    )


def _fitting_weights(
    graph: FloatGraph,
    op: FloatLayer,
    sources: Sequence[CodedValues],
    bits: int,
    *,
    shared: bool = False,
) -> WholeWeights | None:
    """Return a layer's integers for the steps that its sources did get, if they fit ``bits``."""
    if not _trained_weights(graph, op, shared=shared):
        return None
    steps = [source.as_branch_input(may_choose=False).inputs.default_step for source in sources]
    whole = WholeWeights.of(op, steps, graph.largest_weight, shared=shared)
    return whole if whole and whole.bits <= bits else None


def _bits_for_slopes(whole: WholeWeights, levels: Levels) -> int:
    """Return the weight bits whose slopes are steep enough for a layer's levels."""
    slopes = 1 / whole.units
    # A neuron with a still steeper slope is as good as constant.
    steepest = min(slopes.max(), 4 * np.median(slopes))
    fitting = (bits for bits in WEIGHT_BITS if steepest < 1 << slope_bits(bits))
    return next(fitting, WEIGHT_BITS[-1])


def _bias_limit(sources: Sequence[CodedValues], bits: int) -> int:
    window = max(source.window for source in sources)
    return (1 << (bias_bits(bits, window.bit_length()) - 1)) - 1


def _shared_grid(op: FloatLayer, values: Reals, window: int) -> Grid:
    """Choose one grid for all channels of a layer that the model gave no levels."""
    grid = input_grid(by_channel(values, 1).values, window, np.ones(1))
    if not op.neuron:
        return grid
    top = grid.low + grid.step * grid.window
    top = top if op.ceilings is None else np.minimum(top, op.ceilings[0])
    low = np.maximum(grid.low, 0)
    return replace(grid, low=low, step=(top - low) / grid.window)


def _ramps_on(
    whole: WholeWeights,
    sources: Sequence[CodedValues],
    bits: int,
    thresholds: Reals,
    seen: NDArray[np.intp],
) -> Layer:
    """Make the layer whose ticks are nearest to the thresholds, where the ``seen`` codes lie.

    The thresholds are seldom a whole number of counts apart. If there are bits to spare, a
    multiple of a neuron's integers can bring them nearer to that.
    """
    offsets, units, window = whole.offsets(sources), whole.units, len(thresholds)
    centres = offsets[:, offsets.shape[1] // 2, offsets.shape[2] // 2]
    wanted = np.ceil((thresholds - centres[:, None]) / units[:, None])
    counts = np.array([np.bincount(column, minlength=window + 1) for column in seen.T])
    shares = counts[:, :-1] + counts[:, 1:] + 1e-3
    spacings = np.ptp(thresholds) / (window - 1) / units if window > 1 else np.ones(len(units))
    steepest = (1 << slope_bits(bits)) - 1

    tried = np.arange(1, 1 << (bits - 1))[:, None]
    drifts = np.abs(np.rint(tried * spacings).clip(1, steepest) / tried - spacings)
    best = 1 + np.where(tried <= whole.most_multiples(bits), drifts, np.inf).argmin(axis=0)
    options, errors = [], []
    for multiples in (np.ones(len(units)), best):
        for rounded in (np.floor, np.ceil):
            slopes = rounded(multiples * spacings).clip(1, steepest)
            ticks, each = slopes[:, None] * np.arange(1, window + 1), multiples[:, None]
            middle = np.average(ticks - each * wanted + (each - 1) / 2, axis=1, weights=shares)
            for biases in (np.rint(middle) + nudge for nudge in _NUDGES):
                options.append((multiples, slopes, biases))
                moves = np.abs(np.ceil((ticks - biases[:, None]) / each) - wanted)
                errors.append((moves * shares).sum(axis=1))
    multiples, slopes, biases = np.array(options)[np.argmin(errors, 0), :, np.arange(len(units))].T

    # Where padding or a bias differs from the centre's, all thresholds move by the same count.
    moved = np.ceil((thresholds[window // 2] - offsets) / units[:, None, None])
    maps = biases + multiples * (wanted[:, window // 2] - moved.T)
    neuron = Ramp(slopes=slopes.astype(np.int32), window=window)
    return whole.layer(sources, bits, multiples, maps.T, neuron)


def _rounded_on(
    op: FloatLayer, sources: Sequence[CodedValues], bits: int, thresholds: Reals, grid: Grid
) -> tuple[Layer, Integers] | None:
    """Round a layer's weights in units that divide its step. Return None if they are too coarse."""
    charge, low = ChargeFit(op, sources, bits), grid.low.repeat(len(op.biases))
    units = np.maximum(charge.weight_fit.units(shared=False), charge.smallest_units(low))
    slopes = np.clip(grid.step // units, 1, (1 << slope_bits(bits)) - 1)
    if grid.window > _FEW_LEVELS and (units > grid.step).any():
        return None
    if grid.window > 1:
        units = np.maximum(units, grid.step / slopes)
    low = thresholds.mean() - grid.window / 2 * slopes * units
    charge.fix_weights(charge.weight_fit.round(units), low)
    return charge.spiking(slopes, grid.window)
