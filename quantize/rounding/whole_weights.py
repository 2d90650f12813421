"""Finds the integers that a quantized model's weights were trained as.

The float graph holds only real weights, into which batch norms and scales are folded. A layer has
whole weights if those of each channel are whole multiples of one unit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from spikefold.network import INPUT
from spikefold.network.layer import Layer
from spikefold.network.neurons import Neuron
from spikefold.network.widths import WEIGHT_BITS, bias_bits
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer, Reals
from spikefold.quantize.graph.simplify import narrow_biases
from spikefold.quantize.rounding.charges import CodedValues

_NOISE = 2e-4
"""How far float32 may have moved a weight from its integer."""
_MOST_MAGNITUDES = 1024  # A channel with more different weights than this is not on a grid.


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
        """Find integers of at most ``largest``, or return None if the weights are on no such grid.

        ``steps`` holds the real value of one code for each branch's inputs. With ``shared``, all
        channels must have the same unit.
        """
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
        """Make the integer layer, with each channel's integers multiplied by its multiple."""
        op, integers = self.op, (self.integers * multiples[:, None]).astype(np.int8)
        ends = np.cumsum([kernel.weights[0].size for kernel in op.kernels])[:-1]
        limit = bias_limit(sources, bits)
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


def trained_weights(
    graph: FloatGraph, op: FloatLayer, *, shared: bool = False
) -> WholeWeights | None:
    """Return a layer's integers, assuming that each layer it reads has one step for all codes."""
    if not graph.largest_weight or graph.has_membranes:
        return None
    own = graph.input_levels
    steps = [own.step if own and name == INPUT else np.ones(1) for name in op.inputs]
    return WholeWeights.of(op, steps, graph.largest_weight, shared=shared)


def needs_one_step(graph: FloatGraph, name: str) -> bool:
    """Whether all channels of the layer called ``name`` must have the same step.

    They must if a layer with whole weights sums several of them. With a step for each channel,
    those weights would no longer be whole.
    """
    readers = (trained_weights(graph, op) for op in graph.layers if name in op.inputs)
    return any(
        np.count_nonzero(kernel.weights.any(axis=(2, 3)), axis=1).max() > 1
        for whole in filter(None, readers)
        for kernel in whole.op.kernels
    )


def fitting_weights(
    graph: FloatGraph,
    op: FloatLayer,
    sources: Sequence[CodedValues],
    bits: int,
    *,
    shared: bool = False,
) -> WholeWeights | None:
    """Return a layer's integers for the real steps of its sources, if they fit ``bits``."""
    if not trained_weights(graph, op, shared=shared):
        return None
    steps = [source.as_branch_input(may_choose=False).inputs.default_step for source in sources]
    whole = WholeWeights.of(op, steps, graph.largest_weight, shared=shared)
    return whole if whole and whole.bits <= bits else None


def bias_limit(sources: Sequence[CodedValues], bits: int) -> int:
    """Return the largest bias that a layer can hold, given its sources and its weight bits."""
    window = max(source.window for source in sources)
    return (1 << (bias_bits(bits, window.bit_length()) - 1)) - 1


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
