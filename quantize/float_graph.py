"""The float model as a graph of typed operations: what every front end builds, and every
quantizer reads. Values are ``[samples, size]``, each sample flattened in row-major order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT
from spikefold.network.conv import Pool
from spikefold.network.encoding import Floats
from spikefold.network.output import FINAL_FUNCTIONS
from spikefold.quantize.kernels import Kernel, Reals, Shape

_CHUNK_VALUES = 1 << 20


def chunks(samples: int, size: int) -> Iterator[slice]:
    """A few samples of ``size`` values at a time, which keeps memory bounded."""
    stride = max(1, _CHUNK_VALUES // size)
    return (slice(start, start + stride) for start in range(0, samples, stride))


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

    def as_convolution(self) -> "Convolution":
        kernels, biases = (Kernel.dense(self.weights),), self.biases[:, None, None]
        return Convolution(name=self.name, inputs=self.inputs, kernels=kernels, biases=biases)


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Op):
    """One kernel for each input, summed with the biases and then max-pooled."""

    kernels: tuple[Kernel, ...]
    biases: Reals
    """``[channels, rows or 1, columns or 1]``"""
    pool: Pool | None = None

    @property
    def unpooled_shape(self) -> Shape:
        return self.kernels[0].shape

    @property
    def shape(self) -> Shape:
        return (len(self.biases), *self.pool.size) if self.pool else self.unpooled_shape

    def evaluate(self, *inputs: NDArray[Any]) -> Reals:
        result = np.empty((len(inputs[0]), math.prod(self.shape)))
        for chunk in chunks(len(result), math.prod(self.unpooled_shape)):
            total = self.biases[..., None]
            for kernel, values in zip(self.kernels, inputs, strict=True):
                total = total + kernel.potentials(values[chunk], kernel.size, np.float64)
            if self.pool:
                total = self.pool.apply(total)
            result[chunk] = total.reshape(result.shape[1], -1).T
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(Op):
    function: str
    """One of ``FINAL_FUNCTIONS``. Only ``relu`` may stand before the end."""

    def evaluate(self, *inputs: Reals) -> Reals:
        return FINAL_FUNCTIONS[self.function](inputs[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatGraph:
    """Operations in running order. The last, and then ``function``, give the output.

    Each ``Linear`` and ``Convolution`` becomes one node. Others read it through its ReLU or, if it
    has none, directly.
    """

    input_shape: tuple[int, ...]
    ops: tuple[Op, ...]
    output_shape: tuple[int, ...]
    function: str = "identity"

    def readers(self, name: str) -> list[Op]:
        return [op for op in self.ops if name in op.inputs]

    @property
    def widest(self) -> int:
        """The most values that one sample has in any result."""
        sizes = [math.prod(op.shape) for op in self.ops if isinstance(op, Convolution)]
        sizes += [len(op.weights) for op in self.ops if isinstance(op, Linear)]
        return max(math.prod(self.input_shape), *sizes)

    def evaluate(self, x: Floats) -> dict[str, Reals]:
        """The value of the input and of every operation, by name."""
        values = {INPUT: x.reshape(len(x), -1).astype(np.float64)}
        for op in self.ops:
            values[op.name] = op.evaluate(*(values[name] for name in op.inputs))
        return values

    def run(self, x: Floats) -> Reals:
        """The model's outputs, as ``[samples, size]``."""
        parts = [self.evaluate(x[part])[self.ops[-1].name] for part in chunks(len(x), self.widest)]
        return FINAL_FUNCTIONS[self.function](np.concatenate(parts))
