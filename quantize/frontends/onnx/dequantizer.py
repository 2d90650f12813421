"""Runs float operations on quantized tensors, which it holds as the real values they stand for.

Both the import and the reference run use this module, so a value is an array or a ``Traced``.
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
from spikefold.quantize.graph.levels import PLAIN_WINDOW, Quantizer
from spikefold.quantize.graph.refusals import SMALL_FLOATS, Unsupported

_PLAIN_WEIGHT = 63
"""Weights that fill 8 bits reach at least this, even in onnxruntime's reduced range."""


class Rounder(Protocol):
    """Gives the quantizers their effect, in the float graph or in the reference run."""

    def varies(self, name: str, x: Any) -> bool:
        """Whether ``x``, which the quantizer called ``name`` reads, depends on the input."""

    def activation(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool) -> Any:
        """Apply a quantizer to values that depend on the input."""

    def keep_weights(self, largest: int) -> None:
        """Note that some weights were trained as integers of at most this magnitude."""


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
    """Makes and reads quantized tensors. ``apply`` runs one node of a float model."""

    def __init__(self, apply: Callable[[Node, list[Any]], Sequence[Any]], rounder: Rounder) -> None:
        self._apply, self._rounder = apply, rounder

    def run_float_node(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        """Run a node that has no scales of its own, although it may be given integers."""
        if inputs and isinstance(x := inputs[0], _Integers):
            if node.kind == "Clip" and not x.rounded:
                return [_narrowed(node, *inputs)]
            if node.kind == "Cast" and _holds(node.attributes["to"], x.quantizer):
                return [x]  # torch's exporter casts each quantized tensor to its own type.
            per_tensor = np.size(x.quantizer.scale) == np.size(x.quantizer.zero_point) == 1
            if per_tensor and (node.kind in VIEWS or node.kind == "MaxPool"):
                first, *others = self._apply(node, [self.real(x), *inputs[1:]])
                if node.kind == "MaxPool":
                    return [replace(x, values=first, rounded=True), *others]
                return [replace(x, values=each, rounded=True) for each in (first, *others)]
        return self._apply(node, [self._stored(node, x) for x in inputs])

    def run(self, node: Node, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """Run a standard operation that does a part of ``node``'s work."""
        return self._apply(node.standing_for(kind, len(inputs), attributes), list(inputs))[0]

    def real(self, x: Any) -> Any:
        """Return the real values that a tensor stands for."""
        if not isinstance(x, _Integers):
            return x
        if not x.rounded:
            own, zero = x.quantizer, x.quantizer.zero_point
            if zero.size == 1:  # ONNX adds the zero point after it rounds, which decides ties.
                own = Quantizer(own.scale, 0, own.least - int(zero), own.most - int(zero))
            x.values = self.round(x.name, x.values, own, trained=own.window < PLAIN_WINDOW)
            x.rounded = True
        return x.values

    def round(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool = True) -> Any:
        """Apply a quantizer. ``trained`` says that the model was trained for its grid."""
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

    def quantize(self, node: Node, x: Any, scale: Any, zero: Any = None) -> Any:
        """Do what QuantizeLinear does."""
        kind = node.attributes.get("output_dtype") or TensorProto.UINT8
        dtype = helper.tensor_dtype_to_np_dtype(kind) if zero is None else zero.dtype
        if not (integers := re.fullmatch(r"(u?)int(\d+)", dtype.name)):
            raise Unsupported(SMALL_FLOATS)
        x = self._stored(node, x)
        scale, zero = _settings(node, x.shape, node.attributes.get("axis", 1), scale, zero)
        quantizer = Quantizer.of_bits(
            scale, zero, int(integers[2]), signed=not integers[1], narrow=False
        )
        return _Integers(node.proto.output[0], x, quantizer)

    def dequantize(self, node: Node, x: Any, scale: Any, zero: Any, *, axis: int = 1) -> Any:
        """Do what DequantizeLinear does."""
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
        return self.run(node, "Mul", self.run(node, "Sub", self._stored(node, x), zero), scale)

    def _stored(self, node: Node, x: Any) -> Any:
        """Return the numbers that ONNX would store: for a quantized tensor, its integers."""
        if not isinstance(x, _Integers):
            return x
        scaled = self.run(node, "Div", self.real(x), x.quantizer.scale)
        return self.run(node, "Add", scaled, np.asarray(x.quantizer.zero_point, np.float64))


def fixed_settings(*values: Any) -> list[NDArray[np.float64]]:
    """Return a quantizer's settings as arrays, and refuse any that depend on the input."""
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

    return [*map(spread, fixed_settings(scale, np.zeros(()) if zero is None else zero))]


def _holds(kind: int, quantizer: Quantizer) -> bool:
    """Whether an ONNX type is an integer one that can store all of a quantizer's integers."""
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    if dtype.kind not in "iu":
        return False
    return bool(np.iinfo(dtype).min <= quantizer.least and quantizer.most <= np.iinfo(dtype).max)


def _narrowed(node: Node, x: _Integers, low: Any = None, high: Any = None) -> _Integers:
    """Read a Clip of integers, which is how QDQ spells the widths that ONNX has no type for."""
    own, get = x.quantizer, node.attributes.get
    low, high = get("min", low), get("max", high)
    least = own.least if low is None else max(own.least, int(np.ravel(low)[0]))
    most = own.most if high is None else min(own.most, int(np.ravel(high)[0]))
    return _Integers(
        node.proto.output[0], x.values, replace(own, least=min(least, most), most=most)
    )
