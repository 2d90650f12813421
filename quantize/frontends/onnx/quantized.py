"""Chooses the reader for each node of a quantized model, and finds the grid of its input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spikefold.network.preprocessing import InputGrid
from spikefold.quantize.frontends.onnx import qonnx, qoperators
from spikefold.quantize.frontends.onnx.dequantizer import Dequantizer
from spikefold.quantize.frontends.onnx.model import OnnxModel
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.operations import VIEWS

_READERS = qoperators.READERS | qonnx.READERS


def is_quantized(node: Node) -> bool:
    return _reader(node) is not None


def run_node(tensors: Dequantizer, node: Node, inputs: list[Any]) -> Sequence[Any]:
    """Return the results of any node, whether it is quantized or not."""
    if not (reader := _reader(node)):
        return tensors.run_float_node(node, inputs)
    results = reader(tensors, node, *inputs)
    return results if isinstance(results, list) else [results]


def input_grid(model: OnnxModel) -> InputGrid | None:
    """Return the 8-bit grid to which a model first rounds its input, if it shows the input's range.

    A grid that is centred on 0 does not, since the data may fill only one of its halves.
    """
    if model.integers in ("uint8", "int8"):  # The model itself turns these into real units.
        return InputGrid(model.integers, 1.0, 0)

    def readers(name: str) -> list[Node]:
        return [node for node in model.nodes if name in node.reads and node.kind != "Shape"]

    first = readers(model.input)
    while len(first) == 1 and first[0].kind in VIEWS:
        first = readers(first[0].proto.output[0])
    if model.integers or [node.proto.op_type for node in first] != ["QuantizeLinear"]:
        return None
    settings = [model.constants.get(name, np.empty(0)) for name in first[0].proto.input[1:]]
    narrowed = any(node.kind == "Clip" for node in readers(first[0].proto.output[0]))
    if narrowed or [each.size for each in settings] != [1, 1]:
        return None
    scale, zero = settings
    centre = {"int8": 0, "uint8": 128}.get(zero.dtype.name)
    if centre is None or zero.item() in (centre - 1, centre):
        return None
    return InputGrid(zero.dtype.name, scale.item(), zero.item())


def _reader(node: Node) -> Callable[..., Any] | None:
    return _READERS.get(node.domain, {}).get(node.proto.op_type)
