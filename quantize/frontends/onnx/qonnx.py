"""Reads the operations of QONNX, the format in which Brevitas and QKeras export their models.

Each reader takes the dequantizer, the node and its inputs. A QONNX quantizer gives real values that
lie on its grid, so the rest of such a model is an ordinary float one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.frontends.onnx.dequantizer import Dequantizer, fixed_settings
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.graph.levels import ROUNDINGS, Quantizer
from spikefold.quantize.graph.refusals import SMALL_FLOATS, Unsupported

_MOST_BITS = 62
_FROM_FINN = "belongs to a later stage of FINN: convert the QONNX file that FINN was given"


def _quant(tensors: Dequantizer, node: Node, x: Any, scale: Any, zero: Any, bits: Any) -> Any:
    get, (scale, zero, bits) = node.attributes.get, fixed_settings(scale, zero, bits)
    if get("signed", 1) and _bits(bits) == 1:  # QONNX takes one signed bit to mean ±1.
        if not zero.any():
            return _bipolar(tensors, node, x, scale)
        y = _bipolar(tensors, node, tensors.run(node, "Add", x, zero * scale), scale)
        return tensors.run(node, "Sub", y, zero * scale)
    quantizer = Quantizer.of_bits(
        scale,
        zero,
        _bits(bits),
        signed=bool(get("signed", 1)),
        narrow=bool(get("narrow", 1)),
        rounding=_rounding(node, "ROUND"),
    )
    return tensors.round(node.proto.output[0], x, quantizer)


def _bipolar(tensors: Dequantizer, node: Node, x: Any, scale: Any) -> Any:
    return tensors.round(node.proto.output[0], x, Quantizer.bipolar(*fixed_settings(scale)))


def _trunc(tensors: Dequantizer, node: Node, x: Any, *settings: Any) -> Any:
    """Drop the low bits of values that are on a grid already, as after an average pool."""
    scale, zero, bits_in, *scale_out, bits = fixed_settings(*settings)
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
        x = tensors.run(node, "Sub", x, zero * scale * (divisor - 1)) if zero.any() else x
        quantizer = Quantizer(scale, zero, -half, 2 * half - 1, rounding, gain=1 / divisor)
    return tensors.round(node.proto.output[0], x, quantizer.truncating(divisor))


def _channels_last(tensors: Dequantizer, node: Node, *inputs: Any) -> Any:
    """Run a standard operation whose values, and whose kernel, have their channels last."""
    kind, rank = node.proto.op_type, len(inputs[0].shape)
    count, order = 2 if kind == "Conv" else 1, [0, rank - 1, *range(1, rank - 1)]
    first = [tensors.run(node, "Transpose", each, perm=order) for each in inputs[:count]]
    y = tensors.run(node, kind, *first, *inputs[count:], **node.attributes)
    return tensors.run(node, "Transpose", y, perm=np.argsort(order).tolist())


def _refuse(reason: str, *_: Any) -> None:
    raise Unsupported(reason)


def _bits(bits: NDArray[np.float64]) -> int:
    if np.ptp(bits) or bits.flat[0] not in range(1, _MOST_BITS + 1):
        raise Unsupported(f"needs one whole number of bits, from 1 to {_MOST_BITS}")
    return int(bits.flat[0])


def _rounding(node: Node, default: str) -> str:
    mode = node.attributes.get("rounding_mode", default)
    if (name := mode.lower().replace("round", "half_even")) not in ROUNDINGS:
        raise Unsupported(f"rounds by {mode!r}, which is not one of QONNX's modes")
    return name


_FINN_KINDS = ("MultiThreshold", "QuantAvgPool2d", "XnorPopcountMatMul", "Im2Col", "MaxPoolNHWC")
_GENERAL: dict[str, Callable[..., Any]] = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": _bipolar,
    "Trunc": _trunc,
    "FloatQuant": partial(_refuse, SMALL_FLOATS),
    **dict.fromkeys(_FINN_KINDS, partial(_refuse, _FROM_FINN)),
}
_GENERAL_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas", "qonnx")
READERS = {
    **dict.fromkeys(_GENERAL_DOMAINS, _GENERAL),
    "qonnx.custom_op.channels_last": dict.fromkeys(
        ("Conv", "MaxPool", "BatchNormalization"), _channels_last
    ),
}
"""The readers, by domain and by operation."""
