"""TFLite files for the tests: TensorFlow's own exports, and files made with LiteRT's schema."""

import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from spikefold.quantize.frontends.choice import choose_front_end
from spikefold.quantize.frontends.timing import Timing

with zipfile.ZipFile(Path(__file__).with_name("exports.zip")) as _archive:
    EXPORTS = {Path(name).stem: _archive.read(name) for name in _archive.namelist()}


def saved(folder, content):
    (path := folder / "model.tflite").write_bytes(content)
    return path


def unpacked(name):
    return schema.ModelT.InitFromPackedBuf(bytearray(EXPORTS[name]), 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def interpreter(content):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, experimental_op_resolver_type=plain)


def samples(content, count=32, shape=None):
    """Real values over the range for which the exports were quantized."""
    shape = shape or interpreter(content).get_input_details()[0]["shape"][1:]
    return np.random.default_rng(1).uniform(-1, 2, (count, *shape)).astype(np.float32)


def own_integers(content, x):
    (first,) = interpreter(content).get_input_details()
    scale, zero_point = first["quantization"]
    if not scale:
        return x.astype(first["dtype"])
    limits = np.iinfo(first["dtype"])
    return (np.rint(x / scale) + zero_point).clip(limits.min, limits.max).astype(first["dtype"])


def litert(content, x, output=0):
    """LiteRT's outputs in real units, as ``[samples, size]``."""
    runtime = interpreter(content)
    (first,), last = runtime.get_input_details(), runtime.get_output_details()[output]
    shape = (first["shape"][0], *x.shape[1:])
    runtime.resize_tensor_input(first["index"], shape)
    runtime.allocate_tensors()
    outputs = []
    for batch in own_integers(content, x).reshape(-1, *shape):
        runtime.set_tensor(first["index"], batch)
        runtime.invoke()
        outputs.append(runtime.get_tensor(last["index"]))
    scale, zero_point = last["quantization"]
    return (np.array(outputs, np.float64).reshape(len(x), -1) - zero_point) * (scale or 1)


def imported(path, x, output=None):
    return choose_front_end(path, None, Timing(), output).source(x.shape).float_graph(x)


def error(outputs, expected):
    """The root of the mean squared difference, as a share of the expected standard deviation."""
    return np.sqrt(np.mean((outputs - expected) ** 2) / expected.var(axis=0).mean())


class Sketch:
    """Writes a float model operator by operator. Its tensors leave their shapes to the reader."""

    def __init__(self, shape):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs = [self._tensor(shape)]
        self.input = Made(0)

    def add(self, kind, *inputs, options=None, results=1, **settings):
        """Add an operator that reads earlier results or constants, and give its last result."""
        op, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        op.opcodeIndex = len(self.model.operatorCodes)
        op.inputs = [x if isinstance(x, Made) else self._constant(x) for x in inputs]
        op.outputs = [self._tensor([]) for _ in range(results)]
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        self.graph.outputs = op.outputs[-1:]
        return Made(op.outputs[-1])

    def _tensor(self, shape, **fields):
        self.graph.tensors.append(schema.TensorT(shape=list(shape), name="t", **fields))
        return len(self.graph.tensors) - 1

    def _constant(self, values):
        values = np.asarray(values)
        values = values.astype(np.int32 if values.dtype.kind == "i" else np.float32)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        kind = getattr(schema.TensorType, values.dtype.name.upper())
        return self._tensor(values.shape, type=kind, buffer=len(self.model.buffers) - 1)


class Made(int):
    """The number of a tensor that an operator gives."""
