"""Deciding which of a quantized model's saturations the float graph must keep.

Each integer tensor saturates at the ends of its range. Mostly that is a harmless by-product, but a
converter may also leave out a ReLU or a ReLU6 because the range does its work.
"""

from collections.abc import Callable, Container

import numpy as np

from spikefold.network.preprocessing import Floats
from spikefold.quantize.frontends.probing import CHECKED_SAMPLES
from spikefold.quantize.frontends.tflite.file import Operator, Tensor
from spikefold.quantize.graph.float_graph import FloatGraph

_HARMLESS = 0.025
"""The error that is let pass, as a share of the outputs' standard deviation."""
_MAY_OVERFLOW = frozenset(
    {
        *("FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
        *("ADD", "SUB", "MUL", "DIV", "SUM", "RELU", "LEAKY_RELU", "PRELU"),
    }
)


def with_needed_saturation(
    plain: FloatGraph,
    translate: Callable[[Container[Tensor]], FloatGraph],
    operators: list[Operator],
    x: Floats,
) -> FloatGraph:
    """The cheapest graph that does on the samples ``x`` what the saturating model does.

    ``plain`` has no saturation. A clip from 0 upwards costs nothing, as a layer's window does it.
    Any other clip may cost a layer of its own.
    """
    if not (every := _saturating(operators)):
        return plain
    x, exact = x[:CHECKED_SAMPLES], translate(every)
    expected = exact.run(x)

    def is_near(graph: FloatGraph) -> bool:
        return np.mean((graph.run(x) - expected) ** 2) <= _HARMLESS**2 * expected.var(axis=0).mean()

    if is_near(plain):
        return plain
    unsigned = translate({tensor for tensor in every if tensor.span[0] == 0})
    return unsigned if is_near(unsigned) else exact


def _saturating(operators: list[Operator]) -> set[Tensor]:
    """The quantized tensors that can overflow, the input and a final function's result aside."""
    computed = set()
    for op in operators:
        if op.kind in _MAY_OVERFLOW or ("QUANTIZE" in op.kind and op.inputs[0] in computed):
            computed.add(op.outputs[0])
    return {tensor for tensor in computed if tensor.quantized}
