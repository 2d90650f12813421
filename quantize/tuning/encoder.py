"""The trainable twin of the input's encoding."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.network import Encoding
from spikefold.quantize.tuning.gradients import fire
from spikefold.quantize.tuning.layers import NEURON_RATE_SHARE, Response
from spikefold.quantize.tuning.synapses import to_numpy


class Encoder(nn.Module):
    """Learns the input's grid: the level below which an input is silent, and the step.

    The level can only rise, so a silent background stays silent. With ``per_input``, every input
    learns its own grid. The arithmetic is float32, as in :class:`Encoding`.
    """

    low: Tensor
    step: Tensor

    def __init__(self, encoding: Encoding, *, per_input: bool) -> None:
        super().__init__()
        self._encoding = encoding
        self.register_buffer("low", torch.tensor(encoding.low), persistent=False)
        self.register_buffer("step", torch.tensor(encoding.step), persistent=False)
        # One input's gradient is mostly noise, so a common term also raises all levels together.
        self.common = nn.Parameter(torch.zeros(1))
        self.rise = nn.Parameter(torch.zeros(encoding.size if per_input else 1))
        self.growth = nn.Parameter(torch.zeros(encoding.size if per_input else 1))

    def grid(self) -> tuple[Tensor, Tensor]:
        rise = self.common + self.rise
        low = torch.addcmul(self.low, self.step, rise, value=self._encoding.window)
        # Shrink the step as the level rises, so that the largest inputs keep about the same codes.
        return low, self.step * (NEURON_RATE_SHARE * self.growth - rise).exp()

    def forward(self, x: Tensor) -> Response:
        low, step = self.grid()
        return Response(*fire(x.flatten(1) - low, step, self._encoding.window, nearest=True))

    def constrain(self) -> None:
        self.rise.detach().clamp_(min=-self.common.detach())

    def export(self) -> Encoding:
        low, step = (to_numpy(values, np.float32) for values in self.grid())
        return replace(self._encoding, low=low, step=step)
