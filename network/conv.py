"""The geometry of convolutions and pools, and their arithmetic on batches of maps."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Pair = tuple[int, int]
"""Rows, then columns."""

SHIFTS = (0, 2, 4)
"""How far a branch other than the first may be shifted left, to bring it to the same scale."""

_BLOCK_VALUES = 1 << 17  # Of one block of unfolded taps, which should stay in the cache.


@dataclass(frozen=True, eq=False, kw_only=True)
class Stencil:
    """Output ``o`` reads position ``o·stride + tap·dilation − padding`` along each axis."""

    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    """Above and to the left; negative to crop. Past the far edges, the output's size decides."""

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def well_formed(self) -> bool:
        pairs = (self.kernel, self.stride, self.dilation, self.padding)
        whole = all(len(pair) == 2 and all(isinstance(n, int) for n in pair) for pair in pairs)
        return whole and min(*self.kernel, *self.stride, *self.dilation) >= 1

    def positions(self, axis: int, outputs: NDArray[np.int64]) -> NDArray[np.int64]:
        """``[outputs, taps]``: where each of these outputs reads along one axis."""
        taps = np.arange(self.kernel[axis]) * self.dilation[axis] - self.padding[axis]
        return outputs[:, np.newaxis] * self.stride[axis] + taps

    def unfold(self, maps: NDArray[Any], size: Pair, fill: float, dtype: type) -> NDArray[Any]:
        """``[channels, rows, columns, samples]`` as ``[channels, *kernel, *size, samples]``."""
        extent = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]
        needed = [(n - 1) * s + e for n, s, e in zip(size, self.stride, extent, strict=True)]
        padded: NDArray[Any]
        if self.padding == (0, 0) and min(np.subtract(maps.shape[1:3], needed)) >= 0:
            padded = maps[:, : needed[0], : needed[1]].astype(dtype, order="C", copy=False)
        else:
            padded = np.full((len(maps), *needed, maps.shape[3]), fill, dtype)
            source, target = [], []
            for pad, length, wanted in zip(self.padding, maps.shape[1:3], needed, strict=True):
                first = max(pad, 0)
                end = max(min(pad + length, wanted), first)
                source.append(slice(first - pad, end - pad))
                target.append(slice(first, end))
            padded[:, *target] = maps[:, *source]
        windows = sliding_window_view(padded, extent, axis=(1, 2))
        (down, across), (tall, wide) = self.stride, self.dilation
        return windows[:, ::down, ::across, :, ::tall, ::wide].transpose(0, 4, 5, 1, 2, 3)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Stencil):
    """Keeps the greatest value among the taps that fall inside the layer."""

    size: Pair

    def apply(self, maps: NDArray[Any], absent: float = -math.inf) -> NDArray[Any]:
        """Pool ``[channels, rows, columns, samples]``. A tap outside the layer reads ``absent``."""
        taps = self.unfold(maps, self.size, absent, maps.dtype.type)
        return reduce(np.maximum, (taps[:, *tap] for tap in np.ndindex(self.kernel)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch(Stencil):
    """A convolution of one input. Taps that fall outside it are silent."""

    view: tuple[int, int, int]
    """The input's channels, rows and columns."""
    channels_last: bool = False
    """Whether the input is stored as rows, columns, channels. Only a network's own input may be."""
    groups: int = 1
    shift: int = 0
    weights: NDArray[np.int8]
    """``[channels, input channels / groups, *kernel]``, or ``[…, 1, 1]`` if all taps share one."""

    @property
    def tied(self) -> bool:
        return self.weights.shape[2:] != self.kernel

    @property
    def is_matrix(self) -> bool:
        """Whether it is a plain matrix, which sees no rows, columns or groups."""
        one_tap = self.view[1:] == self.kernel == (1, 1) and self.padding == (0, 0)
        return one_tap and self.groups == 1

    @property
    def fan_in(self) -> int:
        return self.weights.shape[1] * self.taps

    def maps(self, values: NDArray[Any]) -> NDArray[Any]:
        """``[samples, size]`` as ``[channels, rows, columns, samples]``."""
        channels, rows, columns = self.view
        if self.channels_last:
            return values.T.reshape(rows, columns, channels, len(values)).transpose(2, 0, 1, 3)
        return values.T.reshape(*self.view, len(values))

    @cached_property
    def gain(self) -> int:
        """The most that a spike time of 1 on every input can add to a potential."""
        each = np.abs(self.weights, dtype=np.int32).sum(axis=(1, 2, 3), dtype=np.int64).max()
        return (int(each) * (self.taps if self.tied else 1)) << self.shift

    def potentials(self, values: NDArray[Any], size: Pair, dtype: type) -> NDArray[Any]:
        """``[channels, *size, samples]``. With samples last, every copy moves long runs."""
        weights = self._matrices(dtype)
        if self.is_matrix and size == (1, 1):  # Nothing need be unfolded, or even transposed.
            return (values.astype(dtype, copy=False) @ weights[0].T).T[:, np.newaxis, np.newaxis]
        taps = self.unfold(self.maps(values), size, 0, dtype)
        if self.tied:
            taps = taps.sum(axis=(1, 2), keepdims=True)
        row = size[1] * len(values)
        result: NDArray[Any] = np.empty((*weights.shape[:2], size[0] * row), dtype)
        rows = max(1, _BLOCK_VALUES // max(taps[:, :, :, 0].size, 1))
        for top in range(0, size[0], rows):
            block = result[:, :, top * row : (top + rows) * row]
            columns = taps[:, :, :, top : top + rows]
            shape = (self.groups, weights.shape[2], block.shape[2])
            np.matmul(weights, columns.reshape(shape), out=block)
        return result.reshape(len(self.weights), *size, len(values))

    def _matrices(self, dtype: type) -> NDArray[Any]:
        """The shifted weights as ``[groups, channels, fan-in]``, converted once for each type."""
        if dtype not in self._converted:
            weights: NDArray[Any] = self.weights.astype(dtype, order="C", copy=bool(self.shift))
            if self.shift:
                weights *= 1 << self.shift
            self._converted[dtype] = weights.reshape(self.groups, -1, weights[0].size)
        return self._converted[dtype]

    @cached_property
    def _converted(self) -> dict[type, NDArray[Any]]:
        return {}
