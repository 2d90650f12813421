"""The ONNX front end: from a model's nodes to a float graph that is checked against the model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from spikefold.network.errors import DataError, ModelError
from spikefold.network.preprocessing import Floats
from spikefold.quantize.frontends.onnx.dequantizer import Dequantizer
from spikefold.quantize.frontends.onnx.model import Batching, OnnxModel
from spikefold.quantize.frontends.onnx.nodes import Node
from spikefold.quantize.frontends.onnx.quantized import input_grid, run_node
from spikefold.quantize.frontends.onnx.reference import evaluate, walk
from spikefold.quantize.frontends.onnx.rounders import ReferenceRounder
from spikefold.quantize.frontends.onnx.translation import ShapeClash, Translation
from spikefold.quantize.frontends.probing import CHECKED_SAMPLES, differs_by, run_in_batches
from spikefold.quantize.frontends.source import FrontEnd, Source
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.frontends.translating import settled_graph, translated
from spikefold.quantize.graph.builder import BuildOptions
from spikefold.quantize.graph.float_graph import FloatGraph, Reals

logger = logging.getLogger(__name__)

_CHECKED_VALUES = 1 << 16  # The reference evaluator is slow, so few large samples are checked.


def open_onnx(proto_or_path: Any, timing: Timing, output: int | None) -> FrontEnd:
    timing.check_unset()
    model = OnnxModel.of(proto_or_path, output)

    def source(shape: tuple[int, ...]) -> Source:
        translation = _import(model, shape[1:])
        float_graph = partial(_checked, translation)
        shape, grid = translation.batching.shape, input_grid(model)
        return Source(shape, model.result, float_graph, grid, takes_integers=bool(model.integers))

    return FrontEnd(source, check_shape=lambda shape: model.batchings(shape[1:]))


def _import(model: OnnxModel, shape: tuple[int, ...]) -> Translation:
    """Translate the model for the first way in which it takes samples stored as ``shape``."""
    for note in model.notes:
        logger.warning("%s", note)
    clashes, batchings = [], model.batchings(shape)
    for batching in batchings:
        try:
            return translated(partial(Translation, batching), BuildOptions())
        except ShapeClash as clash:
            clashes.append(clash)
        except ModelError:
            # The smaller batch may be the cause, if the model's own is still to be tried.
            if not batching.replaced_batch or batchings[-1].replaced_batch:
                raise
            clashes.append(ShapeClash())
    if fixed := batchings[-1].replaced_batch:
        raise ModelError(
            f"the ONNX model's batch of {fixed:,} samples is too large to run, and with fewer, "
            f"{clashes[0]} Export it with a free batch size."
        )
    own = next(c for c, each in zip(clashes, batchings, strict=True) if not each.replaced_batch)
    if model.declared is None or None in model.declared[1:]:
        raise DataError(
            f"the model does not run on samples shaped {shape}: {own} "
            "Pass the data as (samples, ...), each sample shaped as in training."
        )
    raise ModelError(f"the ONNX model is not valid: {own} Export it again.")


def _checked(translation: Translation, x: Floats) -> FloatGraph:
    """Return the graph, once it has given the model's own outputs on samples of ``x``."""
    batching = translation.batching
    if batching.model.integers and (x != np.rint(x)).any():
        raise DataError(
            "the ONNX model takes whole numbers, and the data is not whole once it is scaled. "
            "If the model scales its pixels itself, pass --scale 1."
        )
    count = min(max(_CHECKED_VALUES // x[0].size, 2), CHECKED_SAMPLES)
    if difference := differs_by(translation.graph, _Reference.of(translation), x[:count]):
        batch = " with a free batch size," if batching.replaced_batch else ""
        raise ModelError(
            f"the imported model differs from the ONNX model itself by up to {difference:.3g}. "
            f"Export it{batch} in eval mode, or convert the torch module instead."
        )
    return settled_graph(translation.graph, lambda options: Translation(batching, options).graph, x)


@dataclass(frozen=True)
class _Reference:
    """Runs the model itself, on arrays."""

    batching: Batching
    rounder: ReferenceRounder
    dtype = torch.float64

    @classmethod
    def of(cls, translation: Translation) -> Self:
        batching = translation.batching
        if batching.replaced_batch:  # Another size shows that the results do not depend on it.
            batching = replace(batching, batch=batching.batch + 1)
        return cls(batching, ReferenceRounder(translation.rounder.kept))

    def run(self, x: Floats) -> Reals:
        batching, model = self.batching, self.batching.model
        dequantizer = Dequantizer(evaluate, self.rounder)

        def apply(node: Node, inputs: list[Any]) -> Sequence[Any]:
            return run_node(dequantizer, node, batching.resized(node, inputs))

        def call(samples: Floats) -> Reals:
            tensor = samples.reshape(batching.tensor_shape).astype(np.float64)
            values = model.constants | {model.input: tensor}
            walk(model.nodes, values, apply)
            return dequantizer.real(values[model.output])

        return run_in_batches(call, x, batching.batch)
