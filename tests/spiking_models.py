"""Small spiking models and their samples."""

import torch
from torch import nn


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
