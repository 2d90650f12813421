"""Small models that upsample, each with the shape of its samples."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.merge = block(1, 2), block(2, 4), block(4, 3)
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, 2), nn.Conv2d(3, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(F.max_pool2d(skip, 2))
        return self.head(self.merge(torch.cat([skip, self.up(low)], 1)))


def autoencoder():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5)),
        *(nn.Linear(5, 36), nn.ReLU(), nn.Unflatten(1, (4, 3, 3))),
        *(nn.ConvTranspose2d(4, 2, 3, 2), nn.ReLU(), nn.Conv2d(2, 1, 3, padding=1), nn.Sigmoid()),
    )


def signal_decoder():
    return nn.Sequential(
        *(nn.ConvTranspose1d(3, 4, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Upsample(scale_factor=2, mode="linear"), nn.Conv1d(4, 1, 3, padding=1)),
    )


DECODERS = {
    "U-Net": (UNet, (1, 8, 8)),
    "autoencoder": (autoencoder, (1, 7, 7)),
    "signal": (signal_decoder, (3, 6)),
}


def decoder(name, count=256):
    make, shape = DECODERS[name]
    torch.manual_seed(0)
    model = make().eval()
    for weights in model.parameters():
        if weights.ndim > 1:  # With torch's small default weights, the biases would decide all.
            weights.data *= 2.5
    return model, np.random.default_rng(0).random((count, *shape), np.float32)
