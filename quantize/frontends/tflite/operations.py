"""What each TFLite operator that computes means in the float graph.

A handler takes the builder, the operator and its inputs: a ``Traced`` for each tensor that depends
on the model's input, an array in real units for each other one, and None for each that is left
out. TFLite keeps the channels last, and the builder keeps them first.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from tflite import ActivationFunctionType, MirrorPadMode, Padding

from spikefold.quantize.frontends.tflite.file import Operator
from spikefold.quantize.graph import arithmetic, upsampling
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.traced import Traced

Handler = Callable[..., Traced]

_FUSED = {code: name for name, code in vars(ActivationFunctionType).items() if name.isupper()}


def fused_activation(graph: GraphBuilder, op: Operator, x: Traced) -> Traced:
    """Apply the activation that many operators carry among their options."""
    if not hasattr(op.options, "FusedActivationFunction"):
        return x
    name = _FUSED[op.option("FusedActivationFunction")]
    if name not in ("NONE", *HANDLERS):
        raise Unsupported(f"ends in {name}, which is not supported")
    return x if name == "NONE" else HANDLERS[name](graph, op, x)


def _plain(operation: Callable[..., Traced], **settings: Any) -> Handler:
    """The handler of an operator that has no options of its own."""
    return lambda graph, op, *inputs: operation(graph, *inputs, **settings)


def _fixed_weights(handler: Handler, *, varying: int = 0) -> Handler:
    """Let only the operator's input with the number ``varying`` depend on the model's input."""

    def handle(graph: GraphBuilder, op: Operator, *inputs: Any) -> Traced:
        if any(isinstance(x, Traced) for place, x in enumerate(inputs) if place != varying):
            raise Unsupported("has weights or settings that depend on the input")
        return handler(graph, op, *inputs)

    return handle


def _clip(low: float, high: float) -> Handler:
    return _plain(GraphBuilder.clip, low=low, high=high)


def _channels_first(x: Traced) -> Traced:
    return x.viewed(np.moveaxis(x.layout, -1, 1))


def _channels_last(x: Traced) -> Traced:
    return x.viewed(np.moveaxis(x.layout, 1, -1))


def _pair(op: Operator, option: str) -> tuple[int, ...]:
    return op.option(option.format("H")), op.option(option.format("W"))


def _padding(op: Operator, lengths: Sequence[int], spans: Sequence[int]) -> list[tuple[int, int]]:
    """'Same' padding, for a kernel that covers ``spans``, puts its odd position at the end."""
    if op.option("Padding") == Padding.VALID:
        return [(0, 0), (0, 0)]
    totals = [
        max(span - 1 - (length - 1) % stride, 0)
        for length, span, stride in zip(lengths, spans, _pair(op, "Stride{}"), strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _fully_connected(
    graph: GraphBuilder, op: Operator, x: Traced, weights: Any, bias: Any = None
) -> Traced:
    if op.option("WeightsFormat"):
        raise Unsupported("has shuffled weights: export it with a current converter")
    _, inputs = weights.shape
    rows = x.shape[:-1] if op.option("KeepNumDims") else (-1,)
    y = graph.linear(x.reshape((*rows, inputs)), weights)
    return y if bias is None else graph.affine(y, shift=bias)


def _batch_matmul(graph: GraphBuilder, op: Operator, left: Any, right: Any) -> Traced:
    left = arithmetic.transposed(left) if op.option("AdjX") else left
    right = arithmetic.transposed(right) if op.option("AdjY") else right
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"it multiplies {left.shape} by {right.shape}")
    return arithmetic.matmul(graph, left, right)


def _conv(
    graph: GraphBuilder, op: Operator, x: Traced, weights: Any, bias: Any = None, *blocks: Any
) -> Traced:
    """Weights are ``[channels, rows, columns, inputs]``, or ``[1, rows, columns, channels]``.

    ``with_dilations`` gives ``blocks`` to a convolution that it has put back together.
    """
    weights = weights.transpose((3, 0, 1, 2) if "DEPTHWISE" in op.kind else (0, 3, 1, 2))
    stride, dilation = _pair(op, "Stride{}"), _pair(op, "Dilation{}Factor")
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weights.shape[2:], dilation, strict=True)]
    padding = _padding(op, x.shape[1:3], spans)
    if blocks:
        plain = max(*stride, *dilation) == 1 and not np.any(padding)
        dilation, padded, cropped = blocks
        padding, stride = padded - cropped, (1,) * len(dilation)
        if not plain or np.min(padding) < 0:
            raise Unsupported("reads SPACE_TO_BATCH_ND in a way that is no dilated convolution")
        weights = weights.squeeze(2) if len(dilation) == 1 else weights
    groups = x.shape[-1] // weights.shape[1]
    y = graph.conv(_channels_first(x), weights, bias, stride, padding, dilation, groups)
    return _channels_last(y)


def _transpose_conv(
    graph: GraphBuilder, op: Operator, shape: Any, weights: Any, x: Traced, bias: Any = None
) -> Traced:
    """Weights are ``[channels, rows, columns, inputs]``, and ``shape`` is the result's."""
    stride, kernel, lengths = _pair(op, "Stride{}"), weights.shape[1:3], shape[1:3]
    # The padding is that of the convolution which would take the result back to the input's size.
    before = np.array(_padding(op, lengths, kernel))[:, 0]
    uncropped = (np.array(x.shape[1:3]) - 1) * stride + kernel
    crops = np.stack([before, uncropped - before - lengths], axis=1).tolist()
    weights = weights.transpose(3, 0, 1, 2)
    y = upsampling.conv_transpose(graph, _channels_first(x), weights, bias, stride, crops)
    return _channels_last(y)


def _resize(graph: GraphBuilder, op: Operator, x: Traced, size: Any) -> Traced:
    aligned, centred = op.option("AlignCorners"), op.option("HalfPixelCenters")
    if aligned and centred:
        raise ValueError("it both aligns the corners and centres the pixels")
    if op.kind == "RESIZE_BILINEAR":
        method, if_centred = "linear", "half_pixel"
    else:
        method, if_centred = "round_prefer_ceil" if aligned else "floor", "tf_half_pixel_for_nn"
    coordinates = "align_corners" if aligned else if_centred if centred else "asymmetric"
    y = upsampling.resize(graph, _channels_first(x), size.tolist(), method, coordinates)
    return _channels_last(y)


def _pool(graph: GraphBuilder, op: Operator, x: Traced) -> Traced:
    kernel = op.option("FilterHeight"), op.option("FilterWidth")
    pool = partial(graph.avg_pool, count_include_pad=False)
    y = (graph.max_pool if op.kind == "MAX_POOL_2D" else pool)(
        _channels_first(x),
        kernel,
        stride=_pair(op, "Stride{}"),
        padding=_padding(op, x.shape[1:3], kernel),
    )
    return _channels_last(y)


def _reduce(kind: str, graph: GraphBuilder, op: Operator, x: Traced, axes: Any) -> Traced:
    return graph.reduce(x, axes.ravel().tolist(), kind, op.option("KeepDims"))


def _pad(graph: GraphBuilder, op: Operator, x: Traced, widths: Any, value: Any = None) -> Traced:
    mode = "constant"
    if op.kind == "MIRROR_PAD":
        mode = "reflect" if op.option("Mode") == MirrorPadMode.REFLECT else "symmetric"
    return graph.pad(x, widths.tolist(), 0 if value is None else value.item(), mode)


def _add_all(graph: GraphBuilder, op: Operator, *terms: Any) -> Traced:
    first_traced = sorted(terms, key=lambda term: not isinstance(term, Traced))
    return reduce(partial(arithmetic.add, graph), first_traced)


def _softmax(graph: GraphBuilder, op: Operator, x: Traced) -> Traced:
    beta = op.option("Beta")
    return graph.activation(x if beta == 1 else graph.affine(x, beta), "softmax", -1)


def _cast(graph: GraphBuilder, op: Operator, x: Traced) -> Traced:
    (source,), (result,) = op.inputs, op.outputs
    if "float" not in result.dtype or (source and source.quantized):
        raise Unsupported(f"converts to {result.dtype}, which is not supported")
    return x


HANDLERS: dict[str, Handler] = {
    "FULLY_CONNECTED": _fixed_weights(_fully_connected),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _fixed_weights(_conv),
    "DEPTHWISE_CONV_2D": _fixed_weights(_conv),
    "TRANSPOSE_CONV": _fixed_weights(_transpose_conv, varying=2),
    "RESIZE_NEAREST_NEIGHBOR": _fixed_weights(_resize),
    "RESIZE_BILINEAR": _fixed_weights(_resize),
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
    "MEAN": _fixed_weights(partial(_reduce, "mean")),
    "SUM": _fixed_weights(partial(_reduce, "sum")),
    "REDUCE_MAX": _fixed_weights(partial(_reduce, "max")),
    "PAD": _fixed_weights(_pad),
    "PADV2": _fixed_weights(_pad),
    "MIRROR_PAD": _fixed_weights(_pad),
    "ADD": _plain(arithmetic.add),
    "ADD_N": _add_all,
    "SUB": _plain(arithmetic.subtract),
    "MUL": _plain(arithmetic.multiply),
    "DIV": _plain(arithmetic.divide),
    "NEG": _plain(arithmetic.negate),
    "CONCATENATION": lambda graph, op, *xs: arithmetic.concatenate(graph, xs, op.option("Axis")),
    "PACK": lambda graph, op, *xs: arithmetic.stack(graph, xs, op.option("Axis")),
    "RELU": _clip(0, np.inf),
    "RELU6": _clip(0, 6),
    "RELU_0_TO_1": _clip(0, 1),
    "RELU_N1_TO_1": _clip(-1, 1),
    "MAXIMUM": _plain(arithmetic.maximum),
    "MINIMUM": _plain(arithmetic.minimum),
    "LEAKY_RELU": lambda graph, op, x: graph.leaky_relu(x, op.option("Alpha")),
    "ABS": _plain(arithmetic.absolute),
    "PRELU": _fixed_weights(_plain(GraphBuilder.leaky_relu)),
    "LOG": _plain(GraphBuilder.log),
    "LOGISTIC": _plain(GraphBuilder.activation, function="sigmoid"),
    "TANH": _plain(GraphBuilder.activation, function="tanh"),
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _plain(GraphBuilder.activation, function="log_softmax", axis=-1),
    "CAST": _cast,
}

SHAPE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "ADD": lambda op, left, right: left + right,
    "SUB": lambda op, left, right: left - right,
    "MUL": lambda op, left, right: left * right,
    "FLOOR_DIV": lambda op, left, right: left // right,
    "FLOOR_MOD": lambda op, left, right: left % right,
    "REDUCE_PROD": lambda op, x, axes: x.prod(tuple(axes.ravel()), keepdims=op.option("KeepDims")),
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.option("Axis")),
    "PACK": lambda op, *parts: np.stack(parts, op.option("Axis")),
}
"""The operators with which a model computes shapes, from constants and other shapes."""
