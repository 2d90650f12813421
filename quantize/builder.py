"""Builds a float graph from a model's tensor operations, for any front end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network import INPUT
from spikefold.network.errors import ModelError
from spikefold.quantize.float_graph import Activation, Affine, FloatGraph, Linear, Op, Reals, Select
from spikefold.quantize.simplify import check_weight_count, fold_graph

Indices = NDArray[np.int64]

_MIXES_SAMPLES = "treats the samples of a batch unequally, or mixes them"
_SUPPORTED = (
    "Supported: Linear layers, ReLU, batch norm, dropout, reshaping, arithmetic with constants, "
    "and one final softmax, log_softmax, sigmoid or tanh."
)


class Unsupported(Exception):
    """Raised inside ``GraphBuilder.operation``, with the reason if there is more to say."""


@dataclass(frozen=True, eq=False)
class Traced:
    """A tensor that depends on the input.

    ``layout`` has the tensor's shape, and holds each element's place in the ``[samples, size]``
    result of the operation ``source``. Any reshaping is thus done by reshaping the layout.
    """

    source: str
    size: int
    layout: Indices

    def viewed(self, layout: Indices) -> "Traced":
        return replace(self, layout=layout)


class GraphBuilder:
    """Collects operations, and every reason why the model cannot be represented."""

    def __init__(self, input_shape: tuple[int, ...], batch: int) -> None:
        self._input_shape = input_shape
        self._batch = batch
        self._ops: dict[str, Op] = {}
        self._problems: list[str] = []
        self._final_only: dict[str, str] = {}
        self._layer = self._what = ""
        self.input = self._in_order(INPUT, (batch, *input_shape))

    @contextmanager
    def operation(self, layer: str, what: str) -> Iterator[None]:
        """Name the operations added inside, and note an ``Unsupported`` instead of stopping."""
        self._layer, self._what = layer, what
        try:
            yield
        except Unsupported as reason:
            self._problems.append(f"{what} {str(reason) or 'is not supported'}")

    def unknown(self, shape: tuple[int, ...]) -> Traced:
        """A stand-in for the result of a refused operation, so that later ones are checked too."""
        return self._in_order("", shape)

    def linear(self, x: Traced, weights: Reals) -> Traced:
        """``x @ weights.T``, along the last axis."""
        _require_finite(weights)
        samples = x.layout // x.size
        if (samples != samples[..., :1]).any():
            raise Unsupported(_MIXES_SAMPLES)
        source, order = self._settle(x)
        rows = order.shape[1] // weights.shape[1]
        check_weight_count(self._layer, rows * len(weights), order.shape[1])
        matrix = weights if rows == 1 else np.kron(np.eye(rows), weights)
        name = self._add(Linear, source, weights=matrix, biases=np.zeros(len(matrix)))
        return self._result(name, samples[..., :1].repeat(len(weights), axis=-1))

    def affine(self, x: Traced, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Traced:
        """``x · scale + shift``, with broadcasting."""
        _require_finite(scale, shift)
        layout, *constants = np.broadcast_arrays(x.layout, scale, shift)
        source, order = self._settle(x.viewed(layout))
        scales, shifts = (values.ravel()[order].astype(np.float64) for values in constants)
        if (scales != scales[0]).any() or (shifts != shifts[0]).any():
            raise Unsupported(_MIXES_SAMPLES)
        name = self._add(Affine, source, scales=scales[0], shifts=shifts[0])
        return self._result(name, layout // x.size)

    def batch_norm(
        self, x: Traced, mean: Reals, variance: Reals, eps: float, gain: Any, bias: Any
    ) -> Traced:
        """Fixed statistics along axis 1. ``gain`` and ``bias`` may be None."""
        scale = (1.0 if gain is None else gain) / np.sqrt(variance + eps)
        shift = (0.0 if bias is None else bias) - mean * scale
        channels = (-1, *[1] * (x.layout.ndim - 2))
        return self.affine(x, scale.reshape(channels), shift.reshape(channels))

    def activation(self, x: Traced, function: str, axis: int | None = None) -> Traced:
        """One of ``FINAL_FUNCTIONS``; ``axis`` is the one that a softmax sums over."""
        source, order = self._settle(x)
        samples = x.layout // x.size
        if axis is not None and (
            samples.shape[axis] != order.shape[1] or np.ptp(samples, axis=axis).any()
        ):
            raise Unsupported(f"runs along dim {axis}, and not over each sample's outputs")
        name = self._add(Activation, source, function=function)
        if function != "relu":
            self._final_only[name] = self._what
        return self._result(name, samples)

    def finish(self, output: Traced) -> FloatGraph:
        """The folded graph, or one error that lists every problem."""
        last = output.source
        with self.operation("output", "the model's output"):
            last, _ = self._settle(self._function_last(output))
        self._problems += [
            f"{what} is supported only as the model's last step"
            for name, what in self._final_only.items()
            if name != last
        ]
        if self._problems:
            listed = "".join(f"\n  - {problem}" for problem in dict.fromkeys(self._problems))
            raise ModelError(f"the model cannot be converted:{listed}\n{_SUPPORTED}")
        if not any(isinstance(op, Linear) for op in self._ops.values()):
            raise ModelError("the model has no Linear layer, so there is nothing to convert.")
        shape = output.layout.shape
        return fold_graph(
            FloatGraph(
                input_shape=self._input_shape,
                ops=tuple(self._ops.values()),
                output_shape=shape[1:] if shape[:1] == (self._batch,) else shape,
            )
        )

    def _function_last(self, x: Traced) -> Traced:
        """Move an elementwise function behind any slicing after it to leave it to the host."""
        op = self._ops.get(x.source)
        if not isinstance(op, Activation) or op.function.endswith("softmax"):
            return x
        del self._ops[op.name]
        self._final_only.pop(op.name, None)
        return self.activation(replace(x, source=op.inputs[0]), op.function)

    def _in_order(self, source: str, shape: tuple[int, ...]) -> Traced:
        count = math.prod(shape)
        return Traced(source, max(count // self._batch, 1), np.arange(count).reshape(shape))

    def _settle(self, x: Traced) -> tuple[str, Indices]:
        """An operation that gives each sample's elements in the tensor's order, and where in the
        flattened tensor they lie, as ``[samples, size]``."""
        samples, elements = np.divmod(x.layout.ravel(), x.size)
        counts = np.bincount(samples, minlength=self._batch)
        if len(counts) != self._batch or np.ptp(counts) or not counts[0]:
            raise Unsupported(_MIXES_SAMPLES)
        order = np.argsort(samples, kind="stable").reshape(self._batch, -1)
        indices = elements[order]
        if (indices != indices[0]).any():
            raise Unsupported(_MIXES_SAMPLES)
        if np.array_equal(indices[0], np.arange(x.size)):
            return x.source, order
        return self._add(Select, x.source, indices=indices[0], size=x.size), order

    def _result(self, source: str, samples: Indices) -> Traced:
        """The result of ``source`` as a tensor whose elements belong to ``samples``."""
        places = np.argsort(np.argsort(samples.ravel(), kind="stable"))
        return Traced(source, samples.size // self._batch, places.reshape(samples.shape))

    def _add(self, kind: type[Op], source: str, **fields: Any) -> str:
        # Linear operations outlive the foldings, so they alone take the plain name of the layer.
        name = stem = self._layer if kind is Linear else f"{self._layer}.{kind.__name__.lower()}"
        uses = 1
        while name in self._ops or name == INPUT:
            uses += 1
            name = f"{stem}_{uses}"
        self._ops[name] = kind(name=name, inputs=(source,), **fields)
        return name


def _require_finite(*constants: ArrayLike) -> None:
    if not all(np.isfinite(values).all() for values in constants):
        raise Unsupported("has NaN or infinite weights: train it again, or load other weights")
