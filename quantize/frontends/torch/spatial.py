"""torch's operations on feature maps: convolution, upsampling, pooling, padding and joining."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from spikefold.quantize.graph import arithmetic, upsampling
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.traced import Traced

_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


def _batched(axes: int, handler: Callable[..., Traced]) -> Callable[..., Traced]:
    """Let a handler take one sample with no axis for the batch too, as torch does."""

    def handle(graph: GraphBuilder, x: Any, *args: Any, **kwargs: Any) -> Traced:
        if any(isinstance(operand, Traced) for operand in (*args, *kwargs.values())):
            raise Unsupported("takes weights that depend on the input, which is not supported")
        if len(x.shape) > axes + 1:
            return handler(graph, x, *args, **kwargs)
        y = handler(graph, x.viewed(x.layout[None]), *args, **kwargs)
        return y.viewed(y.layout[0])

    return handle


def _with_indices(handler: Callable[..., Traced]) -> Callable[..., tuple[Traced, Unsupported]]:
    """Add a max-pool's second result, the indices, which is refused only if it is read."""
    return lambda *args, **kwargs: (
        handler(*args, **kwargs),
        Unsupported("reads where each maximum lies, which is not supported"),
    )


def _conv(
    graph: GraphBuilder,
    x: Traced,
    weights: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Traced:
    if isinstance(padding, str):
        total = np.multiply(dilation, np.subtract(weights.shape[2:], 1))
        padding = np.stack([total // 2, total - total // 2], axis=1) if padding == "same" else 0
    return graph.conv(x, weights, bias, stride, padding, dilation, groups)


def _convolution(graph: GraphBuilder, *args: Any) -> Traced:
    *usual, dilation, transposed, output_padding, groups = args[:9]
    axes = len(usual[1].shape) - 2
    if transposed:
        convolve = _batched(axes, upsampling.conv_transpose)
        return convolve(graph, *usual, output_padding, groups, dilation)
    return _batched(axes, GraphBuilder.conv)(graph, *usual, dilation, groups)


def _resize(
    method: str, coordinates: str, graph: GraphBuilder, x: Traced, size: Any, *factors: Any
) -> Traced:
    """torch gives the factors as one list in place of the size, or one by one beside it."""
    factors = tuple(factors[0] or ()) if factors and isinstance(factors[0], list) else factors
    if factors and all(factors):
        size = upsampling.scaled_size(x.shape[2:], factors)
    return upsampling.resize(graph, x, size, method, coordinates)


def _interpolate(graph: GraphBuilder, x: Traced, size: Any, corners: bool, *factors: Any) -> Traced:
    return _resize("linear", "align_corners" if corners else "half_pixel", graph, x, size, *factors)


def _other_resize(*_: Any) -> Traced:
    raise Unsupported(upsampling.OTHER_METHOD)


def _reduce(
    kind: str, graph: GraphBuilder, x: Traced, dim: Any = None, keepdim: bool = False, **_: Any
) -> Traced:
    axes = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return graph.reduce(x, axes, kind, keepdim)


def _pad(
    graph: GraphBuilder, x: Traced, pad: list[int], mode: str = "constant", value: Any = None
) -> Traced:
    last_first = np.pad(pad, (0, 2 * len(x.shape) - len(pad))).reshape(-1, 2)
    return graph.pad(x, last_first[::-1].tolist(), value or 0, _PAD_MODES.get(mode, mode))


def _for_axes(n: int) -> dict[str, Callable[..., Any]]:
    """The handlers of the operations on maps with ``n`` spatial axes."""

    def adaptive(kind: str) -> Callable[..., Traced]:
        return _batched(n, lambda graph, x, size: graph.adaptive_pool(x, size, kind))

    return {
        f"conv{n}d": _batched(n, _conv),
        f"upsample_nearest{n}d": partial(_resize, "floor", "asymmetric"),
        f"upsample_nearest_exact{n}d": partial(_resize, "floor", "tf_half_pixel_for_nn"),
        f"max_pool{n}d": _batched(n, GraphBuilder.max_pool),
        f"max_pool{n}d_with_indices": _with_indices(_batched(n, GraphBuilder.max_pool)),
        f"avg_pool{n}d": _batched(n, GraphBuilder.avg_pool),
        f"adaptive_avg_pool{n}d": adaptive("mean"),
        f"adaptive_max_pool{n}d": _with_indices(adaptive("max")),
    }


SPATIAL_HANDLERS: dict[str, Callable[..., Any]] = {
    **_for_axes(1),
    **_for_axes(2),
    "convolution": _convolution,
    "upsample_linear1d": _interpolate,
    "upsample_bilinear2d": _interpolate,
    **{
        f"upsample_{kind}": _other_resize for kind in ("bicubic2d", "bicubic2d_aa", "bilinear2d_aa")
    },
    "mean": partial(_reduce, "mean"),
    "sum": partial(_reduce, "sum"),
    "amax": partial(_reduce, "max"),
    "max.dim": _with_indices(partial(_reduce, "max")),
    "pad": _pad,
    "constant_pad_nd": lambda graph, x, pad, value=0: _pad(graph, x, pad, value=value),
    "cat": arithmetic.concatenate,
    "stack": arithmetic.stack,
}
