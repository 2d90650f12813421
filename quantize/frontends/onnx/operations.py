"""What each ONNX operation means in the float graph.

A handler takes the builder, the node and its inputs: a ``Traced`` for each tensor that depends on
the model's input, an array for each other one, and None for each that is left out. It returns the
node's first output.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.reference import (
    FLOAT_TYPES,
    padding,
    resizing,
    softmax_rows,
    transposed_padding,
)
from spikefold.quantize.graph import arithmetic, upsampling
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.traced import Traced

Handler = Callable[..., Traced]

VIEWS = frozenset(
    {
        *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
        *("Slice", "Gather", "Split", "DepthToSpace", "SpaceToDepth"),
    }
)
"""Operations that only move their first input's elements, and so can be run on its layout."""

_UNBOUNDED = 6e4  # Exporters write the largest number of a type, even float16, for no bound.


def _plain(operation: Callable[..., Traced], **settings: Any) -> Handler:
    """The handler of a node that has no attributes."""
    return lambda graph, node, *inputs: operation(graph, *inputs, **settings)


def _fixed_weights(handler: Handler) -> Handler:
    """Let only a node's first input depend on the model's input."""

    def handle(graph: GraphBuilder, node: Node, x: Any, *others: Any) -> Traced:
        if any(isinstance(other, Traced) for other in others):
            raise Unsupported("has weights or settings that depend on the input")
        return handler(graph, node, x, *others)

    return handle


def _check_product(left: Any, right: Any) -> None:
    if left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"it multiplies {left.shape} by {right.shape}")


def _matmul(graph: GraphBuilder, node: Node, left: Any, right: Any) -> Traced:
    _check_product(left, right)
    return arithmetic.matmul(graph, left, right)


def _gemm(graph: GraphBuilder, node: Node, left: Any, right: Any, bias: Any = None) -> Traced:
    get = node.attributes.get
    left = left.transpose((1, 0)) if get("transA") else left
    right = right.transpose((1, 0)) if get("transB") else right
    _check_product(left, right)
    return arithmetic.gemm(graph, left, right, bias, get("alpha", 1.0), get("beta", 1.0))


def _sum(graph: GraphBuilder, node: Node, *terms: Any) -> Traced:
    first_traced = sorted(terms, key=lambda term: not isinstance(term, Traced))
    total = reduce(partial(arithmetic.add, graph), first_traced)
    return total if node.kind == "Sum" else graph.affine(total, 1 / len(terms))


def _geometry(node: Node, x: Traced, kernel: Any) -> dict[str, Any]:
    return {
        "stride": node.attributes.get("strides", 1),
        "dilation": node.attributes.get("dilations", 1),
        "padding": padding(node, x.shape[2:], kernel),
    }


def _conv(graph: GraphBuilder, node: Node, x: Traced, weights: Any, bias: Any = None) -> Traced:
    geometry = _geometry(node, x, weights.shape[2:])
    return graph.conv(x, weights, bias, groups=node.attributes.get("group", 1), **geometry)


def _conv_transpose(
    graph: GraphBuilder, node: Node, x: Traced, weights: Any, bias: Any = None
) -> Traced:
    get = node.attributes.get
    return upsampling.conv_transpose(
        graph,
        x,
        weights,
        bias,
        stride=get("strides", 1),
        padding=transposed_padding(node, x.shape[2:], weights.shape[2:]).tolist(),
        output_padding=get("output_padding", 0),
        groups=get("group", 1),
        dilation=get("dilations", 1),
    )


def _resize(graph: GraphBuilder, node: Node, x: Traced, *settings: Any) -> Traced:
    """The channels are the second axis or, if that one is resized, the last."""
    shape, method, coordinates = resizing(node, x.shape, *settings)
    rank = len(shape)
    order = [0, rank - 1, *range(1, rank - 1)] if shape[1] != x.shape[1] else list(range(rank))
    if rank < 3 or any(shape[axis] != x.shape[axis] for axis in order[:2]):
        raise Unsupported("is supported only along the rows and columns of feature maps")
    size = [shape[axis] for axis in order[2:]]
    y = upsampling.resize(graph, x.transpose(order), size, method, coordinates)
    return y.transpose(np.argsort(order).tolist())


def _pool(graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    get, kernel = node.attributes.get, node.attributes["kernel_shape"]
    geometry = _geometry(node, x, kernel) | {"ceil_mode": bool(get("ceil_mode"))}
    if node.kind == "MaxPool":
        return graph.max_pool(x, kernel, **geometry)
    return graph.avg_pool(x, kernel, count_include_pad=bool(get("count_include_pad")), **geometry)


def _global_pool(kind: str, graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    return graph.reduce(x, range(2, len(x.shape)), kind, keepdims=True)


def _reduce(kind: str, graph: GraphBuilder, node: Node, x: Traced, axes: Any = None) -> Traced:
    get = node.attributes.get
    axes = get("axes", []) if axes is None else np.ravel(axes).tolist()
    if not axes and get("noop_with_empty_axes"):
        return x
    return graph.reduce(x, axes or range(len(x.shape)), kind, bool(get("keepdims", 1)))


def _pad(
    graph: GraphBuilder,
    node: Node,
    x: Traced,
    pads: Any = None,
    value: Any = None,
    axes: Any = None,
) -> Traced:
    get = node.attributes.get
    widths = np.zeros((len(x.shape), 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(get("pads", pads), (2, -1)).T
    value = get("value", 0.0) if value is None or not value.size else value.item()
    return graph.pad(x, widths.tolist(), value, get("mode", "constant"))


def _batch_norm(
    graph: GraphBuilder, node: Node, x: Traced, gain: Any, bias: Any, mean: Any, variance: Any
) -> Traced:
    """A node exported in training mode still holds the running statistics that eval mode uses."""
    return graph.batch_norm(x, mean, variance, node.attributes.get("epsilon", 1e-5), gain, bias)


def _clip(graph: GraphBuilder, node: Node, x: Traced, low: Any = None, high: Any = None) -> Traced:
    low, high = node.attributes.get("min", low), node.attributes.get("max", high)
    high = None if high is None or np.all(high >= _UNBOUNDED) else high
    low = None if low is None or np.all(low <= -_UNBOUNDED) else low
    return arithmetic.clamp(graph, x, low, high)


def _extreme(graph: GraphBuilder, node: Node, *operands: Any) -> Traced:
    first_traced = sorted(operands, key=lambda operand: not isinstance(operand, Traced))
    choose = arithmetic.maximum if node.kind == "Max" else arithmetic.minimum
    result: Traced = reduce(partial(choose, graph), first_traced)
    return result


def _hard_sigmoid(graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    get = node.attributes.get
    return arithmetic.hard_sigmoid(graph, x, get("alpha", 0.2), get("beta", 0.5))


def _thresholded_relu(graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    if node.attributes.get("alpha", 1.0):
        raise Unsupported
    return graph.activation(x, "relu")


def _softmax(function: str, graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    shape, axis = softmax_rows(node, x.shape)
    return graph.activation(x.reshape(shape), function, axis).reshape(x.shape)


def _concat(graph: GraphBuilder, node: Node, *parts: Any) -> Traced:
    return arithmetic.concatenate(graph, parts, node.attributes["axis"])


def _cast(graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    if (to := node.attributes["to"]) not in FLOAT_TYPES:
        raise Unsupported(f"converts to {TensorProto.DataType.Name(to)}, which is not supported")
    return x


def _cast_like(graph: GraphBuilder, node: Node, x: Any, like: Any) -> Any:
    if not isinstance(like, Traced) and like.dtype.kind != "f":
        raise Unsupported(f"converts to {like.dtype}, which is not supported")
    return x if isinstance(x, Traced) else np.asarray(x, np.float64)


def _scaler(graph: GraphBuilder, node: Node, x: Traced) -> Traced:
    offset, scale = (np.array(node.attributes[name]) for name in ("offset", "scale"))
    return graph.affine(x, scale, -offset * scale)


HANDLERS: dict[str, Handler] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Conv": _fixed_weights(_conv),
    "ConvTranspose": _fixed_weights(_conv_transpose),
    "Resize": _fixed_weights(_resize),
    "Upsample": _fixed_weights(_resize),
    "Add": _plain(arithmetic.add),
    "Sub": _plain(arithmetic.subtract),
    "Mul": _plain(arithmetic.multiply),
    "Div": _plain(arithmetic.divide),
    "Neg": _plain(arithmetic.negate),
    "Sum": _sum,
    "Mean": _sum,
    "Concat": _concat,
    "Pad": _fixed_weights(_pad),
    "MaxPool": _pool,
    "AveragePool": _pool,
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "ReduceMax": _fixed_weights(partial(_reduce, "max")),
    "ReduceMean": _fixed_weights(partial(_reduce, "mean")),
    "ReduceSum": _fixed_weights(partial(_reduce, "sum")),
    "BatchNormalization": _fixed_weights(_batch_norm),
    "Relu": _plain(GraphBuilder.activation, function="relu"),
    "Clip": _fixed_weights(_clip),
    "Max": _extreme,
    "Min": _extreme,
    "LeakyRelu": lambda graph, node, x: graph.leaky_relu(x, node.attributes.get("alpha", 0.01)),
    "Abs": _plain(arithmetic.absolute),
    "HardSigmoid": _hard_sigmoid,
    "PRelu": _fixed_weights(_plain(GraphBuilder.leaky_relu)),
    "Log": _plain(GraphBuilder.log),
    "ThresholdedRelu": _thresholded_relu,
    "Sigmoid": _plain(GraphBuilder.activation, function="sigmoid"),
    "Tanh": _plain(GraphBuilder.activation, function="tanh"),
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "Dropout": _fixed_weights(lambda graph, node, x, *_: x),
    "Cast": _cast,
    "CastLike": _cast_like,
    "ai.onnx.ml.Scaler": _scaler,
}
