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
from spikefold.quantize.frontends.onnx.rounders import Bound, Kept, ReferenceRounder
from spikefold.quantize.frontends.onnx.translation import ShapeClash, Translation
from spikefold.quantize.frontends.probing import CHECKED_SAMPLES, differs_by, run_in_batches
from spikefold.quantize.frontends.source import FrontEnd, Source
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.graph.float_graph import FloatGraph, Reals

logger = logging.getLogger(__name__)

_CHECKED_VALUES = 1 << 16  # The reference evaluator is slow, so few large samples are checked.
_HARMLESS_ROUNDING = 0.1
"""The rounding that is left out may move the outputs by this share of their spread, unremarked."""


def open_onnx(proto_or_path: Any, timing: Timing, output: int | None) -> FrontEnd:
    timing.check_unset()
    model = OnnxModel.of(proto_or_path, output)

    def source(shape: tuple[int, ...]) -> Source:
        translation = _import(model, shape[1:])
        float_graph = partial(_checked, translation)
        return Source(translation.batching.shape, model.result, float_graph, input_grid(model))

    return FrontEnd(source, check_shape=lambda shape: model.batchings(shape[1:]))


def _import(model: OnnxModel, shape: tuple[int, ...]) -> Translation:
    """Translate the model for the first way in which it takes samples stored as ``shape``."""
    for note in model.notes:
        logger.warning("%s", note)
    clashes, batchings = [], model.batchings(shape)
    for batching in batchings:
        try:
            return Translation(batching, set())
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
    """Return the graph, once it has given the model's own outputs on samples of ``x``.

    If the samples show that a quantizer's bounds matter, the model is translated again with them.
    """
    batching = translation.batching
    if batching.model.takes_integers and (x != np.rint(x)).any():
        raise DataError(
            "the ONNX model takes whole numbers, and the data is not whole once it is scaled. "
            "If the model scales its pixels itself, pass --scale 1."
        )
    count = min(max(_CHECKED_VALUES // x[0].size, 2), CHECKED_SAMPLES)
    while True:
        reference = _Reference.of(translation)
        difference = differs_by(translation.graph, reference, x[:count])
        needed = reference.rounder.needed_bounds() or _bounds_for_outliers(translation, x, count)
        if not needed:
            break
        translation = Translation(batching, translation.rounder.bounds | needed)
    if difference:
        batch = " with a free batch size," if batching.replaced_batch else ""
        raise ModelError(
            f"the imported model differs from the ONNX model itself by up to {difference:.3g}. "
            f"Export it{batch} in eval mode, or convert the torch module instead."
        )
    if set(translation.rounder.kept.values()) - {Kept.LEVELS}:
        _warn_of_coarse_rounding(translation, x, count)
    return translation.graph


def _bounds_for_outliers(translation: Translation, x: Floats, count: int) -> set[Bound]:
    """Return the dropped bounds that matter for the ``count`` samples farthest from the mean."""
    if len(x) <= count or Kept.BOUNDS not in translation.rounder.kept.values():
        return set()
    distances = np.linalg.norm((x - x.mean(axis=0)).reshape(len(x), -1), axis=1)
    reference = _Reference.of(translation)
    reference.run(x[np.argsort(distances)[-count:]])
    return reference.rounder.needed_bounds(count / len(x))


def _warn_of_coarse_rounding(translation: Translation, x: Floats, count: int) -> None:
    """Warn if the model's own runtime gives other outputs, through rounding that was left out."""
    unrounded = translation.graph.run(x[:CHECKED_SAMPLES])
    rounded = _Reference.of(translation, as_exported=True).run(x[:count])
    error, spread = np.mean((rounded - unrounded[:count]) ** 2), unrounded.var(axis=0).mean()
    if error > _HARMLESS_ROUNDING**2 * spread > 0:
        logger.warning(
            "The network and its report leave out the rounding of the model's widest quantizers, "
            "and of any after its final function. On this data, that rounding moves the outputs by "
            "%.0f%% of their standard deviation. Check that the data is scaled as in training.",
            100 * np.sqrt(error / spread),
        )


@dataclass(frozen=True)
class _Reference:
    """Runs the model itself, on arrays."""

    batching: Batching
    rounder: ReferenceRounder
    dtype = torch.float64

    @classmethod
    def of(cls, translation: Translation, *, as_exported: bool = False) -> Self:
        batching = translation.batching
        if batching.replaced_batch:  # Another size shows that the results do not depend on it.
            batching = replace(batching, batch=batching.batch + 1)
        return cls(batching, ReferenceRounder(translation.rounder, as_exported))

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
