"""The multi-step reference networks. The file stands alone, so ``convert`` can name it."""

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


def small_resnet(function: str) -> nn.Module:
    """An untrained SEW-ResNet for 1×8×8 images, with batch norms that make every layer fire."""
    torch.manual_seed(0)
    model = SEWResNet(1, 3, function=function, widths=(3, 4), blocks=(2, 1), steps=3)
    for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
        nn.init.ones_(norm.weight)
        nn.init.constant_(norm.bias, 0.4)
    torch.optim.swa_utils.update_bn([torch.rand(32, 1, 8, 8)], model)
    return model.eval()
