"""The multi-step reference networks. The file stands alone, so ``convert`` can name it."""

from typing import Any

import torch
from torch import Tensor, nn

from spikefold.nn import LIF, SEWResNet

FRAMES = 25


def resnet() -> SEWResNet:
    """Takes 1×28×28 pixels scaled by 1/255, and runs for 4 steps."""
    return SEWResNet(1, 10, widths=(32, 64), blocks=(0, 2))


class RateCoded(nn.Module):
    """Spiker+'s network: LIF 784-128-10 with a decay of 0.9375 and a reset by subtraction.

    It takes ``[samples, steps, 784]`` spikes, and counts those of its last layer.
    """

    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(784, 128, bias=False), nn.Linear(128, 10, bias=False)
        self.lif1, self.lif2 = (LIF(16, decay_input=False, reset="soft") for _ in range(2))

    def forward(self, frames: Tensor) -> Tensor:
        hidden = self.lif1(self.fc1(frames.transpose(0, 1)))
        return self.lif2(self.fc2(hidden)).sum(dim=0)


def lively(model: nn.Module, x: Tensor) -> nn.Module:
    """With its batch norms set from ``x``, so that every layer fires now and then."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
            nn.init.constant_(layer.bias, 0.4)
            layer.momentum = None
    with torch.no_grad():
        model.train()(x)
    return model.eval()


def small_resnet(function: str, **changes: Any) -> nn.Module:
    """An untrained SEW-ResNet for 1×8×8 images, to compare the RTL on."""
    torch.manual_seed(0)
    options = {"widths": (3, 4), "blocks": (2, 1), "steps": 3} | changes
    return lively(SEWResNet(1, 3, function=function, **options), torch.rand(32, 1, 8, 8))
