"""The operations that make maps larger: resizing and transposed convolution.

Both take ``[samples, channels, length]`` or ``[samples, channels, rows, columns]``. Here they only
repeat values or put zeros between them. ``phases.py`` finds the layers that read the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.kernels import Indices, Reals
from spikefold.quantize.graph.limits import MAX_EXPANDED
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.stencils import Padding, Sizes, sides
from spikefold.quantize.graph.traced import Traced

COORDINATES: dict[str, Callable[[Indices, int, int], tuple[Any, int]]] = {
    "half_pixel": lambda at, old, new: ((2 * at + 1) * old - new, 2 * new),
    "asymmetric": lambda at, old, new: (at * old, new),
    "align_corners": lambda at, old, new: (at * (old - 1), max(new - 1, 1)),
    "tf_half_pixel_for_nn": lambda at, old, new: ((2 * at + 1) * old, 2 * new),
}
"""Where each new position lies among the old ones, as an exact fraction. The names are ONNX's."""

NEAREST: dict[str, Callable[[Reals], Any]] = {
    "floor": lambda share: share >= 1,
    "ceil": lambda share: share > 0,
    "round_prefer_floor": lambda share: share > 0.5,
    "round_prefer_ceil": lambda share: share >= 0.5,
}
"""Whether a position that lies this far towards the next value takes that value."""

OTHER_METHOD = (
    "is supported only as nearest or linear, with no antialiasing: use one of those, and train the "
    "model again"
)


def scaled_size(lengths: Sequence[int], factors: Sequence[float]) -> list[float]:
    """Multiply lengths by their factors. A factor such as 1/3 is a little off, which is ignored."""
    return [
        round(length * float(factor), 3) for length, factor in zip(lengths, factors, strict=True)
    ]


def neighbours(old: int, new: int, coordinates: str) -> tuple[Indices, Indices, Reals]:
    """Give the old positions before and after each new one, and the share of the one after."""
    numerators, denominator = COORDINATES[coordinates](np.arange(new), old, new)
    before, rest = np.divmod(numerators, denominator)
    return before.clip(0, old - 1), (before + 1).clip(0, old - 1), rest / denominator


def resize(
    graph: GraphBuilder, x: Traced, size: Sequence[float], method: str, coordinates: str
) -> Traced:
    """Resize maps to ``size``, which is a whole multiple or a whole fraction of each length.

    ``method`` is ``linear`` or one of ``NEAREST``, and ``coordinates`` is one of ``COORDINATES``.
    """
    for old, new in zip(x.shape[2:], size, strict=True):
        if new < 1 or new % 1 or (new % old and old % new):
            raise Unsupported(
                f"resizes {old} values to {new:g}, and a core's weights must repeat along a map: "
                "use a whole factor, and then pad or crop"
            )
    lengths = [int(length) for length in size]
    x = graph.as_maps(x, growing_to=lengths)
    values = x.shape[1] * math.prod(lengths)
    if (method, coordinates) == ("linear", "align_corners") and values**2 > MAX_EXPANDED:
        raise Unsupported(
            "aligns the corners, which gives each position weights of its own, and a core's "
            "weights must repeat along a map: use align_corners=False, and train the model again"
        )
    for axis, (old, new) in enumerate(zip(x.shape[2:], lengths, strict=True), 2):
        before, after, share = neighbours(old, new, coordinates)
        if method != "linear":
            x = x.viewed(x.layout.take(np.where(NEAREST[method](share), after, before), axis))
        elif old == 1 or not share.any():
            x = x.viewed(x.layout.take(before, axis))
        else:
            share = share.reshape(-1, *[1] * (len(x.shape) - 1 - axis))
            first, second = (x.viewed(x.layout.take(places, axis)) for places in (before, after))
            x = graph.add(graph.affine(first, 1 - share), graph.affine(second, share))
    return x


def conv_transpose(
    graph: GraphBuilder,
    x: Traced,
    weights: Reals,
    bias: Reals | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Traced:
    """As in torch, ``weights`` is ``[input channels, channels / groups, *kernel]``.

    ``padding`` crops the result, and ``output_padding`` lengthens it at the end.
    """
    axes = len(x.shape) - 2
    before, after = (side[2 - axes :] for side in sides(padding, axes))
    strides = np.broadcast_to(stride, axes).tolist()
    if min(strides) < 1:
        raise Unsupported("has a stride below 1")
    if groups < 1 or len(weights) != x.shape[1] or len(weights) % groups:
        raise Unsupported("has weights that do not suit its input's channels and its groups")
    spread = [(length - 1) * step + 1 for length, step in zip(x.shape[2:], strides, strict=True)]
    x = graph.as_maps(x, growing_to=spread)
    # It equals a convolution with the mirrored kernel, after stride − 1 zeros between the values.
    for axis, (step, length) in enumerate(zip(strides, spread, strict=True), 2):
        if length > x.shape[axis]:
            widths = [(0, step - 1 if n == axis + 1 else 0) for n in range(axes + 3)]
            y = graph.pad(x.viewed(np.expand_dims(x.layout, axis + 1)), widths)
            y = y.reshape((*x.shape[:axis], -1, *x.shape[axis + 1 :]))
            x = y.viewed(y.layout.take(np.arange(length), axis))
    blocks = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(blocks.reshape(-1, *blocks.shape[2:]), tuple(range(2, 2 + axes))).copy()
    reach = np.subtract(weights.shape[2:], 1) * dilation
    full = np.stack([reach - before, reach - after + output_padding], axis=1)
    return graph.conv(x, mirrored, bias, 1, full.tolist(), dilation, groups)
