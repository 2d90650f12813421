"""An ONNX model's one input and one output, and the way to run it."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch

from spikefold.network.encoding import same_layout
from spikefold.network.errors import DataError, ModelError
from spikefold.network.preprocessing import Floats
from spikefold.quantize.frontends.onnx.file import outside_tensors, read_onnx
from spikefold.quantize.frontends.onnx.nodes import Node, constants, damaged, ordered, plain_domain
from spikefold.quantize.frontends.onnx.reference import FLOAT_TYPES, Values, evaluate, walk
from spikefold.quantize.frontends.probing import run_in_batches, sample_forms
from spikefold.quantize.frontends.results import ResultChoice
from spikefold.quantize.graph.float_graph import Reals

FIRST_OPSET = 9
MAX_NODES = 100_000

_FREE_BATCH = 3  # More than one, to show whether the samples are kept apart.


@dataclass(frozen=True, eq=False)
class OnnxModel:
    nodes: list[Node]
    """The nodes that the output depends on, in running order."""
    constants: Values
    input: str
    output: str
    result: ResultChoice
    declared: tuple[int | None, ...] | None
    """The input's shape, with None for each length that is free."""
    takes_integers: bool
    notes: list[str]
    """What the user must be told, if the model is converted."""

    @classmethod
    def of(
        cls, model: "onnx.ModelProto | str | PathLike[str]", index: int | None = None
    ) -> "OnnxModel":
        if not isinstance(model, onnx.ModelProto):
            model = read_onnx(Path(model).expanduser())
        if outside_tensors(model):
            raise ModelError("the ONNX model's weights are not loaded. Pass the file's path.")
        opsets = _opsets(model)
        graph = _inlined(model).graph
        if len(graph.node) > MAX_NODES:
            raise ModelError(f"the ONNX model has over {MAX_NODES:,} nodes, which is the limit.")
        notes: list[str] = []
        result = _chosen_result(graph, index)
        values, output = constants(graph), _output(graph, graph.output[result.index].name, notes)
        nodes = ordered(graph, [output], opsets)
        made = {name for node in nodes for name in node.proto.output} | values.keys()
        needed = {output, *(name for node in nodes for name in node.reads)} - made
        inputs = [value for value in graph.input if value.name in needed]
        if missing := needed - {value.name for value in inputs}:
            raise damaged(f"nothing gives the tensor {min(missing, key=str)!r}")
        if len(inputs) != 1:
            names = ", ".join(repr(value.name) for value in inputs) or "none"
            raise ModelError(
                f"the ONNX model's output depends on {len(inputs)} inputs ({names}), and a network "
                "takes one tensor. Export a model with one input."
            )
        tensor = inputs[0].type.tensor_type
        lengths = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
        integers = tensor.elem_type not in (*FLOAT_TYPES, onnx.TensorProto.UNDEFINED)
        return cls(nodes, values, inputs[0].name, output, result, lengths or None, integers, notes)

    def batchings(self, shape: tuple[int, ...]) -> list["Batching"]:
        """The ways in which the input may take samples stored as ``shape``, the likeliest first."""
        forms = sample_forms(shape)
        if self.declared is None:
            return [Batching(self, n, form) for form in forms for n in (_FREE_BATCH, 1)]
        first, *rest = self.declared
        # A model with a free batch size may still hard-wire a size of 1 inside.
        batches = [first] if first else [_FREE_BATCH, 1]
        batchings = [
            Batching(self, n, form) for form in _fitting_forms(shape, rest) for n in batches
        ]
        if not batchings and first:
            batchings = [
                Batching(self, 1, form, has_batch_axis=False)
                for form in _fitting_forms(shape, [first, *rest])
            ]
        if not batchings:
            wanted = ", ".join(str(length or "any") for length in self.declared)
            raise DataError(
                f"the samples are shaped {shape}, and the ONNX model's input {self.input!r} is "
                f"({wanted}). Reshape or transpose the data to match."
            )
        return batchings


@dataclass(frozen=True)
class Batching:
    """One way to run a model: on ``batch`` samples at a time, each shaped ``shape``."""

    model: OnnxModel
    batch: int
    shape: tuple[int, ...]
    has_batch_axis: bool = True
    dtype = torch.float64

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.shape) if self.has_batch_axis else self.shape

    def run(self, x: Floats) -> Reals:
        """The model's own outputs, as ``[samples, size]``."""

        def call(samples: Floats) -> Reals:
            tensor = samples.reshape(self.tensor_shape).astype(np.float64)
            values = self.model.constants | {self.model.input: tensor}
            walk(self.model.nodes, values, evaluate)
            return values[self.model.output]

        return run_in_batches(call, x, self.batch)


def _fitting_forms(shape: tuple[int, ...], lengths: list[Any]) -> list[tuple[int, ...]]:
    if None not in lengths:
        return [tuple(lengths)] if same_layout(shape, tuple(lengths)) else []
    return [
        form
        for form in sample_forms(shape)
        if len(form) == len(lengths)
        and all(wanted in (None, length) for length, wanted in zip(form, lengths, strict=True))
    ]


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets = {plain_domain(entry.domain): entry.version for entry in model.opset_import}
    last = onnx.defs.onnx_opset_version()
    if not FIRST_OPSET <= (opset := opsets.setdefault("", last)) <= last:
        remedy = "Upgrade the onnx package, or export" if opset > last else "Export"
        raise ModelError(
            f"the ONNX model is in opset {opset}, and {FIRST_OPSET} to {last} can be read. "
            f"{remedy} it in one of those."
        )
    return opsets


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise damaged(f"its functions cannot be expanded ({error})") from error


def _chosen_result(graph: onnx.GraphProto, index: int | None) -> ResultChoice:
    """With no ``index``, take the only output, or the only one that is in floating point."""
    if not graph.output:
        raise damaged("it has no output")
    scores = [
        place
        for place, output in enumerate(graph.output)
        if output.type.tensor_type.elem_type in (*FLOAT_TYPES, onnx.TensorProto.UNDEFINED)
    ]
    default = scores[0] if len(scores) == 1 else 0 if len(graph.output) == 1 else None
    return ResultChoice.of([repr(output.name) for output in graph.output], index, default)


def _output(graph: onnx.GraphProto, name: str, notes: list[str]) -> str:
    """The tensor to convert for the output called ``name``."""
    makers = {made: node for node in graph.node for made in node.output}
    for _ in graph.node:  # skl2onnx wraps the scores in a dictionary.
        if name in makers and makers[name].op_type in ("ZipMap", "Identity") and makers[name].input:
            name = makers[name].input[0]
        else:
            break
    if (second := _second_of_two(name, makers, graph)) != name:
        notes.append("The model gives 1 − p and p for its two classes. The network gives p alone.")
    return second


def _second_of_two(name: str, makers: dict[str, onnx.NodeProto], graph: onnx.GraphProto) -> str:
    """The name of ``p``, if ``name`` is skl2onnx's ``[1 − p, p]``. Otherwise ``name`` itself."""
    joined = makers.get(name)
    if not joined or joined.op_type != "Concat" or len(joined.input) != 2:
        return name
    first, second = (makers.get(part, onnx.NodeProto()) for part in joined.input)
    if (first.op_type, second.op_type, first.input[1:]) != ("Sub", "Sigmoid", joined.input[1:]):
        return name
    ones = [t for t in graph.initializer if t.name == first.input[0] and math.prod(t.dims) == 1]
    if not ones or onnx.numpy_helper.to_array(ones[0]) != 1:
        return name
    return joined.input[1]
