"""The TFLite front end: choosing a model's output, and fitting its input to the data."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikefold.network.encoding import same_layout
from spikefold.network.errors import DataError, ModelError
from spikefold.network.preprocessing import InputGrid
from spikefold.quantize.frontends.probing import sample_forms
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.frontends.source import FrontEnd, Source
from spikefold.quantize.frontends.tflite.dilation import with_dilations
from spikefold.quantize.frontends.tflite.file import Operator, Tensor, TfliteModel, read_tflite
from spikefold.quantize.frontends.tflite.translation import KNOWN_KINDS, Translation
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.frontends.translating import settled_graph, translated
from spikefold.quantize.graph.builder import BuildOptions
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.graph.limits import MAX_TENSOR_VALUES
from spikefold.quantize.graph.refusals import Unsupported, refusal


def open_tflite(path: Any, timing: Timing, output: int | None) -> FrontEnd:
    timing.check_unset()
    model = read_tflite(Path(path).expanduser())
    names = [
        f"{name!r}, shaped {tensor.shape}"
        for name, tensor in zip(model.output_names, model.outputs, strict=True)
    ]
    result = ResultChoice.of(names, output, 0 if len(names) == 1 else None)
    last = model.outputs[result.index]
    first, operators = _needed_for(last, model)

    grid = _input_grid(first, operators)

    def source(shape: tuple[int, ...]) -> Source:
        batch, sample = _batching(first, shape[1:])

        def translate(options: BuildOptions) -> FloatGraph:
            with np.errstate(all="ignore"):  # The builder reports what comes of it.
                translation = Translation(model.path, first, batch, sample, options)
                return translation.graph(operators, last)

        float_graph = partial(settled_graph, translated(translate, BuildOptions()), translate)
        return Source(sample, result, float_graph, grid, takes_integers="int" in first.dtype)

    return FrontEnd(source, check_shape=lambda shape: _batching(first, shape[1:]))


def _needed_for(output: Tensor, model: TfliteModel) -> tuple[Tensor, list[Operator]]:
    """The one input and the operators that ``output`` depends on. All must be of known kinds."""
    needed, operators = {output}, []
    for op in reversed(with_dilations(model.operators)):
        if needed.intersection(op.outputs):
            needed.update(filter(None, op.inputs))
            operators.append(op)
    if unknown := [op for op in reversed(operators) if op.kind not in KNOWN_KINDS]:
        raise refusal(map(_not_supported, unknown), stepped=False)
    inputs = [tensor for tensor in model.inputs if tensor in needed]
    if len(inputs) != 1:
        names = ", ".join(repr(tensor.name) for tensor in inputs) or "none"
        raise ModelError(
            f"the TFLite model's output depends on {len(inputs)} inputs ({names}), and a network "
            "takes one tensor. Export a model with one input."
        )
    return inputs[0], operators[::-1]


def _not_supported(op: Operator) -> str:
    reason = (
        "is never run: export the model with built-in operators only, and before any compiler for "
        "an accelerator has changed it"
    )
    return Unsupported(reason if op.kind.startswith("CUSTOM") else "").said_of(str(op))


def _input_grid(first: Tensor, operators: list[Operator]) -> InputGrid | None:
    """The grid of an integer input, or the one to which the model first rounds a float input."""
    readers = [op for op in operators if first in op.inputs]
    if "int" not in first.dtype and [op.kind for op in readers] == ["QUANTIZE"]:
        first = readers[0].outputs[0]
    if first.quantized:
        return InputGrid(first.dtype, float(first.scales[0]), int(first.zero_points[0]))
    return InputGrid(first.dtype, 1.0, 0) if first.dtype in ("int8", "uint8") else None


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
