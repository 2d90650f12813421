"""Small float models and samples for the tests of conversion."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from spikefold.quantize.frontends.choice import choose_front_end
from spikefold.quantize.frontends.timing import Timing


class Net(nn.Module):
    """Layers for 12 inputs, 8 hidden neurons and 4 outputs, under any ``forward``."""

    def __init__(self, forward, **more):
        super().__init__()
        torch.manual_seed(0)
        self.fc1, self.fc2 = nn.Linear(12, 8), nn.Linear(8, 4)
        self.w, self.b = nn.Parameter(torch.randn(12, 8)), nn.Parameter(torch.randn(8))
        for name, layer in more.items():
            setattr(self, name, layer)
        self.steps = forward

    def forward(self, x):
        return self.steps(self, x)


def mlp(*sizes, seed=0, last=()):
    torch.manual_seed(seed)
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1], *last)


def samples(count, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)


def outputs(model, x):
    with torch.no_grad():
        return model.eval()(torch.tensor(x, dtype=next(model.parameters()).dtype)).double().numpy()


def imported(model, x, output=None, **timing):
    """The float graph that any model is imported as."""
    x = np.asarray(x, np.float32)
    source = choose_front_end(model, None, Timing(**timing), output).source(x.shape)
    return source.float_graph(x.reshape(len(x), *source.shape))


def relative_error(got, expected):
    return np.sqrt(np.mean((got - expected) ** 2) / expected.var(axis=0).mean())


def trained(model, x, y, loss=nn.functional.cross_entropy, steps=300, rate=1e-2):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    x, y = torch.as_tensor(x, dtype=torch.float32), torch.as_tensor(y)
    for _ in range(steps):
        batch = torch.randint(len(x), (512,))
        optimizer.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model.eval()
