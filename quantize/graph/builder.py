"""Builds a float graph from a model's tensor operations, for any front end.

A front end starts from ``GraphBuilder.input``, calls a method for each operation, and ends with
``finish``. Linear operations only build up a `Sum`. A layer is made when a neuron, a max-pool or
the output needs one.

Convolutions and pools take ``[samples, channels, length]`` or ``[samples, channels, rows,
columns]``. A channels-last model transposes first, which costs nothing. Their other arguments are
torch's, in torch's order, and a pool with no stride steps by its kernel.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.quantize.graph.activations import Activation
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.graph.kernels import ABSENT, Indices, Kernel, MapShape, Reals
from spikefold.quantize.graph.levels import LONGEST_WINDOW, InputLevels, Quantizer
from spikefold.quantize.graph.limits import (
    check_model_weights,
    check_value_count,
    check_weight_count,
)
from spikefold.quantize.graph.lowering import Lowering
from spikefold.quantize.graph.neurons import NeuronSpec
from spikefold.quantize.graph.refusals import (
    MIXES_SAMPLES,
    MULTIPLIES_BRANCHES,
    AlreadyRefused,
    Unsupported,
    refusal,
)
from spikefold.quantize.graph.simplify import fewest_layers
from spikefold.quantize.graph.stencils import Padding, Sizes, adaptive_taps, stencil, tap_counts
from spikefold.quantize.graph.sums import Sum
from spikefold.quantize.graph.traced import Traced


class GraphBuilder:
    """Collects a model's operations, and every reason why the model cannot be converted.

    Args:
        input_shape: The shape of one sample or, with ``steps``, of one step's frame.
        batch: The samples in each tensor. It may be changed from one operation to the next.
        steps: The time steps of a spiking model, of which the graph describes one.
    """

    def __init__(self, input_shape: tuple[int, ...], batch: int, steps: int | None = None) -> None:
        size = math.prod(input_shape)
        check_value_count(INPUT, size)
        self._input_shape, self._steps, self.batch = input_shape, steps, batch
        self._lowering = Lowering(input_shape, steps)
        self._activations: dict[Sum, Activation] = {}
        self._problems: list[str] = []
        self._what = ""
        self._weights = self._values = self._largest_weight = 0
        self._input_levels: InputLevels | None = None
        self.input = self._in_order(Sum.of(INPUT, size), (batch, *input_shape))

    @contextmanager
    def operation(self, layer: str, what: str) -> Iterator[None]:
        """Enclose one of the model's operations. An ``Unsupported`` is noted, and not raised.

        ``layer`` names any layer that is made, and ``what`` names the operation in an error.
        """
        self._lowering.name, self._what = layer, what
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
        _require_finite(values)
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
        if rows > 1 and x.is_maps and self._lowering.is_spatial(source):
            # On channels-last maps, a matrix is a convolution with a kernel of 1.
            ones = [1] * (samples.ndim - 2)
            maps = x.viewed(np.moveaxis(x.layout, -1, 1))
            y = self.conv(maps, weights.reshape(*weights.shape, *ones))
            return y.viewed(np.moveaxis(y.layout, 1, -1))
        self._check_weights(weights)
        check_weight_count(
            self._lowering.name, self._count_values(rows * len(weights)), len(source)
        )
        matrix = weights if rows == 1 else np.kron(np.eye(rows), weights).astype(np.float64)
        product = self._lowering.linear(source, matrix)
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
        return x.holding(self._lowering.as_maps(source, view, (view[0], rows, columns)))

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
        pooled = self._lowering.max_pool(*self._maps(x), pool)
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
            if len(axes) == rank - 2 and (size := self._lowering.map_size(x.source, count)):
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
        self._lowering.note_shape(x.shape[1:])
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
        _require_finite(scale, shift)
        x, source, (scales, shifts) = self._with_constants(x, scale, shift)
        return x.holding(source.affine(scales, shifts))

    def batch_norm(
        self, x: Traced, mean: Reals, variance: Reals, eps: float, gain: Any, bias: Any
    ) -> Traced:
        """Normalise axis 1 with fixed statistics. ``gain`` and ``bias`` may be None."""
        scale = (1.0 if gain is None else gain) / np.sqrt(variance + eps)
        shift = (0.0 if bias is None else bias) - mean * scale
        return self.affine(x, _along_channels(scale, x), _along_channels(shift, x))

    def activation(self, x: Traced, function: str, axis: int | None = None) -> Traced:
        """Apply one of ``FINAL_FUNCTIONS``. A softmax sums along ``axis``."""
        if function == "relu":
            return self.clip(x, 0.0, np.inf)
        source, _ = self._flat(x)
        samples = x.samples
        if axis is not None and (
            samples.shape[axis] != len(source) or np.ptp(samples, axis=axis).any()
        ):
            raise Unsupported(f"runs along dim {axis}, and not over each sample's outputs")
        result = Sum((), np.zeros(len(source)))
        self._activations[result] = Activation(function, source, self._what)
        return x.holding(result)

    def log(self, x: Traced) -> Traced:
        """The logarithm, which is supported only as the second half of a final log-softmax."""
        if not (earlier := self._activations.get(x.source)) or earlier.name != "softmax":
            raise Unsupported("is supported only straight after a final softmax")
        del self._activations[x.source]
        result = Sum((), np.zeros(len(x.source)))
        self._activations[result] = replace(earlier, name="log_softmax")
        return replace(x, source=result)

    def leaky_relu(self, x: Traced, slope: ArrayLike) -> Traced:
        """``x`` where it is positive and ``slope · x`` elsewhere, with broadcasting."""
        _require_finite(slope)
        x, source, (slopes,) = self._with_constants(x, slope)
        if not slopes.any() or not source.terms:
            return self.activation(x, "relu")
        if (slopes == 1).all():
            return x
        result = self._lowering.leaky_relu(source, x.shape[1:] if x.batch_first else (), slopes)
        if result is not source:
            self._activations[result] = Activation("leaky_relu", source, self._what, (slopes,))
        return x.holding(result)

    def clip(self, x: Traced, low: ArrayLike, high: ArrayLike) -> Traced:
        """``min(max(x, low), high)``, with broadcasting. An infinite bound is no bound."""
        x, source, (high, low) = self._with_constants(x, high, np.minimum(low, high))
        if not ((low < np.inf) & (high > -np.inf)).all():
            raise Unsupported("has a bound that is NaN, or that no number can meet")
        if (unbounded := np.isinf(low) & np.isinf(high)).all():
            return x
        if unbounded.any():
            raise Unsupported("leaves only some of its values with no bound: give them a wide one")
        argument, bounds = source, (low, high)
        if (earlier := self._activations.get(source)) and earlier.name == "clip":
            least, greatest = (each.clip(low, high) for each in earlier.parameters)
            argument, bounds = earlier.argument, (least, greatest)
            if np.isinf(earlier.parameters[0]).any():  # That layer's silence is the upper bound.
                source, (low, high) = argument, bounds
        shape = x.shape[1:] if x.batch_first else ()
        if not source.terms:
            return x.holding(Sum((), source.constant.clip(low, high)))
        if not low.any() and np.isinf(high).all():
            result = self._lowering.relu(source, shape)
        else:
            result = self._lowering.clip(source, shape, low, high)
        if result is not source:
            self._activations[result] = Activation("clip", argument, self._what, bounds)
        return x.holding(result)

    def quantize(self, x: Traced, quantizer: Quantizer) -> Traced | None:
        """Round ``x`` to levels that the network is to keep.

        Return None if a window cannot hold them, or if ``x`` comes from a final function.
        """
        if self._steps:
            raise Unsupported("quantizes values between spiking neurons: quantize only the weights")
        x, quantizer, skipped = self._without_input_clip(x, quantizer)
        codes = self.affine(x, quantizer.gain / quantizer.scale, quantizer.zero_point)
        if not codes.source.terms:
            return None
        quantizer = quantizer.within(*self._lowering.bounds(codes.source))
        if quantizer.window > LONGEST_WINDOW:
            return None
        codes = self.affine(codes, shift=-quantizer.least)
        (term, *others), constant = codes.source.terms, codes.source.constant
        made_layers = len(self._lowering.layers) > skipped
        first = not (others or self._values or made_layers or self._input_levels)
        order = np.argsort(term.index)
        whole = np.array_equal(term.index[order], np.arange(math.prod(self._input_shape)))
        if first and whole and term.scale.min() > 0:  # The input's encoding does the rounding.
            step = 1 / term.scale[order]
            self._input_levels = InputLevels(quantizer.levels(), -constant[order] * step, step)
            source = Sum((replace(term, name=f"{INPUT}.copy"),), constant)
        else:
            shape = codes.shape[1:] if codes.batch_first else ()
            source = self._lowering.levels(codes.source, shape, quantizer)
        return self.affine(codes.holding(source), quantizer.scale, quantizer.real(quantizer.least))

    def keep_weights(self, largest: int) -> None:
        """Note that some weights were trained as integers of at most this magnitude."""
        self._largest_weight = max(self._largest_weight, largest)

    def neurons(self, x: Traced, spec: NeuronSpec) -> Traced:
        """Neurons that keep a membrane, for one step. The first axis of ``x`` counts samples."""
        shape = x.shape[1:]
        currents = self.affine(x, _for_each(spec.gain, shape), _for_each(spec.drift, shape))
        source, _ = self._flat(currents)
        if not source.terms:
            raise Unsupported("follows a function that is supported only as the last step")
        dynamics = spec.dynamics.map_parameters(lambda _, values: _for_each(values, shape))
        return x.holding(self._lowering.neurons(source, shape, dynamics))

    def product(self, left: Traced, right: Traced) -> Traced:
        """The product of two layers' spikes, as in an AND or an IAND block."""
        if not self._steps:
            raise Unsupported(MULTIPLIES_BRANCHES)
        if not all(self._lowering.is_binary(self._flat(x)[0]) for x in (left, right)):
            raise Unsupported("multiplies two branches that are not both spikes of 0 or 1")
        # For values of 0 or 1, u·v = relu(u + v − 1).
        both = self.activation(self.affine(self.add(left, right), shift=-1.0), "relu")
        self._lowering.binary.update(term.source for term in both.source.terms)
        return both

    def finish(self, output: Traced) -> FloatGraph:
        """The graph that gives ``output``, or one error that lists every problem."""
        shape = output.shape[1:] if output.shape[:1] == (self.batch,) else output.shape
        last, scale, order, function = "", 1.0, None, "identity"
        parameters: tuple[tuple[float, ...], ...] = ()
        with self.operation("output", "the model's output"):
            final = self._activations.get(output.source)
            # Slicing after the last function can be done before it, unless it is a softmax.
            kept = np.unique(output.layout).size == self.batch * len(output.source)
            whole = kept and output.layout.size == self.batch * len(output.source)
            if final and (whole or not final.name.endswith("softmax")):
                del self._activations[output.source]
                output = replace(output, source=final.argument)
                function, parameters = final.on_host(
                    lambda values: replace(output, source=values).per_sample()[0]
                )
            if (source := self._flat(output)[0]).terms:
                last, scale, order = self._lowering.output(source, shape)
        self._problems += [
            f"{early.what} is supported only as the model's last step: between layers, use ReLU or "
            "a clip, and train the model again"
            for early in self._activations.values()
            if not early.runs_on_core
        ]
        if self._problems:
            raise self.refusal()
        if not self._weights:
            raise ModelError("the model has no Linear layer or convolution: nothing to convert.")
        graph = FloatGraph(
            input_shape=self._input_shape,
            layers=fewest_layers(self._lowering.layers, last, self._lowering.input_view),
            output_shape=shape,
            function=function,
            parameters=parameters,
            order=order,
            scale=scale,
            steps=self._steps or 1,
            input_levels=self._input_levels,
            largest_weight=self._largest_weight,
        )
        if self._steps:
            _check_membranes(graph)
        return graph

    def _without_input_clip(self, x: Traced, quantizer: Quantizer) -> tuple[Traced, Quantizer, int]:
        """Let a quantizer do the work of a ReLU or a clip that lies between it and the input.

        Also return the number of layers that are then of no use.
        """
        clip = self._activations.get(x.source)
        if not clip or clip.name != "clip" or self._weights:
            return x, quantizer, 0
        if np.size(quantizer.unrounded(0)) > 1 or any(np.any(b != b[0]) for b in clip.parameters):
            return x, quantizer, 0
        low, high = (quantizer.unrounded(bound[0]) for bound in clip.parameters)
        return replace(x, source=clip.argument), quantizer.within(low, high), 1

    def _convolve(self, x: Traced, taps: dict[str, Any], weights: Reals) -> Traced:
        source, view = self._maps(x)
        kernel = Kernel(**taps, view=view, groups=view[0] // weights.shape[1], weights=weights)
        self._count_values(math.prod(kernel.shape))
        shape = (self.batch, len(weights), *kernel.size[4 - len(x.shape) :])
        return self._in_order(self._lowering.convolve(source, kernel), shape)

    def _maps(self, x: Traced) -> tuple[Sum, MapShape]:
        """One sample's values, and their channels, rows and columns. A signal has one row."""
        if not x.is_maps:
            raise Unsupported(MIXES_SAMPLES)
        rows, columns = (1, *x.shape[2:])[-2:]
        return self._flat(x)[0], (x.shape[1], rows, columns)

    def _reduces_by_pooling(self, x: Traced, kind: str) -> bool:
        """Whether a reduction needs a pool. The mean of a dense layer's values is a matrix."""
        return kind == "max" or not x.source.terms or self._lowering.is_spatial(x.source)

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
        return self._lowering.operand(self._flat(x)[0], x.shape[1:] if x.is_maps else ())

    def _check_weights(self, weights: Reals) -> None:
        check_weight_count(self._lowering.name, len(weights), weights[0].size)
        self._weights += weights.size
        check_model_weights(self._weights)
        _require_finite(weights)

    def _count_values(self, size: int) -> int:
        """Hold a result of ``size`` values a sample to the limits, before it is made."""
        self._values += size
        check_value_count(self._lowering.name, size, self._values)
        return size

    def _in_order(self, source: Sum, shape: tuple[int, ...]) -> Traced:
        return Traced.in_order(source, shape, self.batch)

    def _flat(self, x: Traced) -> tuple[Sum, Indices]:
        check_value_count(self._lowering.name, x.layout.size // self.batch)
        # Only the terms that follow from the input's quantizer have a name.
        if self._input_levels and any(t.source == INPUT and not t.name for t in x.source.terms):
            raise Unsupported(
                "reads the input as it was before its quantizer, and a core encodes the input "
                "once: give all that reads the input the same quantized tensor"
            )
        return x.per_sample()


def _check_membranes(graph: FloatGraph) -> None:
    if not graph.has_membranes:
        raise ModelError("the model's output does not depend on any of its neurons.")
    problems = [
        f"the membrane after layer {layer.name!r} is read by later layers, and only the last layer "
        "can give its membrane"
        for layer in graph.layers[:-1]
        if layer.membranes and not layer.membranes.dynamics.fires
    ]
    if problems:
        raise refusal(problems, stepped=True)


def _for_each(parameter: ArrayLike, shape: tuple[int, ...]) -> Reals:
    """A parameter of neurons, broadcast to each value of one sample."""
    try:
        return np.broadcast_to(np.asarray(parameter, np.float64), (1, *shape))[0]
    except ValueError:
        raise Unsupported(f"has parameters that do not suit values shaped {shape}") from None


def _along_channels(values: Reals, x: Traced) -> Reals:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))


def _require_finite(*constants: ArrayLike) -> None:
    if not all(np.isfinite(values).all() for values in constants):
        raise Unsupported("has NaN or infinite weights: train it again, or load other weights")
