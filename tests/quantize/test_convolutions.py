"""Convolutional models, with torch as the oracle for the float graph and for the golden model."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from spikefold.network.errors import DataError, ModelError
from spikefold.quantize.graph import limits
from spikefold.quantize.rounding.ttfs import quantize_ttfs
from spikefold.quantize.widths import Widths
from tests.architectures import random_model
from tests.quantize.models import imported, outputs, relative_error, samples

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

X = samples(200, 2, 8, 8)


class Cnn(nn.Module):
    """``body``, and then a Linear layer that suits whatever it gives."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.c = (nn.Conv2d(n, 4, 3, padding=1) for n in (2, 4, 4))
        self.point, self.line = nn.Conv2d(4, 4, 1, bias=False), nn.Conv1d(16, 4, 4, padding="same")
        self.norm, self.plain = nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False)
        self.mix, self.body = nn.Linear(4, 4), body
        self.norm.weight.data = torch.tensor([1.5, -1, 0.5, -2])
        self.norm.bias.data = torch.tensor([0.3, 0.5, -0.1, 0.2])
        self.fc = nn.Linear(body(self, torch.tensor(X)).flatten(1).shape[1], 5)

    def h(self, x):
        return self.a(x).relu()

    def forward(self, x):
        return self.fc(self.body(self, x).flatten(1))


def in_place(s, x):
    shortcut = s.h(x)
    out = s.b(shortcut)
    out += shortcut
    return F.relu(out, inplace=True)


def option_a(s, x):
    h = s.h(x)
    return (s.b(h)[:, :, ::2, ::2] + F.pad(h[:, :2, ::2, ::2], (0, 0, 0, 0, 1, 1))).relu()


def pre_activation(s, x):
    x = s.h(x)
    for layer in (s.b, s.c, s.b, s.c):
        x = x + layer(s.plain(x).relu())
    return x.relu().mean((2, 3))


# Each model is listed with the number of nodes that it needs, its last Linear layer included.
IDIOMS = {
    "view": (2, lambda s, x: s.h(x).view(-1, 256)),
    "channels-last flatten": (2, lambda s, x: s.h(x).permute(0, 2, 3, 1).reshape(len(x), -1)),
    "ReLU after flatten": (2, lambda s, x: s.a(x).flatten(1).relu()),
    "ReLU on channels last": (2, lambda s, x: s.a(x).permute(0, 2, 3, 1).relu()),
    "pool, then ReLU": (2, lambda s, x: F.relu(F.max_pool2d(s.norm(s.a(x)), 2))),
    "ceil_mode": (2, lambda s, x: F.max_pool2d(s.h(x), 3, 2, ceil_mode=True)),
    "dropout": (2, lambda s, x: F.max_pool2d(F.dropout2d(s.h(x), training=s.training), 2)),
    "norm after ReLU": (3, lambda s, x: s.b(s.norm(s.h(x))).relu()),
    "norm between ReLU and pool": (2, lambda s, x: F.max_pool2d(s.plain(s.h(x)), 2)),
    "falling norm before a pool": (3, lambda s, x: F.max_pool2d(s.norm(s.h(x)), 2)),
    "falling norm after a pool": (3, lambda s, x: s.norm(F.max_pool2d(s.a(x), 2)).relu()),
    "pooled and not": (4, lambda s, x: (F.max_pool2d(h := s.h(x), 3, 1, 1) + s.b(h)).relu()),
    "pooled input": (3, lambda s, x: s.h(F.max_pool2d(x, 2))),
    "normalised inside": (2, lambda s, x: s.h((x - torch.tensor([[[2.0]], [[-1]]])) / 0.5)),
    "flat input": (2, lambda s, x: s.h(x.view(-1, 128).view(-1, 2, 4, 16))),
    "channels-last input": (2, lambda s, x: s.h(x.view(-1, 8, 8, 2).permute(0, 3, 1, 2))),
    "same, in 1-D": (2, lambda s, x: F.max_pool1d(s.line(x.flatten(1, 2)).relu(), 2)),
    "ReLU first, in 1-D": (3, lambda s, x: s.line(x.flatten(1, 2).relu()).relu()),
    "a column as a signal": (2, lambda s, x: F.max_pool1d(s.h(x.view(-1, 2, 64, 1))[..., 0], 3)),
    "padded with a value": (3, lambda s, x: s.b(F.pad(s.h(x), (2, 0, 0, 1), value=0.7)).relu()),
    "cropped": (4, lambda s, x: s.b(s.h(x)[:, :, 1:-1, 2:]).relu()),
    "shuffled channels": (3, lambda s, x: s.b(F.channel_shuffle(s.h(x), 2)).relu()),
    "residual in place": (3, in_place),
    "strided, padded shortcut": (3, option_a),
    "pre-activation": (10, pre_activation),
    "SEW-ADD": (5, lambda s, x: s.c(s.b(h := s.h(x)).relu() + h).relu()),
    "SEW-ADD, averaged": (3, lambda s, x: (s.b(h := s.h(x)).relu() + h).mean((2, 3))),
    "joined with the input": (3, lambda s, x: s.b(torch.cat([x, s.h(x)[:, 2:]], 1)).relu()),
    "joined with a constant": (2, lambda s, x: s.b(torch.cat([x, torch.ones_like(x)], 1)).relu()),
    "joined flat": (2, lambda s, x: torch.cat([s.h(x).mean((2, 3)), x.flatten(1)], 1)),
    "no ReLU between": (3, lambda s, x: s.b(s.a(x)).relu()),
    "pointwise after": (2, lambda s, x: s.point(s.a(x)).relu()),
    "Linear over channels": (3, lambda s, x: s.mix(s.h(x).permute(0, 2, 3, 1)).relu()),
    "average": (3, lambda s, x: F.avg_pool2d(s.h(x), 2)),
    "average of what is inside": (3, lambda s, x: F.avg_pool2d(s.h(x), 3, 2, 1, True, False)),
    "global average": (2, lambda s, x: F.adaptive_avg_pool2d(s.h(x), 1)),
    "mean twice": (2, lambda s, x: s.h(x).mean(3).mean(-1)),
    "mean of flat maps": (2, lambda s, x: s.h(x).flatten(2).mean(2)),
    "mean on channels last": (2, lambda s, x: s.h(x).permute(0, 2, 3, 1).mean((1, 2))),
    "global, in 1-D": (2, lambda s, x: F.adaptive_avg_pool1d(s.h(x).flatten(2), 1)),
    "global max": (2, lambda s, x: s.h(x).amax((2, 3))),
    "max of flat maps": (2, lambda s, x: s.h(x).flatten(2).max(dim=2).values),
    "adaptive max": (2, lambda s, x: F.adaptive_max_pool2d(s.h(x), (2, 4))),
    "adaptive, from one": (2, lambda s, x: F.adaptive_avg_pool2d(F.max_pool2d(s.h(x), 8), 3)),
}


def golden_error(graph, model, x):
    network = quantize_ttfs(graph, x[:160], Widths(8, 8))
    return network, relative_error(network.run(x[160:]), outputs(model, x[160:]))


@pytest.mark.parametrize("idiom", IDIOMS)
def test_idioms(idiom, caplog):
    nodes, body = IDIOMS[idiom]
    graph = imported(model := Cnn(body), X)
    assert model.training and "dense layer" not in caplog.text
    np.testing.assert_allclose(graph.run(X), outputs(model, X), atol=1e-4)
    network, error = golden_error(graph, model, X)
    assert error < 0.06
    assert len(network.nodes) == nodes


@pytest.mark.parametrize("seed", range(40))
def test_random_architectures(seed, caplog):
    model, x = random_model(seed)
    graph = imported(model, x)
    assert "dense layer" not in caplog.text
    np.testing.assert_allclose(graph.run(x), outputs(model, x).reshape(len(x), -1), atol=1e-3)
    assert golden_error(graph, model, x)[1] < 0.08


def test_a_dark_background_stays_silent_and_padding_stays_zero():
    model, x = Cnn(lambda s, x: s.h(x)), (X.clip(0, 1) - 0.5) / np.float32(0.25)
    network, error = golden_error(imported(model, x), model, x)
    assert error < 0.02
    assert not network.encoding.encode(x)[X.reshape(len(x), -1) <= 0].any()
    assert network.nodes[0].biases.shape == (4, 8, 8)


def test_channels_in_different_units_get_their_own_steps():
    sizes = np.float32([1000, 0.01])
    model = Cnn(lambda s, x: s.h((x.view(-1, 8, 8, 2) / torch.tensor(sizes)).permute(0, 3, 1, 2)))
    x = X.reshape(-1, 8, 8, 2) * sizes
    assert golden_error(imported(model, x), model, x)[1] < 0.03


def test_a_dead_channel_behind_batch_norm_costs_nothing():
    model = Cnn(lambda s, x: s.b(s.plain(s.h(x))).relu())
    model.a.bias.data[0] = -100
    model.plain.running_mean[0] = model.plain.running_var[0] = 0
    assert golden_error(imported(model, X), model, X)[1] < 0.04


def test_what_no_convolution_can_do_becomes_a_matrix_if_that_is_small(caplog):
    model = Cnn(lambda s, x: s.b(s.h(x).transpose(2, 3)).relu())
    assert golden_error(imported(model, X), model, X)[1] < 0.05
    assert "'b'" in caplog.text and "becomes a dense layer" in caplog.text
    large = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"))
    with pytest.raises(ModelError, match=r"layer '0' \(Conv2d\) reads values"):
        imported(large, samples(3, 2, 64, 64))


@pytest.mark.parametrize("last", [lambda y: y.permute(0, 2, 3, 1), F.relu, nn.MaxPool2d(2)])
def test_maps_as_the_output(last):
    model = Cnn(lambda s, x: s.h(x))
    model.forward = lambda x: last(model.b(model.h(x)))
    network, error = golden_error(imported(model, X), model, X)
    assert error < 0.04 and network.output.shape == outputs(model, X).shape[1:]


def test_every_unsupported_layer_is_listed_at_once():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.ELU(), nn.Upsample(7), nn.GroupNorm(2, 4)),
        *(nn.Upsample(14, mode="bicubic"), nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(5), nn.ReLU()),
        *(nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 2, 1), nn.Flatten(), nn.Linear(100, 3)),
    )
    with pytest.raises(ModelError) as error:
        imported(model, X)
    listed = [line for line in str(error.value).splitlines() if line.startswith("  - ")]
    assert [line.split("'")[1] for line in listed] == ["1", "2", "3", "4", "6", "9"]
    assert "pools 12 values to 5 unevenly" in listed[4]


def test_the_place_of_a_maximum_is_refused():
    with pytest.raises(ModelError, match="where each maximum lies"):
        imported(Cnn(lambda s, x: s.h(x).max(dim=2).indices.float()), X)


def test_channels_on_the_wrong_axis():
    with pytest.raises(DataError, match="takes 2 channels, on the first axis"):
        imported(Cnn(lambda s, x: s.h(x)), samples(9, 8, 8, 2))


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_MODEL_WEIGHTS", 1000, "weights, and the limit is 1,000"),
        ("MAX_TENSOR_VALUES", 100, "128 values in layer 'input'"),
        ("MAX_TENSOR_VALUES", 200, "256 values in layer 'a'"),
        ("MAX_MODEL_VALUES", 500, "512 values by layer 'b'"),
    ],
)
def test_models_past_a_limit(limit, value, message, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ModelError, match=message):
        imported(Cnn(lambda s, x: s.b(s.h(x))), X)
