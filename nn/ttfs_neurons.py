"""Layers of neurons that fire at most once, and whose result is the time of that spike.

Time is in units of τ. A layer fires in its own window, which opens when the one before closes, and
a spike ``x`` before its window's end stands for the value ``x``. The end itself is silence.
"""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from spikefold.network.errors import ModelError, OptionError

Synapses = nn.Linear | nn.Conv1d | nn.Conv2d
Slope = float | Tensor | str

ALPHA1 = "alpha1"
"""The slope of the α1 model, whose potential always climbs by 1 plus the weights that have come."""


class Spikes(NamedTuple):
    """When each neuron fired, in a window that closes at ``end``."""

    times: Tensor
    end: float

    @property
    def values(self) -> Tensor:
        return self.end - self.times

    @property
    def fired(self) -> Tensor:
        return self.times < self.end


class Clip(nn.Module):
    """A ReLU with a ceiling, which stands for the length of a window."""

    def __init__(self, ceiling: float) -> None:
        super().__init__()
        self.ceiling = ceiling

    def forward(self, x: Tensor) -> Tensor:
        # An export gets a plain ReLU, which conversion can read. It sizes the windows itself.
        return x.relu() if torch.compiler.is_exporting() else x.relu().clamp(max=self.ceiling)


class TTFSLayer(nn.Module):
    """A layer whose input is :class:`Spikes`."""

    def to_relu(self, *, clip: bool) -> nn.Module:
        """A new ordinary module that does to values what this layer does to spike times."""
        raise NotImplementedError


class TTFSNeurons(TTFSLayer):
    """Two-phase neurons behind a Linear or convolution, whose weight is W and whose bias is D.

    Until the window opens, each spike adds its W to the potential's rate. Then the potential climbs
    by the slope B to the threshold B·window − D. With a slope of 1, the B1 model, it is a ReLU
    layer.

    Args:
        slope: A number, one for each neuron or channel, or ``"alpha1"`` for B = 1 + ΣW. The
            α1 model is there to be studied, so its formula is followed even where B is below 0.
    """

    window: Tensor
    slope: Tensor | None

    def __init__(self, synapses: Synapses, slope: Slope = 1.0) -> None:
        super().__init__()
        if getattr(synapses, "padding_mode", "zeros") != "zeros":
            raise ModelError("padding is silence, so a convolution's padding_mode must be 'zeros'.")
        self.synapses, weight = synapses, synapses.weight.detach()
        slopes = None
        if not isinstance(slope, str):
            slopes = torch.as_tensor(slope, dtype=weight.dtype, device=weight.device).flatten()
            if len(slopes) not in (1, len(weight)) or not (slopes.isfinite() & (slopes > 0)).all():
                raise OptionError(f"the slope must be 1 or {len(weight)} finite numbers above 0.")
            slopes = slopes.expand(len(weight)).clone()
        elif slope != ALPHA1:
            raise OptionError(f"the slope must be numbers or {ALPHA1!r}, not {slope!r}.")
        self.register_buffer("slope", slopes)
        self.register_buffer("window", weight.new_ones(()))
        self.sizing: float | None = None
        """While this is set, each call first makes the window 1 + this times its largest value."""
        self.largest = weight.new_zeros(())
        """The largest value of the last call: how long before the end its first spike was due."""

    @staticmethod
    def matching(layer: Synapses, slope: Slope = 1.0) -> "TTFSNeurons":
        """The neurons that compute the ReLU of ``layer``: W = B·w and D = B·b."""
        neurons = TTFSNeurons(copy.deepcopy(layer), slope)
        slopes = neurons.slope
        if slopes is None:
            slopes = 1 / (1 - layer.weight.detach().flatten(1).sum(1))
            if not (slopes.isfinite() & (slopes > 0)).all():
                raise ModelError("the α1 model has no neuron whose weights sum to 1 or more.")
        _scale(neurons.synapses, slopes)
        return neurons

    def slopes(self) -> Tensor:
        """The slope B of each neuron or channel."""
        return 1 + self.synapses.weight.flatten(1).sum(1) if self.slope is None else self.slope

    def forward(self, spikes: Spikes, shortcut: Tensor | None = None) -> Spikes:
        """``shortcut`` holds values that reach the potential with a weight of B."""
        opening = spikes.end
        charge = self.synapses(opening - spikes.times)  # Σ W·(t_min − t) + D
        slopes = self.slopes().reshape(-1, *[1] * (self.synapses.weight.ndim - 2))
        lead = charge / slopes if shortcut is None else charge / slopes + shortcut
        self.largest = lead.detach().max().clamp(min=0)
        if self.sizing is not None and self.largest > 0:
            self.window.copy_((1 + self.sizing) * self.largest)
        window = self.window.item()
        # The threshold is reached at t_min + (B·window − D − V) / B, if that is in the window.
        return Spikes(opening + window - lead.relu().clamp(max=window), opening + window)

    def affine(self) -> Synapses:
        """The ordinary layer for these neurons, with weights W / B and biases D / B."""
        layer = copy.deepcopy(self.synapses)
        _scale(layer, 1 / self.slopes().detach())
        return layer

    def activation(self, *, clip: bool) -> nn.Module:
        return Clip(self.window.item()) if clip else nn.ReLU()

    def to_relu(self, *, clip: bool) -> nn.Module:
        return nn.Sequential(self.affine(), self.activation(clip=clip))


class TTFSLinear(TTFSNeurons):
    def __init__(self, inputs: int, neurons: int, *, slope: Slope = 1.0) -> None:
        super().__init__(_for_relu(nn.Linear(inputs, neurons)), slope)


class TTFSConv1d(TTFSNeurons):
    """Takes the arguments of ``nn.Conv1d``."""

    def __init__(self, *args: Any, slope: Slope = 1.0, **kwargs: Any) -> None:
        super().__init__(_for_relu(nn.Conv1d(*args, **kwargs)), slope)


class TTFSConv2d(TTFSNeurons):
    """Takes the arguments of ``nn.Conv2d``."""

    def __init__(self, *args: Any, slope: Slope = 1.0, **kwargs: Any) -> None:
        super().__init__(_for_relu(nn.Conv2d(*args, **kwargs)), slope)


def _for_relu(layer: Synapses) -> Synapses:
    """He's initialisation, under which a gradient keeps its size through ReLU layers."""
    nn.init.normal_(layer.weight, std=math.sqrt(2 / layer.weight[0].numel()))
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


@torch.no_grad()
def _scale(layer: Synapses, factors: Tensor) -> None:
    layer.weight *= factors.reshape(-1, *[1] * (layer.weight.ndim - 1))
    if layer.bias is not None:
        layer.bias *= factors
