"""The foldings, which leave a graph of Linear operations with a ReLU after all but the last."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.quantize.float_graph import Activation, Affine, FloatGraph, Linear, Op, Select

MAX_WEIGHTS = 1 << 26
"""The most weights in one layer."""


def check_weight_count(name: str, outputs: int, inputs: int) -> None:
    if outputs * inputs > MAX_WEIGHTS:
        raise ModelError(
            f"layer {name!r} needs {outputs:,} × {inputs:,} weights, and the limit for a layer is "
            f"{MAX_WEIGHTS:,}, far more than any board holds. Make it narrower."
        )


def _linear_linear(first: Linear, second: Linear) -> Op:
    check_weight_count(second.name, len(second.weights), first.weights.shape[1])
    weights = second.weights @ first.weights
    return replace(second, weights=weights, biases=second.evaluate(first.biases))


def _linear_affine(first: Linear, second: Affine) -> Op:
    weights = first.weights * second.scales[:, None]
    return replace(first, weights=weights, biases=second.evaluate(first.biases))


def _affine_linear(first: Affine, second: Linear) -> Op:
    weights = second.weights * first.scales
    return replace(second, weights=weights, biases=second.evaluate(first.shifts))


def _linear_select(first: Linear, second: Select) -> Op:
    rows = second.indices
    return replace(first, weights=first.weights[rows], biases=first.biases[rows])


def _select_linear(first: Select, second: Linear) -> Op:
    check_weight_count(second.name, len(second.weights), first.size)
    columns = np.zeros((first.size, len(second.weights)))
    np.add.at(columns, first.indices, second.weights.T)
    return replace(second, weights=columns.T)


def _activation_activation(first: Activation, second: Activation) -> Op | None:
    return first if second.function == "relu" else None


_FOLDINGS: dict[tuple[type[Op], type[Op]], Callable[[Any, Any], Op | None]] = {
    (Linear, Linear): _linear_linear,
    (Linear, Affine): _linear_affine,
    (Affine, Linear): _affine_linear,
    (Linear, Select): _linear_select,
    (Select, Linear): _select_linear,
    (Activation, Activation): _activation_activation,
}
"""For an operation and its only reader, the one operation that does the work of both."""


def fold_graph(graph: FloatGraph) -> FloatGraph:
    """The same function in layers that a core can run. A final activation is left to the host."""
    graph = _fold_pairs(graph)
    if isinstance(last := graph.ops[-1], Activation):
        graph = replace(graph, ops=graph.ops[:-1], function=last.function)
    return _fold_pairs(_with_missing_layers(graph))


def _fold_pairs(graph: FloatGraph) -> FloatGraph:
    while folded := next(filter(None, (_fold_reader(graph, op) for op in graph.ops)), None):
        graph = folded
    return graph


def _fold_reader(graph: FloatGraph, first: Op) -> FloatGraph | None:
    if len(readers := graph.readers(first.name)) != 1:
        return None
    (second,) = readers
    folding = _FOLDINGS.get((type(first), type(second)))
    if not folding or not (merged := folding(first, second)):
        return None
    ops = [
        replace(merged, inputs=first.inputs) if op is second else _reading(op, second, merged)
        for op in graph.ops
        if op is not first
    ]
    return replace(graph, ops=tuple(ops))


def _reading(op: Op, old: Op, new: Op) -> Op:
    return replace(op, inputs=tuple(new.name if name == old.name else name for name in op.inputs))


def _with_missing_layers(graph: FloatGraph) -> FloatGraph:
    """Add an identity layer wherever a ReLU, or the output, has no weights in front of it."""
    values = graph.evaluate(np.zeros((1, *graph.input_shape), np.float32))
    weighted = {op.name for op in graph.ops if isinstance(op, Linear)}

    def identity(source: str) -> Linear:
        size = values[source].size
        name = f"{source}.copy"
        check_weight_count(name, size, size)
        return Linear(name=name, inputs=(source,), weights=np.eye(size), biases=np.zeros(size))

    ops: list[Op] = []
    for op in graph.ops:
        if isinstance(op, Activation) and op.inputs[0] not in weighted:
            ops.append(identity(op.inputs[0]))
            op = replace(op, inputs=(ops[-1].name,))
        ops.append(op)
    if (last := ops[-1].name if ops else INPUT) not in weighted:
        ops.append(identity(last))
    return replace(graph, ops=tuple(ops))
