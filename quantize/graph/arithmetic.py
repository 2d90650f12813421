"""Arithmetic as frameworks spell it, where either operand may be a constant.

An operand is a ``Traced`` if it depends on the input, and otherwise an array or a number. At least
one operand of each operation is traced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import MULTIPLIES_BRANCHES, Unsupported
from spikefold.quantize.graph.traced import Traced


def transposed(x: Any) -> Any:
    """``x`` with its last two axes swapped. A vector stays as it is."""
    rank = len(x.shape)
    return x.transpose([*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x


def matmul(graph: GraphBuilder, left: Any, right: Any) -> Traced:
    on_left = isinstance(left, Traced)
    if on_left and isinstance(right, Traced):
        raise Unsupported(MULTIPLIES_BRANCHES)
    x, weights = (left, right.T) if on_left else (transposed(right), left)
    if weights.ndim > 2:
        raise Unsupported("multiplies by a stack of matrices, which is not supported")
    product = graph.linear(x, np.atleast_2d(weights))
    if weights.ndim == 1:
        return product.viewed(product.layout[..., 0])
    return product if on_left else transposed(product)


def gemm(
    graph: GraphBuilder, left: Any, right: Any, bias: Any, alpha: float, beta: float
) -> Traced:
    """``alpha · left @ right + beta · bias``, where ``bias`` may be None."""
    if not isinstance(left, Traced) and not isinstance(right, Traced):
        return graph.affine(bias, beta, alpha * left @ right)
    product = graph.affine(matmul(graph, left, right), alpha)
    return product if bias is None else add(graph, product, bias, beta)


def add(graph: GraphBuilder, left: Any, right: Any, alpha: float = 1) -> Traced:
    """``left + alpha · right``"""
    if isinstance(left, Traced) and isinstance(right, Traced):
        return graph.add(left, right if alpha == 1 else graph.affine(right, alpha))
    if isinstance(left, Traced):
        return graph.affine(left, shift=alpha * right)
    return graph.affine(right, alpha, left)


def subtract(graph: GraphBuilder, left: Any, right: Any, alpha: float = 1) -> Traced:
    return add(graph, left, right, -alpha)


def negate(graph: GraphBuilder, x: Traced) -> Traced:
    return graph.affine(x, -1.0)


def multiply(graph: GraphBuilder, left: Any, right: Any) -> Traced:
    if isinstance(left, Traced) and isinstance(right, Traced):
        return graph.product(left, right)
    return graph.affine(left, right) if isinstance(left, Traced) else graph.affine(right, left)


def divide(graph: GraphBuilder, left: Any, right: Any) -> Traced:
    if isinstance(right, Traced):
        raise Unsupported("is supported only as a true division by a constant")
    if not np.all(right):
        raise Unsupported("divides by zero")
    return graph.affine(left, 1 / right)


def clamp(graph: GraphBuilder, x: Any, low: Any = None, high: Any = None) -> Traced:
    """Clip ``x``. A bound of None is no bound."""
    if isinstance(low, Traced) or isinstance(high, Traced):
        raise Unsupported(
            "compares two branches of the network, and a bound must be a constant. If this is a "
            "leaky ReLU, write it as one"
        )
    return graph.clip(x, -np.inf if low is None else low, np.inf if high is None else high)


def hard_sigmoid(
    graph: GraphBuilder, x: Traced, slope: float = 1 / 6, middle: float = 0.5
) -> Traced:
    return graph.clip(graph.affine(x, slope, middle), 0.0, 1.0)


def absolute(graph: GraphBuilder, x: Traced) -> Traced:
    return graph.leaky_relu(x, -1.0)


def maximum(graph: GraphBuilder, left: Any, right: Any) -> Traced:
    return clamp(graph, left, right) if isinstance(left, Traced) else clamp(graph, right, left)


def minimum(graph: GraphBuilder, left: Any, right: Any) -> Traced:
    x, high = (left, right) if isinstance(left, Traced) else (right, left)
    return clamp(graph, x, high=high)


def concatenate(graph: GraphBuilder, parts: Sequence[Any], axis: int = 0) -> Traced:
    return graph.concat([p if isinstance(p, Traced) else graph.constant(p) for p in parts], axis)


def stack(graph: GraphBuilder, parts: Sequence[Any], axis: int = 0) -> Traced:
    traced = (p if isinstance(p, Traced) else graph.constant(p) for p in parts)
    return graph.concat([p.viewed(np.expand_dims(p.layout, axis)) for p in traced], axis)
