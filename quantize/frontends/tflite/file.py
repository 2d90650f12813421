"""Reading a TFLite file's tensors and operators. The file may be damaged at any byte."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from spikefold.network.errors import ModelError, summarise
from spikefold.quantize.graph.levels import Quantizer
from spikefold.quantize.graph.refusals import Unsupported

MAX_BYTES = 1 << 28
MAX_ENTRIES = 20_000
"""The most tensors in a model, and the most operators."""

_MAX_RANK = 8
_MAX_OPERANDS = 256
_MAX_NAME = 1 << 16
_TYPES = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}
_NUMBERS = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")
_OPTIONS = {code: name for name, code in vars(tflite.BuiltinOptions).items() if "Options" in name}
_KERAS_LAYER = re.compile(
    r"(\w+)/(?:BiasAdd|Tensordot|MatMul|conv2d_transpose|Conv2D|convolution|depthwise)\d*\b"
)


def damaged(path: Path, problem: str) -> ModelError:
    return ModelError(f"{path} is truncated or damaged: {problem}. Copy or export it again.")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    free_axes: tuple[int, ...]
    """The axes whose lengths may differ from ``shape``, such as the batch's."""
    dtype: str
    data: NDArray[np.uint8] | None
    """A constant's bytes."""
    scales: NDArray[np.float32]
    """A quantized tensor has one scale, or one for each entry along ``scaled_axis``."""
    zero_points: NDArray[np.int64]
    scaled_axis: int
    sparse: bool

    @property
    def quantized(self) -> bool:
        return self.scales.size > 0 and self.dtype in _NUMBERS and "int" in self.dtype

    @property
    def quantizer(self) -> Quantizer:
        """How the runtime rounds real values to store them in a tensor with one scale."""
        limits, scale, zero = np.iinfo(self.dtype), float(self.scales[0]), int(self.zero_points[0])
        if not (0 < scale < math.inf and limits.min <= zero <= limits.max):
            raise Unsupported("has an impossible scale or zero point: copy or export it again")
        return Quantizer(scale, 0, limits.min - zero, limits.max - zero, "half_up")

    def allows(self, shape: tuple[int, ...]) -> bool:
        """Whether the file agrees that this tensor can have the given shape."""
        if len(shape) != len(self.shape):
            return not self.shape  # The file gives no shape where it does not know the rank.
        pairs = enumerate(zip(shape, self.shape, strict=True))
        return all(given == own or axis in self.free_axes for axis, (given, own) in pairs)

    def values(self) -> NDArray[Any]:
        """A constant's values in real units. Integers with no scale stay integers."""
        assert self.data is not None
        if self.sparse or self.dtype not in _NUMBERS:
            form = "a sparse tensor" if self.sparse else self.dtype
            raise Unsupported(f"has constants stored as {form}: export them as float or int8")
        stored = self.data.view(np.dtype(self.dtype).newbyteorder("<")).reshape(self.shape)
        if not self.quantized:
            return stored.astype(np.float64 if "float" in self.dtype else np.int64)
        # Old converters give a bias the scaled axis of its weights.
        along = (-1, *[1] * (stored.ndim - 1 - self.scaled_axis)) if stored.ndim else ()
        zero_points, scales = self.zero_points.reshape(along), self.scales.reshape(along)
        return ((stored - zero_points) * scales.astype(np.float64)).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    kind: str
    """The schema's name for it, such as ``CONV_2D``."""
    place: int
    """The operator's number in the model, from 0, as viewers show it."""
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Any
    """The schema's table of this operator's options, or None."""

    def option(self, name: str) -> Any:
        """An option, by the schema's name for it. Options that the file leaves out are 0."""
        return 0 if self.options is None else getattr(self.options, name)()

    @property
    def layer(self) -> str:
        """The layer's name in Keras, as far as the converter has kept it."""
        names = ";".join(tensor.name for tensor in (*self.outputs, *self.inputs[1:]) if tensor)
        found = _KERAS_LAYER.search(names) if "CONV" in self.kind or "FULLY" in self.kind else None
        return found[1][-100:] if found else f"{self.kind.lower()}{self.place}"

    def __str__(self) -> str:
        return f"{self.kind} in operator {self.place}"


@dataclass(frozen=True, eq=False)
class TfliteModel:
    """A file's main subgraph. Its operators are in running order."""

    path: Path
    operators: list[Operator]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    output_names: list[str]
    """The names that the model's maker knows, where the file has kept them."""


def read_tflite(path: Path) -> TfliteModel:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
    except FileNotFoundError as error:
        raise ModelError(f"there is no file {path}.") from error
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}.") from error
    if content is None or len(content) > MAX_BYTES:
        raise ModelError(
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB, which is far more than any "
            "board holds. Use a smaller model."
        )
    if content[4:8] != b"TFL3":
        raise ModelError(f"{path} is damaged, or is no TFLite file. Copy or export it again.")
    with _parsing(path):
        return _model(path, content)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    """The schema package checks nothing, so a wrong offset raises whatever it runs into."""
    try:
        yield
    except struct.error as error:
        raise damaged(path, "one of its tables lies outside the file") from error
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise damaged(path, f"its tables cannot be read ({summarise(error)[:-1]})") from error


def _model(path: Path, content: bytes) -> TfliteModel:
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(_index(0, model.SubgraphsLength()))
    if max(graph.TensorsLength(), graph.OperatorsLength()) > MAX_ENTRIES:
        raise ModelError(
            f"{path} lists more than {MAX_ENTRIES:,} tensors or operators, which is the limit. "
            "It is damaged, or far larger than any board holds."
        )
    tensors = {i: _tensor(graph.Tensors(i), model, content) for i in range(graph.TensorsLength())}
    operators = [
        _operator(graph.Operators(place), place, model, tensors)
        for place in range(graph.OperatorsLength())
    ]
    inputs, outputs = (
        tuple(tensors[i] for i in _integers(vector, _MAX_OPERANDS))
        for vector in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
    )
    if not (outputs and all(op.outputs for op in operators)):
        raise ValueError("the model or one of its operators has no output")
    names = {tensors.get(index): name for index, name in _signature_names(model)}
    return TfliteModel(path, operators, inputs, outputs, [names.get(t, t.name) for t in outputs])


def _signature_names(model: Any) -> Iterator[tuple[int, str]]:
    """The tensor's number and the name of each output in the main subgraph's signature."""
    if model.SignatureDefsLength() and not (signature := model.SignatureDefs(0)).SubgraphIndex():
        for entry in map(signature.Outputs, range(min(signature.OutputsLength(), _MAX_OPERANDS))):
            yield entry.TensorIndex(), _text(entry.Name())


def _tensor(table: Any, model: Any, content: bytes) -> Tensor:
    grid = table.Quantization()
    shape = _integers(table.ShapeAsNumpy(), _MAX_RANK)
    signature = _integers(table.ShapeSignatureAsNumpy(), _MAX_RANK)
    if min(shape, default=0) < 0:
        raise ValueError(f"a tensor is shaped {shape}")
    scales = _vector(grid.ScaleAsNumpy() if grid else 0)
    zero_points = _vector(grid.ZeroPointAsNumpy() if grid else 0)
    data = _buffer(model.Buffers(_index(table.Buffer(), model.BuffersLength())), content)
    return Tensor(
        name=_text(table.Name()),
        shape=shape,
        free_axes=tuple(axis for axis, length in enumerate(signature) if length < 0),
        dtype=_TYPES.get(table.Type(), f"type {table.Type()}"),
        data=data if data.size or not math.prod(shape) else None,
        scales=scales,
        zero_points=zero_points if zero_points.size else np.zeros(1, np.int64),
        scaled_axis=min(max(grid.QuantizedDimension(), 0), _MAX_RANK) if grid else 0,
        sparse=table.Sparsity() is not None,
    )


def _buffer(table: Any, content: bytes) -> NDArray[np.uint8]:
    if table.Offset() <= 1:
        return _vector(table.DataAsNumpy())
    if table.Offset() + table.Size() > len(content):  # These bytes follow the flatbuffer.
        raise ValueError("a tensor's values lie past the end of the file")
    return np.frombuffer(content, np.uint8, table.Size(), table.Offset())


def _operator(table: Any, place: int, model: Any, tensors: dict[int, Tensor]) -> Operator:
    code = model.OperatorCodes(_index(table.OpcodeIndex(), model.OperatorCodesLength()))
    kind = tflite.BUILTIN_OPCODE2NAME.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
    if kind == "CUSTOM":
        kind = f"CUSTOM {_text(code.CustomCode())[:100]!r}"
    options = None
    if (stored := table.BuiltinOptions()) and table.BuiltinOptionsType() in _OPTIONS:
        options = getattr(tflite, _OPTIONS[table.BuiltinOptionsType()])()
        options.Init(stored.Bytes, stored.Pos)
    inputs = _integers(table.InputsAsNumpy(), _MAX_OPERANDS)
    outputs = _integers(table.OutputsAsNumpy(), _MAX_OPERANDS)
    return Operator(
        kind=kind,
        place=place,
        inputs=tuple(None if i == -1 else tensors[i] for i in inputs),
        outputs=tuple(tensors[i] for i in outputs),
        options=options,
    )


def _text(stored: bytes | None) -> str:
    if len(stored or b"") > _MAX_NAME:
        raise ValueError(f"a name is longer than {_MAX_NAME:,} bytes")
    return (stored or b"").decode(errors="replace")


def _vector(vector: Any) -> NDArray[Any]:
    """The schema package gives 0 for a vector that the file leaves out."""
    return vector if isinstance(vector, np.ndarray) else np.empty(0, np.uint8)


def _integers(vector: Any, most: int) -> tuple[int, ...]:
    if len(values := _vector(vector)) > most:
        raise ValueError(f"a list has {len(values):,} entries, and the limit is {most}")
    return tuple(values.tolist())


def _index(index: int, length: int) -> int:
    if index >= length:
        raise IndexError(f"entry {index} of a list of {length} is asked for")
    return index
