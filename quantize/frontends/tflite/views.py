"""TFLite operators that only move elements.

Each runs on an array: a constant's values, or the layout of a tensor that depends on the input.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.quantize.frontends.tflite.file import Operator

Array = NDArray[Any]


def _reshape(op: Operator, x: Array, shape: Array | None = None) -> Array:
    if shape is None or shape.ndim != 1:
        shape = op.option("NewShapeAsNumpy")
    return x.reshape(shape if isinstance(shape, np.ndarray) else ())


def _squeeze(op: Operator, x: Array) -> Array:
    named = op.option("SqueezeDimsLength")
    return x.squeeze(tuple(op.option("SqueezeDimsAsNumpy")) if named else None)


def _slice(op: Operator, x: Array, starts: Array, sizes: Array) -> Array:
    spans = zip(starts, sizes, strict=True)
    return x[*(slice(start, None if size < 0 else start + size) for start, size in spans)]


def _strided_slice(op: Operator, x: Array, starts: Array, ends: Array, strides: Array) -> Array:
    def index(place: int) -> Any:
        def masked(name: str) -> bool:
            return bool(op.option(f"{name}Mask") >> place & 1)

        if masked("Ellipsis"):
            return ...
        if masked("NewAxis"):
            return np.newaxis
        start = None if masked("Begin") else starts[place]
        if masked("ShrinkAxis"):
            return start or 0
        end = ends[place] + (starts[place] if op.option("Offset") else 0)
        return slice(start, None if masked("End") else end, strides[place])

    return np.asarray(x[*map(index, range(len(starts)))])


def _gather(op: Operator, x: Array, indices: Array) -> Array:
    if op.option("BatchDims"):
        raise NotImplementedError
    return np.asarray(x.take(indices, op.option("Axis")))


def _split_sizes(op: Operator, x: Array, sizes: Array, axis: Array) -> list[Array]:
    rest = x.shape[axis.item()] - sizes[sizes >= 0].sum()
    return np.split(x, np.where(sizes < 0, rest, sizes).cumsum()[:-1], axis.item())


def _depth_to_space(op: Operator, x: Array) -> Array:
    (batch, rows, columns, _), block = x.shape, op.option("BlockSize")
    blocks = x.reshape(batch, rows, columns, block, block, -1).swapaxes(2, 3)
    return blocks.reshape(batch, rows * block, columns * block, -1)


def _space_to_depth(op: Operator, x: Array) -> Array:
    (batch, rows, columns, channels), block = x.shape, op.option("BlockSize")
    blocks = x.reshape(batch, rows // block, block, columns // block, block, channels)
    return blocks.swapaxes(2, 3).reshape(batch, rows // block, columns // block, -1)


VIEWS: dict[str, Callable[..., Array | list[Array]]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda op, x, axis: np.expand_dims(x, axis.item()),
    "TRANSPOSE": lambda op, x, axes: x.transpose(axes),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "SPLIT": lambda op, x, axis: np.split(x, len(op.outputs), axis.item()),
    "SPLIT_V": _split_sizes,
    "UNPACK": lambda op, x: list(np.moveaxis(x, op.option("Axis"), 0)[: len(op.outputs)]),
    "TILE": lambda op, x, repeats: np.tile(x, repeats),
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    # Every tensor is held in real units, so a change of its stored type moves nothing.
    "QUANTIZE": lambda op, x: x,
    "DEQUANTIZE": lambda op, x: x,
}
"""Each takes the operator, the array that it moves, and the operator's other inputs."""

GROWTH: dict[str, Callable[..., float]] = {
    "GATHER": lambda op, x, indices: indices.size / x.shape[op.option("Axis")],
    "TILE": lambda op, x, repeats: repeats.prod(dtype=float),
}
"""The factor by which a view repeats its elements. A few bytes can ask for any size."""
