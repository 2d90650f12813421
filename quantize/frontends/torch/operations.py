"""What each of torch's operations means in the float graph.

A handler takes the builder and the operation's own arguments: a ``Traced`` for each tensor that
depends on the input, and a float64 array for each other tensor. Views need no handler, and
neither does an operation that torch composes of others, such as ``clip``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from spikefold.quantize.frontends.torch.spatial import SPATIAL_HANDLERS
from spikefold.quantize.graph import arithmetic
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.traced import Traced

Handler = Callable[..., Any]

MOVES = frozenset(
    {
        *("clone", "flip", "index", "index_select", "repeat", "roll"),
        *("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"),
    }
)
"""Operations that only copy their first argument's elements, and so can be run on its layout."""


def handler_of(name: str, function: Any) -> Handler | None:
    return HANDLERS.get(f"{name}.{function._overloadname}", HANDLERS.get(name))


def _linear(graph: GraphBuilder, x: Any, weights: Any, bias: Any = None) -> Traced:
    product = arithmetic.matmul(graph, x, arithmetic.transposed(weights))
    return product if bias is None else arithmetic.add(graph, product, bias)


def _addmm(
    graph: GraphBuilder, bias: Any, left: Any, right: Any, beta: float = 1, alpha: float = 1
) -> Traced:
    return arithmetic.gemm(graph, left, right, bias, alpha, beta)


def _div(graph: GraphBuilder, left: Any, right: Any, rounding_mode: str | None = None) -> Traced:
    if rounding_mode:
        raise Unsupported("is supported only as a true division by a constant")
    return arithmetic.divide(graph, left, right)


def _batch_norm(graph: GraphBuilder, x: Any, *settings: Any) -> Traced:
    gain, bias, mean, variance, training, _, eps = settings
    if training:
        raise Unsupported(
            "uses each batch's own statistics: train it with track_running_stats=True"
        )
    if any(isinstance(setting, Traced) for setting in settings):
        raise Unsupported("takes weights that depend on the input, which is not supported")
    return graph.batch_norm(x, mean, variance, eps, gain, bias)


def _threshold(graph: GraphBuilder, x: Traced, threshold: float, value: float) -> Traced:
    if threshold != value:
        raise Unsupported
    return arithmetic.clamp(graph, x, threshold)


def _prelu(graph: GraphBuilder, x: Traced, slopes: Any) -> Traced:
    if isinstance(slopes, Traced):
        raise Unsupported("takes weights that depend on the input, which is not supported")
    return graph.leaky_relu(x, slopes)


def _softmax(
    function: str, graph: GraphBuilder, x: Traced, axis: int, *_: Any, **__: Any
) -> Traced:
    return graph.activation(x, function, axis)


def _cast(graph: GraphBuilder, x: Traced, dtype: Any = None, **_: Any) -> Traced:
    if dtype is not None and not dtype.is_floating_point:
        raise Unsupported(f"converts to {dtype}, which is not supported")
    return x


HANDLERS: dict[str, Handler] = {
    "linear": _linear,
    "matmul": arithmetic.matmul,
    "mm": arithmetic.matmul,
    "mv": arithmetic.matmul,
    "addmm": _addmm,
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "rsub": lambda graph, left, right, alpha=1: arithmetic.subtract(graph, right, left, alpha),
    "neg": arithmetic.negate,
    "mul": arithmetic.multiply,
    "div": _div,
    "native_batch_norm": _batch_norm,
    "relu": partial(GraphBuilder.activation, function="relu"),
    "clamp": arithmetic.clamp,
    "clamp_min": arithmetic.clamp,
    "hardtanh": lambda graph, x, low=-1, high=1: arithmetic.clamp(graph, x, low, high),
    "clamp_max": arithmetic.minimum,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "threshold": _threshold,
    "leaky_relu": lambda graph, x, slope=0.01: graph.leaky_relu(x, slope),
    "abs": arithmetic.absolute,
    "hardsigmoid": arithmetic.hard_sigmoid,
    "prelu_kernel": _prelu,
    "log": GraphBuilder.log,
    "sigmoid": partial(GraphBuilder.activation, function="sigmoid"),
    "tanh": partial(GraphBuilder.activation, function="tanh"),
    "softmax": partial(_softmax, "softmax"),
    "log_softmax": partial(_softmax, "log_softmax"),
    "to_copy": _cast,
    "copy": _cast,
    **SPATIAL_HANDLERS,
}
"""By the operation's name, or by ``name.overload`` where its overloads differ in meaning."""
