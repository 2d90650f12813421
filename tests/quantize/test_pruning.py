"""Channels that cannot change the outputs are left out."""

import numpy as np
import pytest
import torch
from torch import nn

import spikefold as sf


class Block(nn.Module):
    """Separable convolutions with a shortcut, and a dense layer that reads whole maps."""

    def __init__(self, channels=32):
        super().__init__()
        self.stem = nn.Conv2d(2, channels, 3, padding=1)
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.pointwise = nn.Conv2d(channels, channels, 1)
        self.last = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.fc1, self.fc2 = nn.Linear(9 * channels, 40), nn.Linear(40, 5)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (self.pointwise(nn.functional.relu6(self.depthwise(x))) + x).relu()
        return self.fc2(self.fc1(self.last(x).relu().flatten(1)).relu())


def converted(model):
    x = np.random.default_rng(0).random((96, 2, 6, 6), np.float32)
    network = sf.convert(model.eval(), x[:64], weight_bits=8, time_bits=8)
    expected = model(torch.from_numpy(x[64:])).detach().numpy()
    assert np.std(network.run(x[64:]) - expected) < 0.15 * expected.std(axis=0).mean()
    return {node.name: node.channels for node in network.nodes}


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_constant_and_unread_channels_go(seed):
    """A constant channel need not be 0, and next to padding it is not even the same everywhere."""
    torch.manual_seed(seed)
    model, order = Block(), torch.randperm(32)
    for layer in (model.stem, model.pointwise):
        layer.weight[order[:19]] = 0
    model.last.weight[order[:10]] *= 1e-12
    model.fc1.weight.view(40, 32, 9)[:, order[10:16]] = 0
    model.fc2.weight[:, :33] = 0
    model.fc1.bias += 0.5
    channels = {"stem": 16, "depthwise": 16, "pointwise": 16, "last": 16, "fc1": 8, "fc2": 5}
    assert converted(model) == channels


@torch.no_grad()
def test_tiny_weights_stay_if_huge_ones_follow():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(72, 32), nn.ReLU(), nn.Linear(32, 32))
    model.extend([nn.ReLU(), nn.Linear(32, 3)])
    model[1].weight[:16] *= 1e-8
    model[1].bias[:16] *= 1e-8
    model[3].weight[:, :16] *= 1e8
    assert list(converted(model).values()) == [32, 32, 3]


@torch.no_grad()
def test_a_few_dead_channels_leave_the_shapes_alone():
    torch.manual_seed(0)
    model = Block()
    model.fc2.weight[:, :2] = 0
    assert set(converted(model).values()) == {32, 40, 5}
