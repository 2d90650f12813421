"""Reads the quantized operations of ONNX and of onnxruntime: QDQ, QOperator and dynamic ones.

Each reader takes the dequantizer, the node and its inputs. It dequantizes the inputs, runs the
float operation, and quantizes the result.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.frontends.onnx.dequantizer import Dequantizer
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.graph.refusals import Unsupported


def _dequantize(tensors: Dequantizer, node: Node, x: Any, scale: Any, zero: Any = None) -> Any:
    return tensors.dequantize(node, x, scale, zero, axis=node.attributes.get("axis", 1))


def _dynamic(tensors: Dequantizer, node: Node, x: Any) -> Any:
    """Leave the values unrounded, because a core's scales cannot follow each batch."""
    return [x, np.ones(()), np.zeros((), np.uint8)]


def _integer_product(
    tensors: Dequantizer, node: Node, x: Any, w: Any, x_zero: Any = None, w_zero: Any = None
) -> Any:
    kind, one = node.proto.op_type.removesuffix("Integer"), np.ones(())
    x = tensors.dequantize(node, x, one, x_zero, axis=-2)
    w = tensors.dequantize(node, w, one, w_zero, axis=0 if kind == "Conv" else -1)
    return tensors.run(node, kind, x, w, **node.attributes)


def _conv(tensors: Dequantizer, node: Node, *inputs: Any) -> Any:
    x, w = tensors.dequantize(node, *inputs[:3]), tensors.dequantize(node, *inputs[3:6], axis=0)
    bias = _bias(inputs[8] if len(inputs) > 8 else None, inputs[1], inputs[4])
    y = tensors.run(node, "Conv", x, w, *bias, **node.attributes)
    return tensors.quantize(node, y, *inputs[6:8])


def _gemm(tensors: Dequantizer, node: Node, *inputs: Any) -> Any:
    get, x = node.attributes.get, tensors.dequantize(node, *inputs[:3])
    w = tensors.dequantize(node, *inputs[3:6], axis=0 if get("transB") else 1)
    bias = _bias(inputs[6] if len(inputs) > 6 else None, inputs[1], inputs[4])
    y = tensors.run(node, "Gemm", x, w, *bias, beta=get("alpha", 1.0), **node.attributes)
    gives_floats = len(inputs) < 8 or inputs[7] is None
    return y if gives_floats else tensors.quantize(node, y, *inputs[7:])


def _binary(tensors: Dequantizer, node: Node, *inputs: Any) -> Any:
    left = tensors.dequantize(node, *inputs[:3], axis=-2)
    right = tensors.dequantize(node, *inputs[3:6], axis=-1)
    y = tensors.run(node, node.proto.op_type.removeprefix("QLinear"), left, right)
    return tensors.quantize(node, y, *inputs[6:])


def _unary(tensors: Dequantizer, node: Node, *inputs: Any) -> Any:
    attributes = dict(node.attributes)
    if attributes.pop("channels_last", 0):
        raise Unsupported("is in onnxruntime's own layout: convert the file that it optimized")
    x, kind = tensors.dequantize(node, *inputs[:3]), node.proto.op_type.removeprefix("QLinear")
    # A softmax says which opset's meaning it has.
    opsets = {**node.opsets, "": attributes.pop("opset", min(node.opsets[""], 17))}
    y = tensors.run(replace(node, opsets=opsets), kind, x, **attributes)
    return tensors.quantize(node, y, *inputs[3:])


def _concat(tensors: Dequantizer, node: Node, scale: Any, zero: Any, *parts: Any) -> Any:
    reals = [tensors.dequantize(node, *parts[i : i + 3]) for i in range(0, len(parts), 3)]
    joined = tensors.run(node, "Concat", *reals, **node.attributes)
    return tensors.quantize(node, joined, scale, zero)


def _packed_product(
    tensors: Dequantizer,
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
    y = tensors.run(node, "MatMul", x, weights.reshape(outputs, -1)[:, :inputs].T)
    return y if bias is None else tensors.run(node, "Add", y, bias)


def _bias(integers: Any, x_scale: Any, w_scale: Any) -> list[Any]:
    return [] if integers is None else [integers * np.ravel(x_scale) * np.ravel(w_scale)]


def _unpacked(rows: NDArray[np.uint8], bits: int) -> NDArray[np.int64]:
    """Split each byte into integers of ``bits``, of which the lowest comes first."""
    shifts = np.arange(0, 8, bits)
    return ((rows[..., None] >> shifts) & ((1 << bits) - 1)).reshape(len(rows), -1)


_UNARY = ("AveragePool", "GlobalAveragePool", "ReduceMean", "LeakyRelu", "Sigmoid", "Softmax")
_READERS: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": Dequantizer.quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic,
    "MatMulInteger": _integer_product,
    "ConvInteger": _integer_product,
    "QLinearConv": _conv,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "MatMulNBits": _packed_product,
    **{f"QLinear{kind}": _binary for kind in ("MatMul", "Add", "Mul")},
    **{f"QLinear{kind}": _unary for kind in _UNARY},
}
READERS = {"": _READERS, "com.microsoft": _READERS}
"""The readers, by domain and by operation."""
