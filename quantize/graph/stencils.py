"""Turns a framework's kernel size, stride, padding and dilation into the core's stencil.

A stencil says which positions of its input each output reads. Each such position is a tap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spikefold.network.conv import Pool
from spikefold.quantize.graph.float_graph import Reals
from spikefold.quantize.graph.refusals import Unsupported

Sizes = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
Padding = int | Sequence[int] | Sequence[Sequence[int]]
"""One number for all spatial axes, one for each, or a pair (before, after) for each."""


def stencil(
    lengths: Sequence[int],
    kernel: Sizes,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Pool:
    """The stencil and the size of its result, for an input with one or two spatial ``lengths``."""
    taps, steps, gaps = (_pair(sizes, len(lengths), 1) for sizes in (kernel, stride, dilation))
    before, after = sides(padding, len(lengths))
    padded = _pair(lengths, len(lengths), 1) + before
    if min(*taps, *steps, *gaps) < 1:
        raise Unsupported("has a kernel, stride or dilation below 1")
    room = padded + after - (taps - 1) * gaps - 1
    size = room // steps + 1
    if ceil_mode:  # A last, partial pool counts if it starts before the far padding does.
        size = -(-room // steps) + 1
        size -= (size - 1) * steps >= padded
    if size.min() < 1:
        raise Unsupported("has a kernel larger than its input")
    fields = {"kernel": taps, "stride": steps, "dilation": gaps, "padding": before, "size": size}
    return Pool(**{name: tuple(pair.tolist()) for name, pair in fields.items()})


def tap_counts(pool: Pool, lengths: Sequence[int], padding: Padding = 0) -> Reals:
    """Count each output row's and column's taps that lie inside the input or its ``padding``."""
    before, after = sides(padding, len(lengths))
    ends = _pair(lengths, len(lengths), 1) + after
    counts = []
    for axis in (0, 1):
        taps = pool.positions(axis, np.arange(pool.size[axis]))
        counts.append(np.count_nonzero((taps >= -before[axis]) & (taps < ends[axis]), axis=1))
    if not all(count.all() for count in counts):
        raise Unsupported("has a pool that holds nothing but padding")
    return np.outer(*counts).astype(np.float64)


def adaptive_taps(length: int, outputs: int) -> tuple[int, int]:
    """The kernel and stride that cut ``length`` values into ``outputs`` adaptive pools."""
    starts = np.arange(outputs) * length // outputs
    taps = -(-np.arange(1, outputs + 1) * length // outputs) - starts
    stride = int(starts[1]) if outputs > 1 else 1
    if np.ptp(taps) or (np.diff(starts) != stride).any() or not stride:
        raise Unsupported(
            f"pools {length} values to {outputs} unevenly: use an output size that divides {length}"
        )
    return int(taps[0]), stride


def _pair(sizes: Any, axes: int, fill: int) -> Any:
    """A size for the rows and one for the columns. A 1-D signal gets ``fill`` for its rows."""
    if axes not in (1, 2):
        raise Unsupported(f"runs over {axes} axes, and only 1-D and 2-D are supported")
    return np.concatenate([[fill] * (2 - axes), np.broadcast_to(sizes, axes)]).astype(np.int64)


def sides(padding: Padding, axes: int) -> tuple[Any, Any]:
    """The padding before the rows and the columns, and the padding after them."""
    sides = np.asarray(padding)
    before, after = sides.T if sides.ndim == 2 else (sides, sides)
    return _pair(before, axes, 0), _pair(after, axes, 0)
