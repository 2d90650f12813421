"""Running the user's model, to find how it takes its samples and to check the graph against it."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from spikefold.network.errors import ModelError, SpikefoldError, summarise
from spikefold.network.preprocessing import Floats
from spikefold.quantize.graph.float_graph import FloatGraph, Reals

CHECKED_SAMPLES = 64
"""The samples on which a graph is compared with its model."""


class Runnable(Protocol):
    """A model that can give its own outputs, rounded to ``dtype``."""

    @property
    def dtype(self) -> torch.dtype: ...

    def run(self, x: Floats) -> Reals: ...


def sample_forms(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The shapes that a sample can be reshaped to with no doubt about the order of its values."""
    size = math.prod(shape)
    plain = tuple(n for n in shape if n != 1) or (1,)
    forms = [shape or (1,), (size,), plain, (1, *plain), (*plain, 1)]
    if len(plain) == 1 and (side := math.isqrt(size)) ** 2 == size:
        forms += [(1, side, side), (side, side)]
    return list(dict.fromkeys(forms))


def run_in_batches(run: Callable[[Floats], NDArray[Any]], x: Floats, batch: int) -> Reals:
    """``[samples, size]`` outputs of a model that takes exactly ``batch`` samples at a time."""
    # The last batch is filled up with the first samples again.
    batches = np.resize(x, (math.ceil(len(x) / batch), batch, *x.shape[1:]))
    try:
        outputs = [run(samples).reshape(batch, -1) for samples in batches]
    except SpikefoldError:
        raise
    except Exception as error:  # The user's code, or onnx's evaluator, may raise any kind.
        raise ModelError(f"the model fails on the samples: {summarise(error)}") from error
    return np.concatenate(outputs, dtype=np.float64)[: len(x)]


def differs_by(graph: FloatGraph, model: Runnable, x: Floats) -> float:
    """The largest difference between the two's outputs on ``x``, or 0 if rounding explains it."""
    expected = model.run(x)
    if not np.isfinite(expected).all():
        raise ModelError(
            "the model gives NaN or infinite outputs on the calibration samples. "
            "Check that they are scaled as in training."
        )
    # The model rounds to its own type at each step, and the graph is exact.
    tolerance = max(1e-3, 16 * torch.finfo(model.dtype).eps) * np.abs(expected).max()
    difference = float(np.abs(graph.run(x) - expected).max())
    return difference if difference > tolerance else 0.0
