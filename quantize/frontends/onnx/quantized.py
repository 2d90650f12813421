"""Reads the quantized forms of ONNX as float operations with quantizers between them.

The forms are QDQ, QOperator, onnxruntime's dynamic one, and QONNX. Both the import and the
reference run go through this module, so a value here is an array or a ``Traced``.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.operations import VIEWS
from spikefold.quantize.graph.levels import ROUNDINGS, Quantizer
from spikefold.quantize.graph.refusals import Unsupported

_QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas", "qonnx")
_PLAIN_WINDOW = 254
"""A quantizer with this many steps or more is a plain 8- or 16-bit one, which no training needs."""
_PLAIN_WEIGHT = 63
"""Weights that fill 8 bits reach at least this, even in onnxruntime's reduced range."""
_MOST_BITS = 62


class Rounder(Protocol):
    """Gives the quantizers their effect, in the float graph or in the reference run."""

    def varies(self, name: str, x: Any) -> bool:
        """Whether ``x``, which the quantizer called ``name`` reads, depends on the input."""

    def activation(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool) -> Any: ...

    def keep_weights(self, largest: int) -> None: ...


@dataclass(eq=False)
class _Integers:
    """A tensor of integers, held as the real values that they stand for.

    It is rounded only when it is read, because a ``Clip`` may first narrow its range.
    """

    name: str
    values: Any
    quantizer: Quantizer
    rounded: bool = False


class Dequantizer:
    """Runs any node, by way of ``apply``, which need only run the nodes of a float model."""

    def __init__(self, apply: Callable[[Node, list[Any]], Sequence[Any]], rounder: Rounder) -> None:
        self._apply, self._rounder = apply, rounder

    def __call__(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if reader := _reader(node):
            results = reader(self, node, *inputs)
            return results if isinstance(results, list) else [results]
        if inputs and isinstance(x := inputs[0], _Integers):
            if node.kind == "Clip" and not x.rounded:
                return [_clipped(node, *inputs)]
            per_tensor = np.size(x.quantizer.scale) == np.size(x.quantizer.zero_point) == 1
            if per_tensor and (node.kind in VIEWS or node.kind == "MaxPool"):
                first, *others = self._apply(node, [self.real(x), *inputs[1:]])
                if node.kind == "MaxPool":
                    return [replace(x, values=first, rounded=True), *others]
                return [replace(x, values=each, rounded=True) for each in (first, *others)]
        return self._apply(node, [self._plain(node, x) for x in inputs])

    def real(self, x: Any) -> Any:
        """Return the real values that a tensor stands for."""
        if not isinstance(x, _Integers):
            return x
        if not x.rounded:
            own, zero = x.quantizer, x.quantizer.zero_point
            if zero.size == 1:  # ONNX adds the zero point after it rounds, which decides ties.
                own = Quantizer(own.scale, 0, own.least - int(zero), own.most - int(zero))
            x.values = self._round(x.name, x.values, own, trained=own.window < _PLAIN_WINDOW)
            x.rounded = True
        return x.values

    def _round(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool = True) -> Any:
        settings = (quantizer.scale, quantizer.zero_point)
        if math.prod(np.broadcast_shapes(x.shape, *map(np.shape, settings))) > math.prod(x.shape):
            raise ValueError(f"its scale or its zero point does not suit a shape of {x.shape}")
        if not (np.all(quantizer.scale > 0) and np.isfinite(quantizer.scale).all()):
            raise Unsupported("has a scale that is not a positive number: quantize the model again")
        if self._rounder.varies(name, x):
            return self._rounder.activation(name, x, quantizer, trained=trained)
        weights, largest = quantizer.rounded_weights(x)
        if trained and weights.ndim > 1:
            self._rounder.keep_weights(largest)
        return weights

    def _run(self, node: Node, kind: str, *inputs: Any, **attributes: Any) -> Any:
        return self._apply(node.standing_for(kind, len(inputs), attributes), list(inputs))[0]

    def _plain(self, node: Node, x: Any) -> Any:
        """Return a tensor as a float operation must see it, which for integers is themselves."""
        if not isinstance(x, _Integers):
            return x
        scaled = self._run(node, "Div", self.real(x), x.quantizer.scale)
        return self._run(node, "Add", scaled, np.asarray(x.quantizer.zero_point, np.float64))

    def _dequantized(self, node: Node, x: Any, scale: Any, zero: Any, *, axis: int = 1) -> Any:
        shape = (x.values if isinstance(x, _Integers) else x).shape
        scale, zero = _settings(node, shape, axis, scale, zero)
        if isinstance(x, _Integers):
            own = x.quantizer
            if np.array_equal(own.scale, scale) and np.array_equal(own.zero_point, zero):
                return self.real(x)
        elif isinstance(x, np.ndarray) and x.dtype.kind != "f":
            integers = x.astype(np.float64) - zero
            if x.ndim > 1 and (largest := np.abs(integers).max(initial=0)) < _PLAIN_WEIGHT:
                self._rounder.keep_weights(int(largest))
            return integers * scale
        return self._run(node, "Mul", self._run(node, "Sub", self._plain(node, x), zero), scale)

    def _quantized(self, node: Node, x: Any, scale: Any = None, zero: Any = None) -> Any:
        if scale is None:  # A QGemm may give floats.
            return x
        kind = node.attributes.get("output_dtype") or TensorProto.UINT8
        dtype = helper.tensor_dtype_to_np_dtype(kind) if zero is None else zero.dtype
        if not (integers := re.fullmatch(r"(u?)int(\d+)", dtype.name)):
            raise Unsupported("rounds to small floats: quantize to integers, or not at all")
        x = self._plain(node, x)
        scale, zero = _settings(node, x.shape, node.attributes.get("axis", 1), scale, zero)
        quantizer = Quantizer.of_bits(
            scale, zero, int(integers[2]), signed=not integers[1], narrow=False
        )
        return _Integers(node.proto.output[0], x, quantizer)

    def _dequantize_linear(self, node: Node, x: Any, scale: Any, zero: Any = None) -> Any:
        return self._dequantized(node, x, scale, zero, axis=node.attributes.get("axis", 1))

    def _dynamic(self, node: Node, x: Any) -> Any:
        """Leave the values as they are. A scale that follows each batch is none that a core has."""
        return [x, np.ones(()), np.zeros((), np.uint8)]

    def _integer_product(
        self, node: Node, x: Any, w: Any, x_zero: Any = None, w_zero: Any = None
    ) -> Any:
        kind, one = node.proto.op_type.removesuffix("Integer"), np.ones(())
        x = self._dequantized(node, x, one, x_zero, axis=-2)
        w = self._dequantized(node, w, one, w_zero, axis=0 if kind == "Conv" else -1)
        return self._run(node, kind, x, w, **node.attributes)

    def _conv(self, node: Node, *inputs: Any) -> Any:
        x, w = self._dequantized(node, *inputs[:3]), self._dequantized(node, *inputs[3:6], axis=0)
        bias = _bias(inputs[8] if len(inputs) > 8 else None, inputs[1], inputs[4])
        y = self._run(node, "Conv", x, w, *bias, **node.attributes)
        return self._quantized(node, y, *inputs[6:8])

    def _gemm(self, node: Node, *inputs: Any) -> Any:
        get, x = node.attributes.get, self._dequantized(node, *inputs[:3])
        w = self._dequantized(node, *inputs[3:6], axis=0 if get("transB") else 1)
        bias = _bias(inputs[6] if len(inputs) > 6 else None, inputs[1], inputs[4])
        y = self._run(node, "Gemm", x, w, *bias, beta=get("alpha", 1.0), **node.attributes)
        return self._quantized(node, y, *inputs[7:])

    def _binary(self, node: Node, *inputs: Any) -> Any:
        left = self._dequantized(node, *inputs[:3], axis=-2)
        right = self._dequantized(node, *inputs[3:6], axis=-1)
        y = self._run(node, node.proto.op_type.removeprefix("QLinear"), left, right)
        return self._quantized(node, y, *inputs[6:])

    def _unary(self, node: Node, *inputs: Any) -> Any:
        attributes = dict(node.attributes)
        if attributes.pop("channels_last", 0):
            raise Unsupported("is onnxruntime's own layout: convert the file that it optimized")
        x, kind = self._dequantized(node, *inputs[:3]), node.proto.op_type.removeprefix("QLinear")
        # A softmax says which opset's meaning it has.
        opsets = {**node.opsets, "": attributes.pop("opset", min(node.opsets[""], 17))}
        y = self._run(replace(node, opsets=opsets), kind, x, **attributes)
        return self._quantized(node, y, *inputs[3:])

    def _concat(self, node: Node, scale: Any, zero: Any, *parts: Any) -> Any:
        reals = [self._dequantized(node, *parts[i : i + 3]) for i in range(0, len(parts), 3)]
        return self._quantized(
            node, self._run(node, "Concat", *reals, **node.attributes), scale, zero
        )

    def _packed_product(
        self,
        node: Node,
        x: Any,
        packed: Any,
        scales: Any,
        zeros: Any = None,
        order: Any = None,
        bias: Any = None,
    ) -> Any:
        """Read MatMulNBits, whose weights have a scale for each block of inputs."""
        if order is not None:
            raise Unsupported("has reordered blocks: quantize the model without act_order")
        inputs, outputs, size = (node.attributes[name] for name in ("K", "N", "block_size"))
        bits = node.attributes.get("bits", 4)
        integers = _unpacked(packed.reshape(outputs, -1), bits).reshape(outputs, -1, size)
        if zeros is None:
            zeros = np.full((1, 1), 1 << (bits - 1))
        elif zeros.dtype.kind != "f":
            zeros = _unpacked(zeros.reshape(outputs, -1), bits)[:, : integers.shape[1]]
        else:
            zeros = zeros.reshape(outputs, -1)
        weights = (integers - zeros[..., None]) * scales.reshape(outputs, -1, 1)
        y = self._run(node, "MatMul", x, weights.reshape(outputs, -1)[:, :inputs].T)
        return y if bias is None else self._run(node, "Add", y, bias)

    def _quant(self, node: Node, x: Any, scale: Any, zero: Any, bits: Any) -> Any:
        get, (scale, zero, bits) = node.attributes.get, _constants(scale, zero, bits)
        if get("signed", 1) and _bits(bits) == 1:
            y = self._bipolar(
                node, self._run(node, "Add", x, zero * scale) if zero.any() else x, scale
            )
            return self._run(node, "Sub", y, zero * scale) if zero.any() else y
        quantizer = Quantizer.of_bits(
            scale,
            zero,
            _bits(bits),
            signed=bool(get("signed", 1)),
            narrow=bool(get("narrow", 1)),
            rounding=_rounding(node, "ROUND"),
        )
        return self._round(node.proto.output[0], x, quantizer)

    def _bipolar(self, node: Node, x: Any, scale: Any) -> Any:
        return self._round(node.proto.output[0], x, Quantizer.bipolar(*_constants(scale)))

    def _trunc(self, node: Node, x: Any, *settings: Any) -> Any:
        scale, zero, bits_in, *scale_out, bits = _constants(*settings)
        get, rounding = node.attributes.get, _rounding(node, "FLOOR")
        if scale_out:
            divisor = 2 ** np.rint(np.log2(scale_out[0] / scale))
            quantizer = Quantizer.of_bits(
                scale_out[0],
                zero / divisor,
                _bits(bits),
                signed=bool(get("signed", 1)),
                narrow=bool(get("narrow", 0)),
                rounding=rounding,
            )
            quantizer = replace(quantizer, gain=scale_out[0] / (scale * divisor))
        else:  # The first version keeps its input's scale, and does not say if it has a sign.
            divisor, half = 2 ** (bits_in - bits), 1 << (_bits(bits) - 1)
            x = self._run(node, "Sub", x, zero * scale * (divisor - 1)) if zero.any() else x
            quantizer = Quantizer(scale, zero, -half, 2 * half - 1, rounding, gain=1 / divisor)
        return self._round(node.proto.output[0], x, quantizer.truncating(divisor))


_READERS: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": Dequantizer._quantized,
    "DequantizeLinear": Dequantizer._dequantize_linear,
    "DynamicQuantizeLinear": Dequantizer._dynamic,
    "MatMulInteger": Dequantizer._integer_product,
    "ConvInteger": Dequantizer._integer_product,
    "QLinearConv": Dequantizer._conv,
    "QGemm": Dequantizer._gemm,
    "QLinearConcat": Dequantizer._concat,
    "MatMulNBits": Dequantizer._packed_product,
    **{f"QLinear{kind}": Dequantizer._binary for kind in ("MatMul", "Add", "Mul")},
    **{
        f"QLinear{kind}": Dequantizer._unary
        for kind in (
            *("AveragePool", "GlobalAveragePool", "ReduceMean"),
            *("LeakyRelu", "Sigmoid", "Softmax"),
        )
    },
}
"""The operations of ONNX itself and of onnxruntime's domain."""
_QONNX_READERS: dict[str, Callable[..., Any]] = {
    "Quant": Dequantizer._quant,
    "IntQuant": Dequantizer._quant,
    "BipolarQuant": Dequantizer._bipolar,
    "Trunc": Dequantizer._trunc,
}


def is_quantized(node: Node) -> bool:
    return _reader(node) is not None


def _reader(node: Node) -> Callable[..., Any] | None:
    if node.domain in _QONNX_DOMAINS:
        return _QONNX_READERS.get(node.proto.op_type)
    return _READERS.get(node.proto.op_type) if node.domain in ("", "com.microsoft") else None


def _constants(*values: Any) -> list[NDArray[np.float64]]:
    if not all(isinstance(value, np.ndarray | np.generic) for value in values):
        raise Unsupported("takes its scale from the input's values: quantize with fixed scales")
    return [np.asarray(value).astype(np.float64) for value in values]


def _settings(node: Node, shape: Sequence[int], axis: int, scale: Any, zero: Any) -> list[Any]:
    """Shape a scale and a zero point, for a tensor, an axis or blocks, so that they broadcast."""

    def spread(values: NDArray[np.float64]) -> NDArray[np.float64]:
        if values.size == 1:
            return values.reshape(())
        if size := node.attributes.get("block_size"):
            return values.take(np.arange(shape[axis]) // size, axis)
        if values.ndim > 1:
            return values
        return values.reshape(shape[axis], *[1] * (len(shape) - 1 - axis % len(shape)))

    return [*map(spread, _constants(scale, np.zeros(()) if zero is None else zero))]


def _clipped(node: Node, x: _Integers, low: Any = None, high: Any = None) -> _Integers:
    """Narrow a quantizer, which is how QDQ spells widths that ONNX has no type for."""
    own, get = x.quantizer, node.attributes.get
    low, high = get("min", low), get("max", high)
    least = own.least if low is None else max(own.least, int(np.ravel(low)[0]))
    most = own.most if high is None else min(own.most, int(np.ravel(high)[0]))
    return _Integers(
        node.proto.output[0], x.values, replace(own, least=min(least, most), most=most)
    )


def _bias(integers: Any, x_scale: Any, w_scale: Any) -> list[Any]:
    return [] if integers is None else [integers * np.ravel(x_scale) * np.ravel(w_scale)]


def _unpacked(rows: NDArray[np.uint8], bits: int) -> NDArray[np.int64]:
    """Split each byte into integers of ``bits``, of which the lowest comes first."""
    shifts = np.arange(0, 8, bits)
    return ((rows[..., None] >> shifts) & ((1 << bits) - 1)).reshape(len(rows), -1)


def _bits(bits: NDArray[np.float64]) -> int:
    if np.ptp(bits) or bits.flat[0] not in range(1, _MOST_BITS + 1):
        raise Unsupported(f"needs one whole number of bits, from 1 to {_MOST_BITS}")
    return int(bits.flat[0])


def _rounding(node: Node, default: str) -> str:
    mode = node.attributes.get("rounding_mode", default)
    if (name := mode.lower().replace("round", "half_even")) not in ROUNDINGS:
        raise Unsupported(f"rounds by {mode!r}, which is not one of QONNX's modes")
    return name
