"""The float model as a graph of typed operations: what every front end builds, and every
quantizer reads. Values are ``[samples, size]``, each sample flattened in row-major order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT
from spikefold.network.encoding import Floats
from spikefold.network.graph import FINAL_FUNCTIONS

Reals = NDArray[np.float64]

_CHUNK_SAMPLES = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class Op(ABC):
    name: str
    inputs: tuple[str, ...]

    @abstractmethod
    def evaluate(self, *inputs: Reals) -> Reals: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Op):
    weights: Reals
    """``[outputs, inputs]``"""
    biases: Reals

    def evaluate(self, *inputs: Reals) -> Reals:
        return inputs[0] @ self.weights.T + self.biases


@dataclass(frozen=True, eq=False, kw_only=True)
class Affine(Op):
    """A scale and a shift for each value: batch norm, a bias, or normalising constants."""

    scales: Reals
    shifts: Reals

    def evaluate(self, *inputs: Reals) -> Reals:
        return inputs[0] * self.scales + self.shifts


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Op):
    """Some of the input's ``size`` values, in any order: a transposition or a slice."""

    indices: NDArray[np.int64]
    size: int

    def evaluate(self, *inputs: Reals) -> Reals:
        return inputs[0][:, self.indices]


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(Op):
    function: str
    """One of ``FINAL_FUNCTIONS``. Only ``relu`` may stand before the end."""

    def evaluate(self, *inputs: Reals) -> Reals:
        return FINAL_FUNCTIONS[self.function](inputs[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatGraph:
    """Operations in running order. The last, and then ``function``, give the output."""

    input_shape: tuple[int, ...]
    ops: tuple[Op, ...]
    output_shape: tuple[int, ...]
    function: str = "identity"

    def readers(self, name: str) -> list[Op]:
        return [op for op in self.ops if name in op.inputs]

    def evaluate(self, x: Floats) -> dict[str, Reals]:
        """The value of the input and of every operation, by name."""
        values = {INPUT: x.reshape(len(x), -1).astype(np.float64)}
        for op in self.ops:
            values[op.name] = op.evaluate(*(values[name] for name in op.inputs))
        return values

    def run(self, x: Floats) -> Reals:
        """The model's outputs, as ``[samples, size]``."""
        chunks = (x[start : start + _CHUNK_SAMPLES] for start in range(0, len(x), _CHUNK_SAMPLES))
        outputs = np.concatenate([self.evaluate(chunk)[self.ops[-1].name] for chunk in chunks])
        return FINAL_FUNCTIONS[self.function](outputs)
