"""Running ONNX nodes on plain arrays, to compute constants and to check the imported graph.

This uses onnx's own reference evaluator, because onnxruntime sends telemetry by default. The
few operations in which it departs from the standard are mended here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from spikefold.quantize.frontends.onnx.nodes import Node, constants, ordered, widened

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)

Values = dict[str, Any]


def walk(
    nodes: list[Node], values: Values, apply: Callable[[Node, list[Any]], Sequence[Any]]
) -> None:
    """Add the results of each node to ``values``. An input that is left out is None."""
    for node in nodes:
        inputs = [values[name] if name else None for name in node.proto.input]
        if node.kind == "If" and isinstance(inputs[0], np.ndarray | np.generic):
            # torch's exporter writes a test on a shape as an If with a constant condition.
            branch = node.attributes["then_branch" if inputs[0].all() else "else_branch"]
            inner, names = values | constants(branch), [output.name for output in branch.output]
            walk(ordered(branch, names, node.opsets), inner, apply)
            results: Sequence[Any] = [inner[name] for name in names]
        else:
            results = apply(node, inputs)
        values.update(zip(node.proto.output, results, strict=False))


def evaluate(node: Node, inputs: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        if node.kind == "Cast" and node.attributes["to"] in FLOAT_TYPES:
            return [np.asarray(inputs[0], np.float64)]
        if mended := _MENDED.get(node.kind):
            return [mended(node, *inputs)]
        return _reference(node, inputs)


def _reference(node: Node, inputs: list[Any]) -> list[Any]:
    names = [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)]
    outputs = [f"y{i}" for i in range(len(node.proto.output))]
    proto = helper.make_node(node.proto.op_type, names, outputs, domain=node.domain)
    proto.attribute.extend(node.proto.attribute)
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    untyped = helper.make_empty_tensor_value_info
    graph = helper.make_graph([proto], "node", [*map(untyped, feeds)], [*map(untyped, outputs)])
    results = ReferenceEvaluator(graph, opsets=dict(node.opsets)).run(None, feeds)
    return [widened(result) for result in results]


def padding(node: Node, lengths: Sequence[int], kernel: Sequence[int]) -> NDArray[np.int64]:
    """The padding that a convolution or a pool adds before and after each spatial axis."""
    get, axes = node.attributes.get, len(lengths)
    mode = get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = [0] * 2 * axes if mode == "VALID" else get("pads", [0] * 2 * axes)
        return np.reshape(pads, (2, axes)).T
    extent = np.subtract(kernel, 1) * get("dilations", 1) + 1
    total = np.maximum(extent - 1 - np.subtract(lengths, 1) % get("strides", 1), 0)
    less, more = total // 2, total - total // 2
    return np.stack([less, more] if mode == "SAME_UPPER" else [more, less], axis=1)


def softmax_rows(node: Node, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The shape that a softmax sees, and its axis. Before opset 13 it flattens from the axis on."""
    if node.opset >= 13:
        return shape, node.attributes.get("axis", -1)
    return (*shape[: node.attributes.get("axis", 1)], -1), -1


def _log_softmax(node: Node, x: NDArray[Any]) -> NDArray[Any]:
    shape, axis = softmax_rows(node, x.shape)
    rows = x.reshape(shape)
    return (rows - np.logaddexp.reduce(rows, axis, keepdims=True)).reshape(x.shape)


def _batch_norm(node: Node, x: NDArray[Any], *statistics: NDArray[Any]) -> NDArray[Any]:
    """The evaluator takes any momentum, which exporters always write, to mean training."""
    gain, bias, mean, variance = (s.reshape(-1, *[1] * (x.ndim - 2)) for s in statistics)
    return (x - mean) / np.sqrt(variance + node.attributes.get("epsilon", 1e-5)) * gain + bias


def _pool(node: Node, x: NDArray[Any]) -> NDArray[Any]:
    """The evaluator misplaces uneven padding, and miscounts the pools that ceil_mode adds."""
    get, kernel = node.attributes.get, np.array(node.attributes["kernel_shape"])
    steps, gaps = (np.broadcast_to(get(name, 1), len(kernel)) for name in ("strides", "dilations"))
    sides, extent = padding(node, x.shape[2:], kernel.tolist()), (kernel - 1) * gaps + 1
    fill = 0 if get("count_include_pad") else np.nan
    padded = np.pad(x, [(0, 0), (0, 0), *sides], constant_values=fill)
    starts = padded.shape[2:] - extent + 1
    if get("ceil_mode"):
        starts = np.maximum(starts, np.minimum(starts + steps - 1, x.shape[2:] + sides[:, 0]))
    padded = np.pad(
        padded, [(0, 0), (0, 0), *((0, step) for step in steps)], constant_values=np.nan
    )
    axes = tuple(range(-len(kernel), 0))
    ends, strides = [*starts, *extent], [*steps, *gaps]
    taken: Any = (..., *(slice(0, end, step) for end, step in zip(ends, strides, strict=True)))
    pools = sliding_window_view(padded, extent, axes)[taken]
    return (np.nanmax if node.kind == "MaxPool" else np.nanmean)(pools, axis=axes)


_MENDED: dict[str, Callable[..., NDArray[Any]]] = {
    "AveragePool": _pool,
    "MaxPool": _pool,
    "BatchNormalization": _batch_norm,
    "LogSoftmax": _log_softmax,
    "Softmax": lambda node, x: np.exp(_log_softmax(node, x)),
    "Dropout": lambda node, x, *_: x,  # As in eval mode, however it was exported.
}
