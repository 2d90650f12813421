"""From a TFLite model's operators to a float graph."""

from pathlib import Path
from typing import Any

import numpy as np

from spikefold.network.errors import ModelError, SpikefoldError, summarise
from spikefold.quantize.frontends.tflite.file import Operator, Tensor, damaged
from spikefold.quantize.frontends.tflite.operations import (
    HANDLERS,
    SHAPE_ARITHMETIC,
    fused_activation,
)
from spikefold.quantize.frontends.tflite.views import GROWTH, VIEWS
from spikefold.quantize.graph.builder import BuildOptions, GraphBuilder
from spikefold.quantize.graph.float_graph import FloatGraph
from spikefold.quantize.graph.limits import MAX_MODEL_WEIGHTS
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.traced import Traced

KNOWN_KINDS = frozenset({"SHAPE", *HANDLERS, *VIEWS, *SHAPE_ARITHMETIC})

_SHAPE_VALUES = 8


class Translation:
    """Computes the operators that do not depend on the input, and hands the others to the builder.

    No runtime is at hand to check the result. But the file gives every tensor's shape, and each
    operator's results are held to those.
    """

    def __init__(
        self,
        path: Path,
        first: Tensor,
        batch: int,
        shape: tuple[int, ...],
        options: BuildOptions,
    ) -> None:
        self._path = path
        self._builder = GraphBuilder(shape, batch, options)
        x = self._builder.input
        x = x if len(first.shape) > 1 else x.reshape(shape)
        self._values: dict[Tensor, Any] = {first: self._as_stored(x, first, "input")}
        self._made = 0

    def graph(self, operators: list[Operator], last: Tensor) -> FloatGraph:
        for op in operators:
            if not self._apply(op):
                raise self._builder.refusal()
        if not isinstance(output := self._values.get(last), Traced):
            raise ModelError("the model's output does not depend on its input.")
        return self._builder.finish(output)

    def _apply(self, op: Operator) -> bool:
        """Note the operator's results, or return False if the builder has refused it."""
        with self._builder.operation(op.layer, str(op)):
            try:
                results = self._results(op, [self._value(tensor) for tensor in op.inputs])
                results = results if isinstance(results, list) else [results]
                if op.kind in (*HANDLERS, "QUANTIZE") and isinstance(results[0], Traced):
                    results[0] = self._as_stored(results[0], op.outputs[0], str(op))
                self._values.update(zip(op.outputs, results, strict=True))
            except (Unsupported, SpikefoldError):
                raise
            except NotImplementedError as error:
                raise Unsupported from error
            except Exception as error:  # NumPy raises many kinds on shapes that clash.
                problem = f"{op} cannot take its inputs ({summarise(error)[:-1]})"
                raise damaged(self._path, problem) from error
            for tensor, result in zip(op.outputs, results, strict=True):
                if not tensor.allows(result.shape):
                    problem = f"{op} gives {result.shape}, and the file says {tensor.shape}"
                    raise damaged(self._path, problem)
            return True
        return False

    def _as_stored(self, x: Traced, tensor: Tensor, name: str) -> Traced:
        """Give the values that a tensor holds for ``x``. A quantized one rounds and saturates."""
        return self._builder.quantize_widely(x, tensor.quantizer, name) if tensor.quantized else x

    def _value(self, tensor: Tensor | None) -> Any:
        if tensor is not None and tensor not in self._values:
            if tensor.data is None:
                raise ValueError(f"nothing gives the tensor {tensor.name!r}")
            self._count(tensor.data.size if tensor.quantized else tensor.data.size // 4)
            self._values[tensor] = tensor.values()
        return None if tensor is None else self._values[tensor]

    def _results(self, op: Operator, inputs: list[Any]) -> Any:
        if op.kind == "SHAPE":
            return np.array(inputs[0].shape)
        if op.kind in VIEWS:
            return self._viewed(op, *(inputs[::-1] if op.kind == "SPLIT" else inputs))
        if any(isinstance(value, Traced) for value in inputs):
            if op.kind not in HANDLERS:
                raise Unsupported
            y = HANDLERS[op.kind](self._builder, op, *inputs)
            return fused_activation(self._builder, op, y)
        are_shapes = all(x.dtype.kind == "i" and x.size <= _SHAPE_VALUES for x in inputs)
        if op.kind not in SHAPE_ARITHMETIC or not are_shapes:
            raise Unsupported("reads only constants, and is supported only on the input's values")
        return np.asarray(SHAPE_ARITHMETIC[op.kind](op, *inputs))

    def _viewed(self, op: Operator, x: Any, *settings: Any) -> list[Any]:
        if any(isinstance(value, Traced) for value in settings):
            raise Unsupported("takes its indices or its shape from the input's values")
        array = x.layout if isinstance(x, Traced) else x
        if op.kind in GROWTH:
            self._count(array.size * GROWTH[op.kind](op, array, *settings))
        moved = VIEWS[op.kind](op, array, *settings)
        parts = moved if isinstance(moved, list) else [moved]
        return [x.viewed(part) for part in parts] if isinstance(x, Traced) else parts

    def _count(self, values: float) -> None:
        """Refuse huge constants and copies before they are made."""
        self._made += max(int(values), 0)
        if self._made > MAX_MODEL_WEIGHTS:
            raise ModelError(
                f"{self._path} asks for {self._made:,} values in constants and copies, and the "
                f"limit is {MAX_MODEL_WEIGHTS:,}. It is damaged, or larger than any board holds."
            )
