"""ONNX models built by hand or exported from torch, and onnxruntime as their oracle."""

import warnings

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from tests.quantize.models import imported

onnxruntime.set_default_logger_severity(3)


class Graph:
    """``g.Relu(x)`` adds an unnamed node and gives its output. An array becomes an initializer."""

    def __init__(self, *shape, batch="N", opset=17, dtype=np.float32, seed=0):
        self.shape, self.batch, self.opset, self.dtype = shape, batch, opset, np.dtype(dtype)
        self.nodes, self.initializers = [], []
        self.rng = np.random.default_rng(seed)

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            names = [f"t{len(self.nodes)}"]
            names += [f"{names[0]}_{i}" for i in range(1, outputs)]
            self.nodes.append(
                helper.make_node(kind, [*map(self._name, inputs)], names, **attributes)
            )
            return names[0] if outputs == 1 else names

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def dense(self, x, inputs, outputs=3):
        return self.Gemm(x, self.weights(outputs, inputs), self.weights(outputs), transB=1)

    def head(self, x, size):
        return self.dense(self.Flatten(x), size)

    def model(self, *outputs, domains=()):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        shape = self.shape if self.batch is None else (self.batch, *self.shape)
        graph = helper.make_graph(
            self.nodes,
            "model",
            [helper.make_tensor_value_info("x", kind, shape)],
            [
                helper.make_tensor_value_info(output, kind, None)
                if isinstance(output, str)
                else output
                for output in outputs
            ],
            self.initializers,
        )
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def export(module, shape, path, *, dynamo=False, batch=None, **options):
    """With no ``batch``, its size is left free."""
    example = (torch.zeros(batch or 2, *shape),)
    if not batch and dynamo:
        options["dynamic_shapes"] = ({0: torch.export.Dim("N")},)
    elif not batch:
        options["dynamic_axes"] = {"x": {0: "N"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, example, path, input_names=["x"], dynamo=dynamo, verbose=False, **options
        )
    return path


def oracle(model, x):
    """onnxruntime's last output, as ``[samples, size]``."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    (taken,) = session.get_inputs()
    kind = TensorProto.DataType.Value(taken.type.removeprefix("tensor(")[:-1].upper())
    x = x.astype(helper.tensor_dtype_to_np_dtype(kind))
    if len(taken.shape) < x.ndim:
        batches = list(x)
    else:
        batch = taken.shape[0] if isinstance(taken.shape[0], int) else 1
        batches = np.split(x, len(x) // batch)
    outputs = [session.run(None, {taken.name: part})[-1] for part in batches]
    return np.array(outputs, np.float64).reshape(len(x), -1)


def samples(*shape, count=4):
    return np.random.default_rng(1).normal(size=(count, *shape)).astype(np.float32)


def check(model, *shape, tolerance=1e-4):
    x = samples(*shape)
    graph = imported(model, x)
    np.testing.assert_allclose(graph.run(x), oracle(model, x), rtol=tolerance, atol=tolerance)
    return graph
