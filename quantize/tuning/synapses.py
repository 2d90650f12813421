"""A layer's weights and biases in torch, as real parameters that round to the layer's integers.

All of the twin's parameters are scaled so that one learning rate suits them.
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
from spikefold.quantize.tuning.gradients import round_through, straight_through


def to_numpy(values: Tensor, dtype: type) -> NDArray[Any]:
    return values.detach().cpu().numpy().astype(dtype)


class Weights(nn.Module):
    """Trainable real weights from −1 to 1. Calling the module returns them as integers."""

    def __init__(self, weights: NDArray[np.int8], bits: int, *, trained: bool = True) -> None:
        super().__init__()
        self.top = 1 << (bits - 1)
        self.latent = nn.Parameter(torch.tensor(weights / self.top), requires_grad=trained)

    def forward(self) -> Tensor:
        return straight_through(self.latent, (self.latent.detach() * self.top).round_())

    def constrain(self, pull: float) -> None:
        """Clamp the weights, and pull each towards its nearest integer.

        Without the pull, a weight halfway between two integers would flip until training ends.
        """
        latent = self.latent.detach().clamp_(-1 - 0.49 / self.top, 1 - 0.51 / self.top)
        if pull:
            latent.lerp_((latent * self.top).round_().div_(self.top), min(pull * self.top, 1))


class Charges(nn.Module):
    """Maps ``[samples, size]`` inputs to charges before the pool, with channels on axis 1.

    ``bias_range`` is what counts as a large change of each channel's bias. It sets how fast the
    bias learns.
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
        return round_through(biases, -self._bias_top, self._bias_top - 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        if self._node.is_dense:  # torch multiplies matrices much faster than it convolves.
            return functional.linear(inputs[0], self.weights[0]().flatten(1), self.biases())
        first, *others = map(self._potentials, self._node.branches, self.weights, inputs)
        total = sum(others, first + self.biases())
        if total.is_cuda:  # cuDNN may convolve through a transform, which is not exact.
            total.detach().round_()
        return total

    def _potentials(self, branch: Branch, latent: nn.Module, values: Tensor) -> Tensor:
        channels, rows, columns = branch.view
        if branch.channels_last:
            maps = values.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        else:
            maps = values.reshape(-1, channels, rows, columns)
        maps = _pad_and_crop(maps, branch, self._node.size, 0)
        weights = latent() * (1 << branch.shift) if branch.shift else latent()
        weights = weights.expand(-1, -1, *branch.kernel)
        # TF32 holds these integers exactly, but would round them after such a transform.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return functional.conv2d(
                maps, weights, None, branch.stride, 0, branch.dilation, branch.groups
            )

    def pooled(self, values: Tensor) -> Tensor:
        if not (pool := self._node.pool):
            return values
        maps = _pad_and_crop(values, pool, pool.size, -math.inf)
        return functional.max_pool2d(maps, pool.kernel, pool.stride, 0, pool.dilation)

    def export(self) -> Layer:
        """Return the layer with the current weights and biases, rounded."""
        pairs = zip(self._node.branches, self.weights, strict=True)
        branches = tuple(replace(b, weights=to_numpy(latent(), np.int8)) for b, latent in pairs)
        return replace(self._node, branches=branches, biases=to_numpy(self.biases(), np.int32))

    def synapses(self) -> list[int]:
        """Count the synapses from each of the layer's inputs."""
        neurons = self._node.channels * math.prod(self._node.size)
        return [neurons * branch.fan_in for branch in self._node.branches]


def _only_routes(branch: Branch) -> bool:
    """Whether a branch has one weight per channel, like a shortcut, a pool or a concatenation."""
    return bool(np.count_nonzero(branch.weights, axis=(1, 2, 3)).max() <= 1)


def _pad_and_crop(maps: Tensor, stencil: Stencil, size: Pair, fill: float) -> Tensor:
    """Pad and crop the maps to exactly what the stencil reads for ``size`` outputs."""
    pads, kept = [], []
    for axis in (1, 0):
        reads = stencil.positions(axis, np.array([0, size[axis] - 1]))
        first, end = int(reads.min()), int(reads.max()) + 1
        pads += [max(-first, 0), max(end - maps.shape[2 + axis], 0)]
        kept.append(slice(max(first, 0), end + max(-first, 0)))
    if any(pads):
        maps = functional.pad(maps, pads, value=fill)
    return maps[:, :, kept[1], kept[0]]
