"""The TFLite front end: from a model's operators to a float graph."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from spikefold.network.encoding import same_layout
from spikefold.network.errors import DataError, ModelError, SpikefoldError, summarise
from spikefold.quantize.frontends.probing import sample_forms
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.frontends.source import FrontEnd, Source
from spikefold.quantize.frontends.tflite.file import (
    Operator,
    Tensor,
    TfliteModel,
    damaged,
    read_tflite,
)
from spikefold.quantize.frontends.tflite.operations import (
    HANDLERS,
    SHAPE_ARITHMETIC,
    fused_activation,
)
from spikefold.quantize.frontends.tflite.views import GROWTH, VIEWS
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.graph.limits import MAX_MODEL_WEIGHTS, MAX_TENSOR_VALUES
from spikefold.quantize.graph.refusals import Unsupported, refusal
from spikefold.quantize.graph.traced import Traced

_KNOWN = {"SHAPE", *HANDLERS, *VIEWS, *SHAPE_ARITHMETIC}
_SHAPE_VALUES = 8


def open_tflite(path: Any, timing: Timing, output: int | None) -> FrontEnd:
    timing.check_unset()
    model = read_tflite(Path(path).expanduser())
    names = [f"{tensor.name!r}, shaped {tensor.shape}" for tensor in model.outputs]
    result = ResultChoice.of(names, output, 0 if len(names) == 1 else None)
    last = model.outputs[result.index]
    first, operators = _needed_for(last, model)

    def source(shape: tuple[int, ...]) -> Source:
        batch, sample = _batching(first, shape[1:])
        with np.errstate(all="ignore"):  # The builder reports what comes of it.
            graph = _Translation(model.path, first, batch, sample).graph(operators, last)
        return Source(sample, result, lambda _: graph)

    return FrontEnd(source, check_shape=lambda shape: _batching(first, shape[1:]))


def _needed_for(output: Tensor, model: TfliteModel) -> tuple[Tensor, list[Operator]]:
    """The one input and the operators that ``output`` depends on. All must be of known kinds."""
    needed, operators = {output}, []
    for op in reversed(model.operators):
        if needed.intersection(op.outputs):
            needed.update(filter(None, op.inputs))
            operators.append(op)
    if unknown := [op.kind for op in reversed(operators) if op.kind not in _KNOWN]:
        raise refusal(map(_not_supported, unknown), stepped=False)
    inputs = [tensor for tensor in model.inputs if tensor in needed]
    if len(inputs) != 1:
        names = ", ".join(repr(tensor.name) for tensor in inputs) or "none"
        raise ModelError(
            f"the TFLite model's output depends on {len(inputs)} inputs ({names}), and a network "
            "takes one tensor. Export a model with one input."
        )
    return inputs[0], operators[::-1]


def _not_supported(kind: str) -> str:
    if kind.startswith("CUSTOM"):
        return (
            f"{kind} is no built-in operator, and is never run: export the model without it, and "
            "before any compiler for an accelerator"
        )
    return f"{kind} is not supported"


def _batching(first: Tensor, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """The samples in the model's input, and the shape of each, for data stored as ``shape``."""
    batch, *lengths = first.shape if len(first.shape) > 1 else (1, *first.shape)
    if set(first.free_axes) - {0}:
        fitting = [form for form in sample_forms(shape) if first.allows((batch, *form))]
    else:
        fitting = [tuple(lengths)] if same_layout(shape, tuple(lengths)) else []
    if not fitting:
        wanted = ("any" if axis in first.free_axes else n for axis, n in enumerate(first.shape))
        order = " TFLite keeps the channels last." if len(first.shape) > 2 else ""
        raise DataError(
            f"the samples are shaped {shape}, and the TFLite model's input {first.name!r} is "
            f"({', '.join(map(str, wanted))}).{order} Reshape or transpose the data to match."
        )
    if not 0 < batch * math.prod(fitting[0]) <= MAX_TENSOR_VALUES:
        raise ModelError(
            f"the TFLite model's input is {(batch, *fitting[0])}, and must hold 1 to "
            f"{MAX_TENSOR_VALUES:,} values. Export it with a batch size of 1."
        )
    return batch, fitting[0]


class _Translation:
    """Computes the operators that do not depend on the input, and hands the others to the builder.

    No runtime is at hand to check the result. But the file gives every tensor's shape, and each
    operator's results are held to those.
    """

    def __init__(self, path: Path, first: Tensor, batch: int, shape: tuple[int, ...]) -> None:
        self._path = path
        self._builder = GraphBuilder(shape, batch)
        x = self._builder.input
        self._values: dict[Tensor, Any] = {first: x if len(first.shape) > 1 else x.reshape(shape)}
        self._made = 0

    def graph(self, operators: list[Operator], last: Tensor) -> FloatGraph:
        for op in operators:
            if not self._apply(op):
                raise self._builder.refusal()
        if not isinstance(output := self._values.get(last), Traced):
            raise ModelError("the model's output does not depend on its input.")
        return self._builder.finish(output)

    def _apply(self, op: Operator) -> bool:
        """Note the operator's results, or return False if the builder has refused it."""
        what = f"{op.kind} in operator {op.place}"
        with self._builder.operation(op.layer, what):
            try:
                results = self._results(op, [self._value(tensor) for tensor in op.inputs])
                results = results if isinstance(results, list) else [results]
                self._values.update(zip(op.outputs, results, strict=True))
            except (Unsupported, SpikefoldError):
                raise
            except NotImplementedError as error:
                raise Unsupported from error
            except Exception as error:  # NumPy raises many kinds on shapes that clash.
                problem = f"{what} cannot take its inputs ({summarise(error)[:-1]})"
                raise damaged(self._path, problem) from error
            for tensor, result in zip(op.outputs, results, strict=True):
                if not tensor.allows(result.shape):
                    problem = f"{what} gives {result.shape}, and the file says {tensor.shape}"
                    raise damaged(self._path, problem)
            return True
        return False

    def _value(self, tensor: Tensor | None) -> Any:
        if tensor is not None and tensor not in self._values:
            if tensor.data is None:
                raise ValueError(f"nothing gives the tensor {tensor.name!r}")
            self._count(tensor.data.size if tensor.quantized else tensor.data.size // 4)
            self._values[tensor] = tensor.values()
        return None if tensor is None else self._values[tensor]

    def _results(self, op: Operator, inputs: list[Any]) -> Any:
        if op.kind == "SHAPE":
            return np.array(inputs[0].shape)
        if op.kind in VIEWS:
            return self._viewed(op, *(inputs[::-1] if op.kind == "SPLIT" else inputs))
        if any(isinstance(value, Traced) for value in inputs):
            if op.kind not in HANDLERS:
                raise Unsupported
            y = HANDLERS[op.kind](self._builder, op, *inputs)
            return fused_activation(self._builder, op, y)
        are_shapes = all(x.dtype.kind == "i" and x.size <= _SHAPE_VALUES for x in inputs)
        if op.kind not in SHAPE_ARITHMETIC or not are_shapes:
            raise Unsupported("reads only constants, and is supported only on the input's values")
        return np.asarray(SHAPE_ARITHMETIC[op.kind](op, *inputs))

    def _viewed(self, op: Operator, x: Any, *settings: Any) -> list[Any]:
        if any(isinstance(value, Traced) for value in settings):
            raise Unsupported("takes its indices or its shape from the input's values")
        array = x.layout if isinstance(x, Traced) else x
        if op.kind in GROWTH:
            self._count(array.size * GROWTH[op.kind](op, array, *settings))
        moved = VIEWS[op.kind](op, array, *settings)
        parts = moved if isinstance(moved, list) else [moved]
        return [x.viewed(part) for part in parts] if isinstance(x, Traced) else parts

    def _count(self, values: float) -> None:
        """Refuse huge constants and copies before they are made."""
        self._made += max(int(values), 0)
        if self._made > MAX_MODEL_WEIGHTS:
            raise ModelError(
                f"{self._path} asks for {self._made:,} values in constants and copies, and the "
                f"limit is {MAX_MODEL_WEIGHTS:,}. It is damaged, or larger than any board holds."
            )
