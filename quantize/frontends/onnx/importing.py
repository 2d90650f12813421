"""The ONNX front end: from a model's nodes to a float graph that is checked against the model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference.op_run import RuntimeImplementationError

from spikefold.network.errors import DataError, ModelError, SpikefoldError, summarise
from spikefold.network.preprocessing import Floats
from spikefold.quantize.frontends.onnx.model import Batching, OnnxModel
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.operations import HANDLERS, VIEWS
from spikefold.quantize.frontends.onnx.quantized import Dequantizer, is_quantized
from spikefold.quantize.frontends.onnx.reference import evaluate, walk
from spikefold.quantize.frontends.onnx.rounders import Bound, GraphRounder, ReferenceRounder
from spikefold.quantize.frontends.probing import CHECKED_SAMPLES, differs_by, run_in_batches
from spikefold.quantize.frontends.source import FrontEnd, Source
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.float_graph import FloatGraph, Reals
from spikefold.quantize.graph.limits import MAX_MODEL_WEIGHTS, MAX_WEIGHTS
from spikefold.quantize.graph.refusals import DRAWS_RANDOM, Unsupported
from spikefold.quantize.graph.traced import Traced

logger = logging.getLogger(__name__)

_CHECKED_VALUES = 1 << 16  # The reference evaluator is slow, so few large samples are checked.
_SHAPE_VALUES = 64  # Constants no larger than this may say what shape a result has.


class _ShapeClash(Exception):
    """A node cannot run on inputs of these shapes."""


class _Shapeless(Enum):
    """Stands in for a result that follows from a refused node, if not even its shape is known."""

    TRACED = auto()
    CONSTANT = auto()


def open_onnx(proto_or_path: Any, timing: Timing, output: int | None) -> FrontEnd:
    timing.check_unset()
    model = OnnxModel.of(proto_or_path, output)

    def source(shape: tuple[int, ...]) -> Source:
        translation = _import(model, shape[1:])
        return Source(translation.batching.shape, model.result, partial(_checked, translation))

    return FrontEnd(source, check_shape=lambda shape: model.batchings(shape[1:]))


def _import(model: OnnxModel, shape: tuple[int, ...]) -> "_Translation":
    """Translate the model for the first way in which it takes samples stored as ``shape``."""
    for note in model.notes:
        logger.warning("%s", note)
    clashes, batchings = [], model.batchings(shape)
    for batching in batchings:
        try:
            return _Translation(batching, set())
        except _ShapeClash as clash:
            clashes.append(clash)
        except ModelError:
            # The smaller batch may be the cause, if the model's own is still to be tried.
            if not batching.replaced_batch or batchings[-1].replaced_batch:
                raise
            clashes.append(_ShapeClash())
    if fixed := batchings[-1].replaced_batch:
        raise ModelError(
            f"the ONNX model's batch of {fixed:,} samples is too large to run, and with fewer, "
            f"{clashes[0]} Export it with a free batch size."
        )
    own = next(c for c, each in zip(clashes, batchings, strict=True) if not each.replaced_batch)
    if model.declared is None or None in model.declared[1:]:
        raise DataError(
            f"the model does not run on samples shaped {shape}: {own} "
            "Pass the data as (samples, ...), each sample shaped as in training."
        )
    raise ModelError(f"the ONNX model is not valid: {own} Export it again.")


def _checked(translation: "_Translation", x: Floats) -> FloatGraph:
    """The graph, once it has given the model's own outputs on samples of ``x``."""
    batching = translation.batching
    if batching.model.takes_integers and (x != np.rint(x)).any():
        raise DataError(
            "the ONNX model takes whole numbers, and the data is not whole once it is scaled. "
            "If the model scales its pixels itself, pass --scale 1."
        )
    samples = min(max(_CHECKED_VALUES // x[0].size, 2), CHECKED_SAMPLES)
    # With another batch size, the check also shows that the results do not depend on it.
    other = replace(batching, batch=batching.batch + 1) if batching.replaced_batch else batching
    while True:
        reference = _Reference(other, ReferenceRounder(translation.rounder))
        difference = differs_by(translation.graph, reference, x[:samples])
        if not (missed := reference.rounder.missed):
            break
        translation = _Translation(batching, translation.rounder.bounds | missed)
    if difference:
        batch = " with a free batch size," if batching.replaced_batch else ""
        raise ModelError(
            f"the imported model differs from the ONNX model itself by up to {difference:.3g}. "
            f"Export it{batch} in eval mode, or convert the torch module instead."
        )
    return translation.graph


@dataclass(frozen=True)
class _Reference:
    """Runs the model itself, on arrays."""

    batching: Batching
    rounder: ReferenceRounder
    dtype = torch.float64

    def run(self, x: Floats) -> Reals:
        batching, model = self.batching, self.batching.model
        dequantizer = Dequantizer(evaluate, self.rounder)

        def call(samples: Floats) -> Reals:
            tensor = samples.reshape(batching.tensor_shape).astype(np.float64)
            values = model.constants | {model.input: tensor}
            walk(model.nodes, values, lambda n, inputs: dequantizer(n, batching.resized(n, inputs)))
            return dequantizer.real(values[model.output])

        return run_in_batches(call, x, batching.batch)


class _Translation:
    """Computes the nodes that do not depend on the input, and hands the others to the builder.

    ``bounds`` names the quantizers' bounds that are known to matter.
    """

    def __init__(self, batching: Batching, bounds: set[Bound]) -> None:
        self.batching = batching
        self._builder = GraphBuilder(batching.shape, batching.batch)
        self.rounder = GraphRounder(self._builder, bounds)
        self._dequantizer = Dequantizer(self._float_results, self.rounder)
        self._constant_values = 0
        with np.errstate(all="ignore"):  # The builder reports what comes of it.
            self.graph = self._graph()

    def _graph(self) -> FloatGraph:
        batching, model = self.batching, self.batching.model
        values = model.constants | {model.input: self._builder.input.reshape(batching.tensor_shape)}
        walk(model.nodes, values, self._apply)
        output: Any = _Shapeless.TRACED
        with self._builder.operation("output", "the model's output"):
            output = self._dequantizer.real(values[model.output])
        if isinstance(output, _Shapeless):
            output = self._builder.unknown((batching.batch,))
        if not isinstance(output, Traced):
            raise ModelError("the model's output does not depend on its input.")
        if batching.batch > 1 and output.shape[:1] != (batching.batch,) and output.source.terms:
            raise _ShapeClash(f"{batching.batch} samples give an output shaped {output.shape}.")
        return self._builder.finish(output)

    def _apply(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        with self._builder.operation(node.layer, str(node)):
            try:
                return self._results(node, inputs)
            except (Unsupported, SpikefoldError):
                raise
            except (NotImplementedError, RuntimeImplementationError) as error:
                raise Unsupported from error
            except Exception as error:  # onnx and NumPy raise many kinds on shapes that clash.
                cause = summarise(error.__cause__ or error)
                raise _ShapeClash(f"{node} cannot take its inputs: {cause}") from error
        shapes = _result_shapes(node, inputs)
        return [_Shapeless.TRACED if s is None else self._builder.unknown(s) for s in shapes]

    def _results(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if any(isinstance(value, Unsupported) for value in inputs):
            raise next(value for value in inputs if isinstance(value, Unsupported))
        if is_quantized(node) and any(isinstance(value, _Shapeless) for value in inputs):
            return [_Shapeless.TRACED] * len(node.proto.output)
        return self._dequantizer(node, self.batching.resized(node, inputs))

    def _float_results(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        others = len(node.proto.output) - 1
        # Nothing runs that may never end, or that would differ from one run to the next.
        has_body = any(attribute.HasField("g") for attribute in node.proto.attribute)
        if node.kind.startswith(("Random", "Bernoulli", "Multinomial")):
            raise Unsupported(DRAWS_RANDOM)
        known = onnx.defs.has(node.proto.op_type, node.opset, node.domain)
        if has_body or (node.domain and not known):
            raise Unsupported
        if not known:
            raise Unsupported(f"is not an operation of ONNX opset {node.opset}")
        reads_shape = node.kind in ("Shape", "Size")
        traced = not reads_shape and any(
            isinstance(value, Traced) or value is _Shapeless.TRACED for value in inputs
        )
        if traced and node.kind not in VIEWS and node.kind not in HANDLERS:
            raise Unsupported
        if any(isinstance(value, _Shapeless) for value in inputs):
            return [_Shapeless.TRACED if traced else _Shapeless.CONSTANT] * (1 + others)
        if traced and node.kind in HANDLERS:
            extra = Unsupported(f"reads a second output of {node}, which is not supported")
            return [HANDLERS[node.kind](self._builder, node, *inputs), *[extra] * others]
        if any(isinstance(value, Traced) for value in inputs[1:]):
            raise Unsupported("takes its indices or its shape from the input's values")
        self._check_size(node, inputs, traced)
        if not (traced or (reads_shape and isinstance(inputs[0], Traced))):
            return evaluate(node, inputs)
        results = evaluate(node, [inputs[0].layout, *inputs[1:]])
        return [inputs[0].viewed(layout) for layout in results] if traced else results

    def _check_size(self, node: Node, inputs: list[Any], traced: bool) -> None:
        """Refuse a huge result before it is made. A few bytes of ONNX can ask for any size."""
        if node.kind not in ("Constant", "Reshape"):
            size = sum(math.prod(shape or ()) for shape in _result_shapes(node, inputs))
            self._constant_values += 0 if traced else size
            if size > MAX_WEIGHTS or self._constant_values > 4 * MAX_MODEL_WEIGHTS:
                raise ModelError(
                    f"{node} makes {size:,} values, which passes the limit of {MAX_WEIGHTS:,} in a "
                    f"tensor or {4 * MAX_MODEL_WEIGHTS:,} in all constants. Use a smaller model."
                )


def _result_shapes(node: Node, inputs: list[Any]) -> list[tuple[int, ...] | None]:
    """The shape of each result, or None where onnx cannot infer it without running the node."""
    types, data = {}, {}
    try:
        for name, value in zip(node.proto.input, inputs, strict=True):
            if isinstance(value, Traced):
                types[name] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, value.shape)
            elif value is not None:
                dtype = np.dtype(np.float32) if value.dtype.kind == "f" else value.dtype
                kind = helper.np_dtype_to_tensor_dtype(dtype)
                types[name] = helper.make_tensor_type_proto(kind, value.shape)
                if value.size <= _SHAPE_VALUES:
                    data[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        schema = onnx.defs.get_schema(node.proto.op_type, node.opset, node.domain)
        results = onnx.shape_inference.infer_node_outputs(schema, node.proto, types, data)
    except Exception:  # Unknown operations and inputs end here, in many kinds of error.
        results = {}
    tensors = [results.get(name, onnx.TypeProto()).tensor_type for name in node.proto.output]
    shapes = [tuple(length.dim_value for length in tensor.shape.dim) for tensor in tensors]
    return [
        shape if tensor.HasField("shape") and min(shape, default=1) > 0 else None
        for shape, tensor in zip(shapes, tensors, strict=True)
    ]
