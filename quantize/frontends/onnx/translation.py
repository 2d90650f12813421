"""Translates an ONNX model's nodes into a float graph."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference.op_run import RuntimeImplementationError

from spikefold.network.errors import ModelError, SpikefoldError, summarise
from spikefold.quantize.frontends.onnx.dequantizer import Dequantizer
from spikefold.quantize.frontends.onnx.model import Batching
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.operations import HANDLERS, VIEWS
from spikefold.quantize.frontends.onnx.quantized import is_quantized, run_node
from spikefold.quantize.frontends.onnx.reference import evaluate, walk
from spikefold.quantize.frontends.onnx.rounders import GraphRounder
from spikefold.quantize.graph.builder import BuildOptions, GraphBuilder
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.graph.limits import MAX_MODEL_WEIGHTS, MAX_WEIGHTS
from spikefold.quantize.graph.refusals import DRAWS_RANDOM, Unsupported
from spikefold.quantize.graph.traced import Traced

_SHAPE_VALUES = 64  # Constants no larger than this may say what shape a result has.


class ShapeClash(Exception):
    """A node cannot run on inputs of these shapes."""


class _Shapeless(Enum):
    """Stands in for a result that follows from a refused node, if not even its shape is known."""

    TRACED = auto()
    CONSTANT = auto()


class Translation:
    """Computes the nodes that do not depend on the input, and hands the others to the builder."""

    def __init__(self, batching: Batching, options: BuildOptions) -> None:
        self.batching = batching
        self._builder = GraphBuilder(batching.shape, batching.batch, options)
        self.rounder = GraphRounder(self._builder)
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
            raise ShapeClash(f"{batching.batch} samples give an output shaped {output.shape}.")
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
                raise ShapeClash(f"{node} cannot take its inputs: {cause}") from error
        shapes = _result_shapes(node, inputs)
        return [_Shapeless.TRACED if s is None else self._builder.unknown(s) for s in shapes]

    def _results(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if any(isinstance(value, Unsupported) for value in inputs):
            raise next(value for value in inputs if isinstance(value, Unsupported))
        if is_quantized(node) and any(isinstance(value, _Shapeless) for value in inputs):
            return [_Shapeless.TRACED] * len(node.proto.output)
        return run_node(self._dequantizer, node, self.batching.resized(node, inputs))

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
