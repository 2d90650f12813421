"""Small spiking models and their samples."""

import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from spikefold.nn import SEWResNet


def pixels(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def spikes(*shape, seed=0):
    return (pixels(*shape, seed=seed) < 0.4).float()


def on_grid(model, step=1 / 8, seed=0):
    """Weights that 4 bits hold exactly, so that fixed point must give the very same spikes."""
    generator = torch.Generator().manual_seed(seed)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weights = torch.randint(-5, 7, layer.weight.shape, generator=generator)
            weights.view(len(weights), -1)[:, 0] = 7
            layer.weight.data = weights * step
            if layer.bias is not None:
                layer.bias.data = torch.randint(-2, 3, (len(weights),), generator=generator) * step
    return model


def lively(model, x):
    """Fresh SEW blocks are silent. This opens their batch norms and fits those to `x`."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.fill_(1)
            layer.bias.data.fill_(0.4)
    update_bn([x], model)
    return model.eval()


def small_resnet(function, widths=(3, 4), blocks=(2, 1), steps=3, **options):
    torch.manual_seed(0)
    model = SEWResNet(1, 3, function=function, widths=widths, blocks=blocks, steps=steps, **options)
    return lively(model, torch.rand(32, 1, 8, 8))
