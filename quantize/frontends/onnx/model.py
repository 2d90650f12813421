"""An ONNX model's one input and one output, and the batches in which it takes samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from spikefold.network.encoding import same_layout
from spikefold.network.errors import DataError, ModelError, summarise
from spikefold.quantize.frontends.onnx.file import outside_tensors, read_onnx
from spikefold.quantize.frontends.onnx.nodes import Node, constants, damaged, ordered, plain_domain
from spikefold.quantize.frontends.onnx.reference import FLOAT_TYPES, Values
from spikefold.quantize.frontends.probing import sample_forms
from spikefold.quantize.frontends.results import ResultChoice

FIRST_OPSET = 7
MAX_NODES = 100_000

_UPGRADED_OPSET = 9  # Older models are brought to this one first.
_INTEGERS = {onnx.TensorProto.UINT8: "uint8", onnx.TensorProto.INT8: "int8"}
_FREE_BATCH = 3  # More than one, to show whether the samples are kept apart.
_SMALL_BATCH_VALUES = 1 << 14
"""A fixed batch of more values than this is slow to run, so a smaller one is tried first."""
_MOST_BATCH_VALUES = 1 << 22
"""A fixed batch of more values than this is never run."""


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
    integers: str | None
    """The name of the input's type, such as "uint8", if that is no floating-point one."""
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
        if (opsets := _opsets(model))[""] < _UPGRADED_OPSET:
            model, opsets[""] = _upgraded(model), _UPGRADED_OPSET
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
        floats = tensor.elem_type in (*FLOAT_TYPES, onnx.TensorProto.UNDEFINED)
        integers = None if floats else _INTEGERS.get(tensor.elem_type, "integers")
        return cls(nodes, values, inputs[0].name, output, result, lengths or None, integers, notes)

    @cached_property
    def varying(self) -> set[str]:
        """The names of the tensors whose values depend on the input's."""
        names = {self.input}
        for node in self.nodes:
            if node.kind not in ("Shape", "Size") and not names.isdisjoint(node.reads):
                names.update(node.proto.output)
        return names

    def batchings(self, shape: tuple[int, ...]) -> list["Batching"]:
        """The ways in which the input may take samples stored as ``shape``, the likeliest first."""
        forms = sample_forms(shape)
        if self.declared is None:
            return [Batching(self, n, form) for form in forms for n in (_FREE_BATCH, 1)]
        first, *rest = self.declared
        # A model with a free batch size may still hard-wire a size of 1 inside.
        batches = [first] if first else [_FREE_BATCH, 1]
        if first and first > _FREE_BATCH and first * math.prod(shape) > _SMALL_BATCH_VALUES:
            affordable = first * math.prod(shape) <= _MOST_BATCH_VALUES
            batches = [_FREE_BATCH, *batches * affordable]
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

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.shape) if self.has_batch_axis else self.shape

    @property
    def replaced_batch(self) -> int | None:
        """The batch size that the model has fixed, if this batch is smaller."""
        fixed = self.model.declared[0] if self.model.declared and self.has_batch_axis else None
        return None if fixed == self.batch else fixed

    def resized(self, node: Node, inputs: list[Any]) -> list[Any]:
        """Return a node's inputs. Constants that hold the model's batch size get this one."""
        fixed, varying = self.replaced_batch, self.model.varying
        if not fixed or varying.isdisjoint(node.proto.input):
            return inputs
        if node.kind in ("Reshape", "Expand"):
            x, shape = inputs
            if isinstance(shape, np.ndarray) and shape.size and shape[0] >= fixed:
                count, rest = divmod(shape[0], fixed)
                return inputs if rest else [x, np.append(count * self.batch, shape[1:])]
        elif node.kind in ("Add", "Sub", "Mul", "Div", "Concat"):
            named = list(zip(node.proto.input, inputs, strict=True))
            rank = max(len(getattr(x, "shape", ())) for name, x in named if name in varying)
            return [
                x[: self.batch] if name not in varying and _is_repeated(x, fixed, rank) else x
                for name, x in named
            ]
        return inputs


def _is_repeated(x: Any, batch: int, rank: int) -> bool:
    """Whether ``x`` is a constant with the same values for each sample of the batch."""
    shaped = isinstance(x, np.ndarray) and x.ndim == rank and x.shape[:1] == (batch,)
    return shaped and bool((x == x[0]).all())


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


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(model, _UPGRADED_OPSET)
    except Exception as error:  # Its checks and its shape inference raise many kinds.
        raise ModelError(
            f"onnx cannot bring the model to opset {_UPGRADED_OPSET}: {summarise(error)} "
            "Export it in a later opset."
        ) from error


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
