"""The trainable twin of the input's encoding."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from spikefold.network import Encoding
from spikefold.quantize.tuning.gradients import fire
from spikefold.quantize.tuning.layers import PACE, Response
from spikefold.quantize.tuning.synapses import exported


class Encoder(nn.Module):
    """Learns the level under which an input stays silent, and the step above it.

    The level only rises, so a silent background stays silent. With ``each``, every input learns
    its own. It computes in float32, as :class:`Encoding` does.
    """

    low: Tensor
    step: Tensor

    def __init__(self, encoding: Encoding, *, each: bool) -> None:
        super().__init__()
        self._encoding = encoding
        self.register_buffer("low", torch.tensor(encoding.low), persistent=False)
        self.register_buffer("step", torch.tensor(encoding.step), persistent=False)
        # One input's gradient is mostly noise, so the levels also rise together.
        self.common = nn.Parameter(torch.zeros(1))
        self.rise = nn.Parameter(torch.zeros(encoding.size if each else 1))
        self.growth = nn.Parameter(torch.zeros(encoding.size if each else 1))

    def grid(self) -> tuple[Tensor, Tensor]:
        rise = self.common + self.rise
        low = torch.addcmul(self.low, self.step, rise, value=self._encoding.window)
        # The step shrinks as the level rises, so that the greatest inputs keep about their codes.
        return low, self.step * (PACE * self.growth - rise).exp()

    def forward(self, x: Tensor) -> Response:
        low, step = self.grid()
        return Response(*fire(x.flatten(1) - low, step, self._encoding.window, nearest=True))

    def constrain(self) -> None:
        self.rise.detach().clamp_(min=-self.common.detach())

    def export(self) -> Encoding:
        low, step = (exported(values, np.float32) for values in self.grid())
        return replace(self._encoding, low=low, step=step)
