"""The part of the graph builder that weighs, pools, pads, adds and joins tensors.

Convolutions and pools take ``[samples, channels, length]`` or ``[samples, channels, rows,
columns]``. A channels-last model transposes first, which costs nothing. Their other arguments are
torch's, in torch's order, and a pool with no stride steps by its kernel.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.quantize.graph import lowering, spatial, storing
from spikefold.quantize.graph.kernels import ABSENT, Indices, Kernel, MapShape, Reals
from spikefold.quantize.graph.levels import InputLevels
from spikefold.quantize.graph.limits import (
    check_model_weights,
    check_value_count,
    check_weight_count,
)
from spikefold.quantize.graph.refusals import (
    MIXES_SAMPLES,
    AlreadyRefused,
    Unsupported,
    refusal,
)
from spikefold.quantize.graph.simplify import View
from spikefold.quantize.graph.stencils import Padding, Sizes, adaptive_taps, stencil, tap_counts
from spikefold.quantize.graph.sums import Sum
from spikefold.quantize.graph.table import LayerTable
from spikefold.quantize.graph.traced import Traced


class TensorBuilder:
    """The base of `GraphBuilder`. It holds tensors to the limits, and notes what is refused."""

    def __init__(
        self, input_shape: tuple[int, ...], batch: int, steps: int | None, input_view: View | None
    ) -> None:
        size = math.prod(input_shape)
        check_value_count(INPUT, size)
        self._input_shape, self._steps, self.batch = input_shape, steps, batch
        self._table = LayerTable(input_shape, steps, input_view)
        self._problems: list[str] = []
        self._what = ""
        self._weights = self._values = 0
        self._input_levels: InputLevels | None = None
        self.input = self._in_order(Sum.of(INPUT, size), (batch, *input_shape))

    @contextmanager
    def operation(self, layer: str, what: str) -> Iterator[None]:
        """Enclose one of the model's operations. An ``Unsupported`` is noted, and not raised.

        ``layer`` names any layer that is made, and ``what`` names the operation in an error.
        """
        self._table.name, self._what = layer, what
        try:
            yield
        except AlreadyRefused:
            pass
        except Unsupported as reason:
            self._problems.append(reason.said_of(what))

    def refusal(self) -> ModelError:
        """The error that lists every problem noted so far."""
        return refusal(self._problems, stepped=bool(self._steps))

    def unknown(self, shape: tuple[int, ...]) -> Traced:
        """A stand-in for the result of a refused operation, so that later ones are checked too."""
        size = self._count_values(max(math.prod(shape) // self.batch, 1))
        return self._in_order(Sum((), np.zeros(size)), shape)

    def constant(self, values: Reals) -> Traced:
        """A constant that is the same for each sample, so that it can be joined to others."""
        require_finite(values)
        if len(values) != self.batch or (values != values[0]).any():
            raise Unsupported(MIXES_SAMPLES)
        return self._in_order(Sum((), values[0].ravel()), values.shape)

    def linear(self, x: Traced, weights: Reals) -> Traced:
        """``x @ weights.T``, along the last axis."""
        samples = x.samples
        if (samples != samples[..., :1]).any():
            raise Unsupported(MIXES_SAMPLES)
        source, _ = self._flat(x)
        rows = len(source) // weights.shape[1]
        if rows > 1 and x.is_maps and self._table.is_spatial(source):
            # On channels-last maps, a matrix is a convolution with a kernel of 1.
            ones = [1] * (samples.ndim - 2)
            maps = x.viewed(np.moveaxis(x.layout, -1, 1))
            y = self.conv(maps, weights.reshape(*weights.shape, *ones))
            return y.viewed(np.moveaxis(y.layout, 1, -1))
        self._check_weights(weights)
        check_weight_count(self._table.name, self._count_values(rows * len(weights)), len(source))
        matrix = weights if rows == 1 else np.kron(np.eye(rows), weights).astype(np.float64)
        product = storing.linear(self._table, source, matrix)
        return x.holding(product, samples[..., :1].repeat(len(weights), axis=-1))

    def conv(
        self,
        x: Traced,
        weights: Reals,
        bias: Reals | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Traced:
        """``weights`` is ``[channels, input channels / groups, *kernel]``."""
        self._check_weights(weights)
        taps = stencil(x.shape[2:], weights.shape[2:], stride, padding, dilation)
        if groups < 1 or weights.shape[1] * groups != x.shape[1] or len(weights) % groups:
            raise Unsupported("has weights that do not suit its input's channels and its groups")
        y = self._convolve(x, asdict(taps), weights.reshape(*weights.shape[:2], *taps.kernel))
        return y if bias is None else self.affine(y, shift=_along_channels(bias, y))

    def as_maps(self, x: Traced, growing_to: Sequence[int]) -> Traced:
        """Make ``x`` ready to be upsampled to these lengths, as ``upsampling.py`` does."""
        if len(x.shape) > 4:
            raise Unsupported(
                f"runs over {len(x.shape) - 2} axes, and only 1-D and 2-D are supported"
            )
        source, view = self._maps(x)
        rows, columns = (1, *growing_to)[-2:]
        self._count_values(view[0] * rows * columns)
        return x.holding(spatial.ready_to_grow(self._table, source, view, (view[0], rows, columns)))

    def avg_pool(
        self,
        x: Traced,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
        dilation: Sizes = 1,
    ) -> Traced:
        taps = stencil(x.shape[2:], kernel, stride or kernel, padding, dilation, ceil_mode)
        counts = tap_counts(taps, x.shape[2:], padding if count_include_pad else 0)
        total = self._convolve(x, asdict(taps), np.ones((x.shape[1], 1, 1, 1)))
        return self.affine(total, 1 / (divisor or counts.reshape(total.shape[2:])))

    def max_pool(
        self,
        x: Traced,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Traced:
        pool = stencil(x.shape[2:], kernel, stride or kernel, padding, dilation, ceil_mode)
        tap_counts(pool, x.shape[2:])
        self._count_values(x.shape[1] * math.prod(pool.size))
        pooled = spatial.max_pool(self._table, *self._maps(x), pool)
        return self._in_order(pooled, (*x.shape[:2], *pool.size[4 - len(x.shape) :]))

    def adaptive_pool(self, x: Traced, size: Sizes, kind: str) -> Traced:
        """Pool to the given ``size``, by ``max`` or ``mean``. A size of 1 pools globally."""
        lengths = x.shape[2:]
        size = np.broadcast_to(size, len(lengths)).tolist()
        # A length of 1 is repeated. That happens when a network for large images gets small ones.
        counts = [1 if length == 1 else n for length, n in zip(lengths, size, strict=True)]
        kernel, stride = zip(*map(adaptive_taps, lengths, counts), strict=True)
        if max(counts) == 1 and self._reduces_by_pooling(x, kind):
            x = self.reduce(x, range(2, len(x.shape)), kind, keepdims=True)
        elif max(kernel) > 1:
            x = (self.max_pool if kind == "max" else self.avg_pool)(x, kernel, stride=stride)
        return x.viewed(np.broadcast_to(x.layout, (*x.shape[:2], *size)))

    def reduce(self, x: Traced, axes: Sequence[int], kind: str, keepdims: bool = False) -> Traced:
        """The ``max``, ``mean`` or ``sum`` along ``axes``, with the channels first or last."""
        rank = len(x.shape)
        axes = sorted({axis % rank for axis in axes})
        if np.ptp(x.samples, axis=tuple(axes)).any():
            raise Unsupported(MIXES_SAMPLES)
        kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        count = math.prod(x.shape[axis] for axis in axes)
        if count == 1:
            y = x
        elif x.is_maps and not {1, rank - 1} <= set(axes) and self._reduces_by_pooling(x, kind):
            order = [0, rank - 1, *range(1, rank - 1)] if 1 in axes else list(range(rank))
            kernel = [x.shape[axis] if axis in axes else 1 for axis in order[2:]]
            maps = x.transpose(order)
            # A global pool over flattened maps reads them with their former rows and columns.
            if len(axes) == rank - 2 and (size := self._table.map_size(x.source, count)):
                maps, kernel = maps.reshape((*maps.shape[:2], *size)), list(size)
            y = (self.max_pool if kind == "max" else self.avg_pool)(maps, kernel, stride=1)
            y = y.reshape([kept[axis] for axis in order]).transpose(np.argsort(order).tolist())
        elif kind == "max":
            raise Unsupported("is supported only over the rows and columns of feature maps")
        else:
            rows = np.moveaxis(x.layout, axes, range(-len(axes), 0)).reshape(-1, count)
            y = self.linear(x.viewed(rows), np.full((1, count), 1 / count))
        y = self.affine(y, count) if kind == "sum" else y
        return y.reshape(kept if keepdims else [n for i, n in enumerate(kept) if i not in axes])

    def pad(
        self, x: Traced, widths: Sequence[Sequence[int]], value: float = 0, mode: str = "constant"
    ) -> Traced:
        """``widths`` is (before, after) for every axis, negative to crop. ``mode`` is NumPy's."""
        if not math.isfinite(value):
            raise Unsupported(f"pads with {value}: give the pool itself the padding")
        self._table.note_shape(x.shape[1:])
        crops = [
            slice(max(-before, 0), length + min(after, 0))
            for (before, after), length in zip(widths, x.shape, strict=True)
        ]
        x, grown = x.viewed(x.layout[*crops]), np.maximum(widths, 0)
        self._count_values(math.prod((x.shape + grown.sum(axis=1)).tolist()) // self.batch)
        if mode != "constant":
            return x.viewed(np.pad(x.layout, grown, mode))  # type: ignore[call-overload]
        if grown[0].any() or not x.batch_first:
            raise Unsupported(MIXES_SAMPLES)
        source, _ = self._flat(x)
        places = np.arange(len(source)).reshape(x.shape[1:])
        indices = np.pad(places, grown[1:], constant_values=ABSENT)
        shifts = value * (indices == ABSENT).ravel()
        padded = source.select(indices.ravel()).affine(np.ones(1), shifts)
        return self._in_order(padded, (self.batch, *indices.shape))

    def add(self, left: Traced, right: Traced) -> Traced:
        """The sum of two tensors that both depend on the input, with broadcasting."""
        layouts = np.broadcast_arrays(left.layout, right.layout)
        left, right = left.viewed(layouts[0]), right.viewed(layouts[1])
        if (left.samples != right.samples).any():
            raise Unsupported(MIXES_SAMPLES)
        return left.holding(self._operand(left) + self._operand(right))

    def concat(self, parts: Sequence[Traced], axis: int) -> Traced:
        # Keras upsamples a signal by cutting it into single positions, and joining copies of those.
        if all(part.source is parts[0].source and part.shape[axis] == 1 for part in parts):
            return parts[0].viewed(np.concatenate([part.layout for part in parts], axis))
        sources = [self._operand(part) for part in parts]
        joined, layouts, start = Sum.joining(sources), [], 0
        self._count_values(len(joined))
        for part, source in zip(parts, sources, strict=True):
            samples, places = np.divmod(part.holding(source).layout, len(source))
            layouts.append(samples * len(joined) + start + places)
            start += len(source)
        return Traced(joined, np.concatenate(layouts, axis), self.batch)

    def affine(self, x: Traced, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Traced:
        """``x · scale + shift``, with broadcasting."""
        require_finite(scale, shift)
        x, source, (scales, shifts) = self._with_constants(x, scale, shift)
        return x.holding(source.affine(scales, shifts))

    def batch_norm(
        self, x: Traced, mean: Reals, variance: Reals, eps: float, gain: Any, bias: Any
    ) -> Traced:
        """Normalise axis 1 with fixed statistics. ``gain`` and ``bias`` may be None."""
        scale = (1.0 if gain is None else gain) / np.sqrt(variance + eps)
        shift = (0.0 if bias is None else bias) - mean * scale
        return self.affine(x, _along_channels(scale, x), _along_channels(shift, x))

    def _convolve(self, x: Traced, taps: dict[str, Any], weights: Reals) -> Traced:
        source, view = self._maps(x)
        kernel = Kernel(**taps, view=view, groups=view[0] // weights.shape[1], weights=weights)
        self._count_values(math.prod(kernel.shape))
        shape = (self.batch, len(weights), *kernel.size[4 - len(x.shape) :])
        return self._in_order(spatial.convolve(self._table, source, kernel), shape)

    def _maps(self, x: Traced) -> tuple[Sum, MapShape]:
        """One sample's values, and their channels, rows and columns. A signal has one row."""
        if not x.is_maps:
            raise Unsupported(MIXES_SAMPLES)
        rows, columns = (1, *x.shape[2:])[-2:]
        source, view = self._flat(x)[0], (x.shape[1], rows, columns)
        self._table.check_guessed_view(source, view)
        return source, view

    def _reduces_by_pooling(self, x: Traced, kind: str) -> bool:
        """Whether a reduction needs a pool. The mean of a dense layer's values is a matrix."""
        return kind == "max" or not x.source.terms or self._table.is_spatial(x.source)

    def _with_constants(self, x: Traced, *constants: ArrayLike) -> tuple[Traced, Sum, list[Reals]]:
        """Broadcast ``x`` with constants. Also give one sample's values, and theirs for each."""
        layout, *arrays = np.broadcast_arrays(x.layout, *constants)
        x = x.viewed(layout)
        source, order = self._flat(x)
        rows = [values.ravel()[order].astype(np.float64) for values in arrays]
        if any(((each != each[0]) & ~np.isnan(each)).any() for each in rows):
            raise Unsupported(MIXES_SAMPLES)
        return x, source, [each[0] for each in rows]

    def _operand(self, x: Traced) -> Sum:
        return lowering.operand(self._table, self._flat(x)[0], x.shape[1:] if x.is_maps else ())

    def _check_weights(self, weights: Reals) -> None:
        check_weight_count(self._table.name, len(weights), weights[0].size)
        self._weights += weights.size
        check_model_weights(self._weights)
        require_finite(weights)

    def _count_values(self, size: int) -> int:
        """Hold a result of ``size`` values a sample to the limits, before it is made."""
        self._values += size
        check_value_count(self._table.name, size, self._values)
        return size

    def _in_order(self, source: Sum, shape: tuple[int, ...]) -> Traced:
        return Traced.in_order(source, shape, self.batch)

    def _flat(self, x: Traced) -> tuple[Sum, Indices]:
        check_value_count(self._table.name, x.layout.size // self.batch)
        # Only the terms that follow from the input's quantizer have a name.
        if self._input_levels and any(t.source == INPUT and not t.name for t in x.source.terms):
            raise Unsupported(
                "reads the input as it was before its quantizer, and a core encodes the input "
                "once: give all that reads the input the same quantized tensor"
            )
        return x.per_sample()


def _along_channels(values: Reals, x: Traced) -> Reals:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))


def require_finite(*constants: ArrayLike) -> None:
    if not all(np.isfinite(values).all() for values in constants):
        raise Unsupported("has NaN or infinite weights: train it again, or load other weights")
