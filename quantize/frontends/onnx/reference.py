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
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.upsampling import NEAREST, OTHER_METHOD, neighbours, scaled_size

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


def transposed_padding(
    node: Node, lengths: Sequence[int], kernel: Sequence[int]
) -> NDArray[np.int64]:
    """What a transposed convolution crops before and after each spatial axis."""
    get, axes = node.attributes.get, len(lengths)
    mode, strides, wanted = get("auto_pad", "NOTSET"), get("strides", 1), get("output_shape")
    if not wanted and not mode.startswith("SAME"):
        return padding(node, lengths, kernel)
    extent = np.subtract(kernel, 1) * get("dilations", 1) + 1
    full = np.subtract(lengths, 1) * strides + extent + get("output_padding", 0)
    # A kernel that is shorter than its stride gives less than 'same', as onnxruntime has it.
    total = full - (wanted[-axes:] if wanted else np.minimum(np.multiply(lengths, strides), full))
    less = np.maximum(total, 0) // 2
    before = less if mode == "SAME_UPPER" else np.maximum(total, 0) - less
    return np.stack([before, total - before], axis=1)


def resizing(node: Node, shape: tuple[int, ...], *settings: Any) -> tuple[list[float], str, str]:
    """The shape that a Resize or an Upsample gives, and its method and coordinates."""
    get, old = node.attributes.get, node.kind == "Upsample" or node.opset < 11
    given: list[Any] = [*settings[0 if old else 1 :], None, None]
    scales, sizes = given[:2]
    axes = list(get("axes", range(len(shape))))
    lengths = np.array(shape, np.float64)
    if sizes is not None and sizes.size:
        if get("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise Unsupported("keeps the aspect ratio by itself: export it with exact sizes")
        lengths[axes] = sizes
    else:
        lengths[axes] = scaled_size([shape[axis] for axis in axes], get("scales", scales))
    mode = get("mode", "nearest")
    if mode not in ("nearest", "linear", "bilinear") or get("antialias"):
        raise Unsupported(OTHER_METHOD)
    rounding = "floor" if old else get("nearest_mode", "round_prefer_floor")
    coordinates = "asymmetric" if old else get("coordinate_transformation_mode", "half_pixel")
    if coordinates == "tf_crop_and_resize":
        raise Unsupported("crops as it resizes: use Slice, and then a plain Resize")
    if coordinates == "pytorch_half_pixel" and ((lengths == 1) & (lengths != shape)).any():
        raise Unsupported("shrinks a map to one value: use a pool, or take a slice")
    if coordinates in ("pytorch_half_pixel", "half_pixel_symmetric"):  # With whole factors.
        coordinates = "half_pixel"
    return lengths.tolist(), rounding if mode == "nearest" else "linear", coordinates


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


def _conv_transpose(
    node: Node, x: NDArray[Any], weights: NDArray[Any], bias: Any = None
) -> NDArray[Any]:
    """The evaluator fails on groups, and ignores the padding that ``output_shape`` implies."""
    get, lengths, kernel = node.attributes.get, x.shape[2:], weights.shape[2:]
    steps, gaps = (np.broadcast_to(get(name, 1), len(kernel)) for name in ("strides", "dilations"))
    spans, groups = np.subtract(lengths, 1) * steps + 1, get("group", 1)
    before, after = transposed_padding(node, lengths, kernel).T
    ends = spans + np.subtract(kernel, 1) * gaps + get("output_padding", 0) - after
    y: Any = np.zeros((len(x), groups * weights.shape[1], *(ends + after.clip(0))))
    inputs = x.reshape(len(x), groups, -1, np.prod(lengths))
    for tap in np.ndindex(kernel):
        matrices = weights[..., *tap].reshape(groups, -1, weights.shape[1]).swapaxes(1, 2)
        places = map(slice, gaps * tap, gaps * tap + spans, steps)
        y[..., *places] += (matrices @ inputs).reshape(len(x), -1, *lengths)
    y = y[..., *map(slice, before, ends)]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))


def _resize(node: Node, x: NDArray[Any], *settings: Any) -> NDArray[Any]:
    """The evaluator lacks a linear Upsample, and the Resize of opset 10."""
    shape, method, coordinates = resizing(node, x.shape, *settings)
    for axis, (old, new) in enumerate(zip(x.shape, map(int, shape), strict=True)):
        before, after, share = neighbours(old, new, coordinates)
        share = share if method == "linear" else NEAREST[method](share)
        values = np.moveaxis(x, axis, -1)
        x = np.moveaxis(values[..., before] * (1 - share) + values[..., after] * share, -1, axis)
    return x


_MENDED: dict[str, Callable[..., NDArray[Any]]] = {
    "AveragePool": _pool,
    "MaxPool": _pool,
    "BatchNormalization": _batch_norm,
    "ConvTranspose": _conv_transpose,
    "Resize": _resize,
    "Upsample": _resize,
    "LogSoftmax": _log_softmax,
    "Softmax": lambda node, x: np.exp(_log_softmax(node, x)),
    "Dropout": lambda node, x, *_: x,  # As in eval mode, however it was exported.
}
