"""Seeded random torch models, small enough to simulate, with every kind of layer that converts."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

_SAMPLES = 256


class Parallel(nn.Module):
    def __init__(self, join, *paths):
        super().__init__()
        self.join, self.paths = join, nn.ModuleList(paths)

    def forward(self, x):
        return self.join([path(x) for path in self.paths])


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def added(*paths):
    return Parallel(lambda parts: sum(parts[1:], parts[0]), *paths)


class _Architect:
    """Draws one block after another, for maps shaped like ``self.x``."""

    def __init__(self, rng, x):
        self.rng, self.x, self.layers = rng, x, []

    def add(self, *layers):
        for layer in layers:
            self.layers.append(layer)
            self.x = layer(self.x)  # In training mode, so that batch norm sees real statistics.

    @property
    def channels(self):
        return self.x.shape[1]

    def layer(self, kind, *args, **options):
        return getattr(nn, f"{kind}{self.x.ndim - 2}d")(*args, **options)

    def sizes(self, *choices):
        return tuple(self.rng.choice(choices) for _ in self.x.shape[2:])

    def norm(self, channels):
        layer = self.layer("BatchNorm", channels, affine=self.rng.random() < 0.8, momentum=1)
        if layer.affine:
            signs = torch.where(torch.rand(channels) < 0.2, -1, 1)
            layer.weight.copy_(signs * (0.5 + torch.rand(channels)))
            layer.bias.normal_(0.1, 0.2)
        return layer

    def same(self, inputs, outputs):
        """A convolution and a batch norm that keep the rows and columns."""
        kernel, dilation = self.sizes(1, 2, 3, 3, 5), self.sizes(1, 1, 1, 2)
        conv = self.layer("Conv", inputs, outputs, kernel, padding="same", dilation=dilation)
        return nn.Sequential(conv, self.norm(outputs))

    def geometry(self, kernels, dilations):
        """A kernel, stride, padding and dilation that leave at least one output."""
        axes = []
        for length in self.x.shape[2:]:
            kernel, dilation = self.rng.choice(kernels), self.rng.choice(dilations)
            if (kernel - 1) * dilation >= length:
                kernel, dilation = min(kernel, length), 1
            stride = self.rng.choice((1, 1, 2, 3)) if length > 5 else 1
            axes.append((kernel, stride, self.rng.randint(0, kernel // 2), dilation))
        return zip(*axes, strict=True)

    def conv(self):
        groups = self.rng.choice([n for n in (1, 1, 2, self.channels) if self.channels % n == 0])
        outputs = groups * self.rng.randint(-(-3 // groups), max(8 // groups, 1))
        geometry = self.geometry((1, 2, 3, 3, 5), (1, 1, 1, 2))
        bias = self.rng.random() < 0.5
        self.add(self.layer("Conv", self.channels, outputs, *geometry, groups, bias))
        steps = self.rng.choice(["nr", "nr", "nrp", "nrp", "npr", "rn", "rnp", "pnr", "nar", "n"])
        for step in steps:
            {"n": self.normalise, "r": self.relu, "p": self.max_pool, "a": self.average}[step]()

    def normalise(self):
        self.add(self.norm(self.channels))

    def relu(self):
        self.add(nn.ReLU())

    def max_pool(self):
        geometry = self.geometry((2, 2, 3), (1, 1, 1, 2))
        self.add(self.layer("MaxPool", *geometry, ceil_mode=self.rng.random() < 0.3))

    def average(self):
        kernel, stride, padding, _ = self.geometry((2, 2, 3), (1,))
        self.add(self.layer("AvgPool", kernel, stride, padding))

    def pad(self):
        widths = [self.rng.randint(0, 2) for _ in range(2 * self.x.ndim - 4)]
        self.add(Function(lambda x: F.pad(x, widths)))
        self.conv()

    def residual(self):
        n, middle = self.channels, self.rng.randint(3, 6)
        path = nn.Sequential(self.same(n, middle), nn.ReLU(), self.same(middle, n))
        self.add(added(path, nn.Identity()), nn.ReLU())

    def projection(self):
        n, outputs, stride = self.channels, self.rng.randint(4, 8), self.sizes(1, 2)
        path = nn.Sequential(
            *(self.layer("Conv", n, outputs, 3, stride, 1), self.norm(outputs), nn.ReLU()),
            self.same(outputs, outputs),
        )
        shortcut = nn.Sequential(self.layer("Conv", n, outputs, 1, stride), self.norm(outputs))
        self.add(added(shortcut, path), nn.ReLU())

    def sew_add(self):
        path = nn.Sequential(self.same(self.channels, self.channels), nn.ReLU())
        self.add(added(path, nn.Identity()))

    def pre_activation(self):
        n = self.channels
        self.add(added(nn.Identity(), nn.Sequential(self.norm(n), nn.ReLU(), self.same(n, n))))

    def concatenation(self):
        paths = [nn.Sequential(self.same(self.channels, self.rng.randint(2, 4)), nn.ReLU())]
        pooled = self.layer("MaxPool", 3, 1, 1)
        paths.append(self.rng.choice([nn.Identity(), pooled, self.same(self.channels, 2)]))
        self.add(Parallel(lambda parts: torch.cat(parts, 1), *paths))

    def head(self):
        kind = self.rng.choice(["flat", "flat", "mean", "mean", "max", "maps", "all convolution"])
        if kind in ("maps", "all convolution"):
            self.add(self.same(self.channels, 2 if kind == "maps" else 5))
        if kind == "maps":
            return
        if kind != "flat":
            self.add(self.layer("AdaptiveMaxPool" if kind == "max" else "AdaptiveAvgPool", 1))
        self.add(nn.Flatten())
        if kind == "all convolution":
            return
        if self.rng.random() < 0.5:
            self.add(nn.Linear(self.channels, 12), nn.BatchNorm1d(12, momentum=1), nn.ReLU())
            if self.rng.random() < 0.3:
                self.add(added(nn.Linear(12, 12), nn.Identity()), nn.ReLU())
        self.add(nn.Linear(self.channels, self.rng.randint(2, 6)))
        if self.rng.random() < 0.3:
            self.add(nn.LogSoftmax(1))


def random_model(seed):
    """A model in eval mode, and float32 samples for it. About one in four takes 1-D signals."""
    rng = random.Random(seed)
    lengths = [rng.randint(6, 11), rng.randint(6, 11)] if rng.random() < 0.75 else [24]
    shape = (rng.randint(1, 3), *lengths)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        # Samples differ in brightness too, or a global average would be the same for all.
        brightness = torch.rand(_SAMPLES, shape[0], *[1] * len(lengths))
        x = (1.5 * torch.rand(_SAMPLES, *shape) + brightness - 1).clamp(0, 1)
        x = (x - 0.3) / 0.4 if rng.random() < 0.3 else x
        channels_last = rng.random() < 0.2
        architect = _Architect(rng, x := x.movedim(1, -1).contiguous() if channels_last else x)
        if channels_last:
            architect.add(Function(lambda x: x.movedim(-1, 1)))
        if rng.random() < 0.2:
            architect.add(Function(lambda x: 2 * x - 1))
        blocks = [
            *(architect.conv, architect.pad, architect.max_pool, architect.average),
            *(architect.residual, architect.projection, architect.sew_add),
            *(architect.pre_activation, architect.concatenation),
        ]
        first = architect.conv if rng.random() < 0.8 else rng.choice(blocks)
        for block in [first, *rng.choices(blocks, k=rng.randint(1, 3))]:
            block()
        architect.head()
    return nn.Sequential(*architect.layers).eval(), np.asarray(x, np.float32)
