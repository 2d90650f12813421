"""Small random warps of pictures, which keep fine-tuning from learning its samples by heart."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikefold.network.preprocessing import Floats

_STRENGTHS = (0.06, 0.045, 0.03, 0.02)
_LEAST_AGREEMENT = 0.9
_SHORTEST_SIDE = 8
_MAPS = 16  # The samples of a batch share this many warps, which is much faster than one each.


@dataclass(frozen=True)
class Warp:
    """Moves, turns, shears and scales half of a batch's samples, each shaped ``shape``.

    Each pixel is copied from the nearest place. Interpolation would blur a picture, which would
    then cause more spikes than real ones do.
    """

    shape: tuple[int, ...]
    strength: float
    """The standard deviation of each term of the affine map, as a share of half a side."""

    def __call__(self, batch: Tensor) -> Tensor:
        flat = batch.flatten(1).clone()
        flat[::2] = self.warped(flat[::2])
        return flat.view(batch.shape)

    def warped(self, samples: Tensor) -> Tensor:
        """Warp all of these samples."""
        sources = self._sources().to(samples.device)
        chosen = sources[torch.arange(len(samples)) % _MAPS]
        return samples.flatten(1).gather(1, chosen).view(samples.shape)

    def _sources(self) -> Tensor:
        """Draw some warps. Each row holds the index that each of a sample's values is read from."""
        axes = _longest_axes(self.shape)
        indices = torch.arange(math.prod(self.shape)).view(self.shape)
        places = [_along(axis, self.shape) for axis in axes]
        sources = indices
        for axis, own in zip(axes, places, strict=True):
            shift, *slopes = self.strength * torch.randn(3, _MAPS, *[1] * len(self.shape))
            moved = (own + shift + slopes[0] * places[0] + slopes[1] * places[1]).clamp_(-1, 1)
            pixels = ((moved - own) * (self.shape[axis] - 1) / 2).round_().long()
            sources = sources + pixels * indices.stride(axis)
        return sources.flatten(1)


def choose_warp(x: Floats, classify: Callable[[Floats], NDArray[Any]]) -> Warp | None:
    """Return the strongest warp that leaves the model's classes for ``x`` nearly as they are.

    That tests whether the samples are pictures, and whether a picture's class lies in its place.
    """
    shape = tuple(side for side in x.shape[1:] if side > 1)
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        shape = (side, side)
    if sum(side >= _SHORTEST_SIDE for side in shape) < 2:
        return None
    classes = classify(x)
    for warp in (Warp(shape, strength) for strength in _STRENGTHS):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            warped = torch.cat([warp.warped(part) for part in torch.from_numpy(x).split(_MAPS)])
        kept = classify(warped.numpy()) == classes
        # Each class counts alike, or a common one would hide the loss of the others.
        if np.mean([kept[classes == each].mean() for each in set(classes)]) >= _LEAST_AGREEMENT:
            return warp
    return None


def _longest_axes(shape: tuple[int, ...]) -> list[int]:
    """Find a picture's rows and columns, wherever its channels are."""
    return sorted(range(len(shape)), key=shape.__getitem__)[-2:]


def _along(axis: int, shape: tuple[int, ...]) -> Tensor:
    """Return coordinates from −1 to 1 along one axis, shaped to broadcast over a sample."""
    return torch.linspace(-1, 1, shape[axis]).view(-1, *[1] * (len(shape) - axis - 1))
