"""A layer's first phase in torch: real weights and biases that round to the node's integers.

Every parameter here and in the layers is scaled so that one learning rate suits them all.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spikefold.network.conv import Branch, Pair, Stencil
from spikefold.network.layer import Layer
from spikefold.network.node import Span
from spikefold.network.widths import bias_bits
from spikefold.quantize.tuning.gradients import through, whole


def exported(values: Tensor, dtype: type) -> NDArray[Any]:
    return values.detach().cpu().numpy().astype(dtype)


class Weights(nn.Module):
    """Real weights from −1 to 1, which training moves. Calling the module rounds them."""

    def __init__(self, weights: NDArray[np.int8], bits: int, *, trained: bool = True) -> None:
        super().__init__()
        self.top = 1 << (bits - 1)
        self.latent = nn.Parameter(torch.tensor(weights / self.top), requires_grad=trained)

    def forward(self) -> Tensor:
        return through(self.latent, (self.latent.detach() * self.top).round_())

    def constrain(self, pull: float) -> None:
        """A weight between two integers would flip to the end, so it is drawn to the nearer."""
        latent = self.latent.detach().clamp_(-1 - 0.49 / self.top, 1 - 0.51 / self.top)
        if pull:
            latent.lerp_((latent * self.top).round_().div_(self.top), min(pull * self.top, 1))


class Charges(nn.Module):
    """Maps ``[samples, size]`` inputs to V + D before the pool, with channels on the second axis.

    ``bias_range`` is a large change of each channel's bias, which sets how fast it learns.
    """

    start: Tensor
    bias_range: Tensor

    def __init__(self, node: Layer, inputs: Sequence[Span], bias_range: NDArray[Any]) -> None:
        super().__init__()
        self._node = node
        weights = [
            Weights(
                branch.weights, node.weight_bits, trained=node.is_dense or not _only_routes(branch)
            )
            for branch in node.branches
        ]
        self.weights = nn.ModuleList(weights)
        self.trained = any(each.latent.requires_grad for each in weights)
        """False for a pool or an add, which has nothing to learn."""
        self.channel_shape = (node.channels, *[1] * (node.biases.ndim - 1))
        window = max(source.high for source in inputs)
        self._bias_top = 1 << (bias_bits(node.weight_bits, window.bit_length()) - 1)
        self.register_buffer("start", torch.tensor(node.biases.astype(float)), persistent=False)
        ranges = np.broadcast_to(bias_range, node.channels).astype(float)
        shaped = torch.tensor(ranges).reshape(self.channel_shape)
        self.register_buffer("bias_range", shaped, persistent=False)
        self.offsets = nn.Parameter(torch.zeros(self.channel_shape), requires_grad=self.trained)

    def biases(self) -> Tensor:
        biases = torch.addcmul(self.start, self.bias_range, self.offsets)
        return whole(biases, -self._bias_top, self._bias_top - 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        if self._node.is_dense:  # torch multiplies matrices much faster than it convolves.
            return functional.linear(inputs[0], self.weights[0]().flatten(1), self.biases())
        first, *others = map(self._potentials, self._node.branches, self.weights, inputs)
        total = sum(others, first + self.biases())
        if total.is_cuda:  # cuDNN may transform a convolution, and then its sums are not whole.
            total.detach().round_()
        return total

    def _potentials(self, branch: Branch, latent: nn.Module, values: Tensor) -> Tensor:
        channels, rows, columns = branch.view
        if branch.channels_last:
            maps = values.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        else:
            maps = values.reshape(-1, channels, rows, columns)
        maps = _framed(maps, branch, self._node.size, 0)
        weights = latent() * (1 << branch.shift) if branch.shift else latent()
        weights = weights.expand(-1, -1, *branch.kernel)
        # TF32 holds these integers exactly, but not what a transform would make of them.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return functional.conv2d(
                maps, weights, None, branch.stride, 0, branch.dilation, branch.groups
            )

    def pooled(self, values: Tensor) -> Tensor:
        if not (pool := self._node.pool):
            return values
        maps = _framed(values, pool, pool.size, -math.inf)
        return functional.max_pool2d(maps, pool.kernel, pool.stride, 0, pool.dilation)

    def export(self) -> Layer:
        """The layer with its weights and biases as they now round."""
        pairs = zip(self._node.branches, self.weights, strict=True)
        branches = tuple(replace(b, weights=exported(latent(), np.int8)) for b, latent in pairs)
        return replace(self._node, branches=branches, biases=exported(self.biases(), np.int32))

    def synapses(self) -> list[int]:
        """The number of synapses from each input."""
        neurons = self._node.channels * math.prod(self._node.size)
        return [neurons * branch.fan_in for branch in self._node.branches]


def _only_routes(branch: Branch) -> bool:
    """Whether it is a shortcut, a pool or a part of a join: one weight for each channel."""
    return bool(np.count_nonzero(branch.weights, axis=(1, 2, 3)).max() <= 1)


def _framed(maps: Tensor, stencil: Stencil, size: Pair, fill: float) -> Tensor:
    """Padded and cropped to just what the stencil reads, to give ``size`` outputs."""
    pads, kept = [], []
    for axis in (1, 0):
        reads = stencil.positions(axis, np.array([0, size[axis] - 1]))
        first, end = int(reads.min()), int(reads.max()) + 1
        pads += [max(-first, 0), max(end - maps.shape[2 + axis], 0)]
        kept.append(slice(max(first, 0), end + max(-first, 0)))
    if any(pads):
        maps = functional.pad(maps, pads, value=fill)
    return maps[:, :, kept[1], kept[0]]
