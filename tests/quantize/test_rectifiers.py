import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import spikefold as sf
from spikefold.network.errors import ModelError
from spikefold.quantize.rounding.ttfs import quantize_ttfs
from spikefold.quantize.widths import LayerWidths, Widths
from tests.quantize.models import Net, imported, outputs, relative_error, samples
from tests.quantize.test_convolutions import Cnn, X, golden_error

LOW, HIGH = torch.linspace(-1, 0.5, 8), torch.linspace(0.2, 0.9, 8).flip(0)
CLIPS = {
    "ReLU6": lambda h: F.relu6(8 * h),
    "Hardsigmoid": lambda h: F.hardsigmoid(8 * h),
    "in place": lambda h: F.hardtanh(h, -0.5, 0.25, inplace=True),
    "negative": lambda h: h.clamp(-0.7, -0.1),
    "upper only": lambda h: h.clamp(max=0.3),
    "lower only": lambda h: F.threshold(h, -0.3, -0.3),
    "for each channel, some crossed": lambda h: h.clip(LOW, HIGH),
    "max then min": lambda h: torch.min(HIGH, torch.max(h, LOW)),
    "min then max": lambda h: h.clamp_max_(0.4).relu_(),
    "scaled between": lambda h: (2 * h.relu()).clamp(max=0.5),
}


@pytest.mark.parametrize("name", CLIPS)
def test_a_clip_is_one_layers_own_saturation(name):
    model, x = Net(lambda s, x: s.fc2(CLIPS[name](s.fc1(x)))), samples(200, 12)
    graph, expected = imported(model, x), outputs(model, x)
    assert len(graph.layers) == 2
    np.testing.assert_allclose(graph.run(x), expected, atol=1e-5)
    network = quantize_ttfs(graph, x, Widths(weight_bits=8, time_bits=8))
    assert relative_error(network.run(x), expected) < 0.03


@pytest.mark.parametrize(("weight_bits", "time_bits"), [(8, 8), (4, 4), (4, 8), (8, 2)])
@pytest.mark.parametrize("flags", [False, True], ids=["real inputs", "flags"])
def test_a_window_stands_for_no_more_than_its_ceiling(weight_bits, time_bits, flags):
    """The outputs are the clipped values themselves, on inputs that drive many to the ceiling."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(6, 8, 3), nn.Hardtanh(0, 0.4), nn.Conv1d(8, 8, 1, groups=8))
    nn.init.ones_(model[2].weight), nn.init.zeros_(model[2].bias)
    x = (samples(300, 6, 7) > 0).astype(np.float32) if flags else samples(300, 6, 7)
    widths, layers = Widths(weight_bits, 8), LayerWidths({"0": 2**time_bits - 1}, None)
    network = quantize_ttfs(imported(model, x), x, widths, layers, own_scales=True)
    got, expected = network.run(x), outputs(model, x)
    assert (expected > 0.399).any() and got.max() < 0.4 * 1.1
    assert abs(got[expected > 0.399].mean() - 0.4) < 0.02 + 0.4 / 2**time_bits / 2
    assert relative_error(got, expected) < (0.03 if weight_bits == time_bits == 8 else 0.3)


SLOPES = torch.tensor([0.2, -0.5, 0.0, 1.5])


def leaky(s, x):
    return F.prelu(s.a(x), SLOPES)


def depthwise(h):
    return F.conv2d(h, torch.linspace(-1, 1, 36).reshape(4, 1, 3, 3), padding=1, groups=4)


# Each model is listed with the groups of each layer's branches, its last Linear layer included.
LEAKY = {
    "then a convolution": ([[1], [1], [1]], lambda s, x: s.b(leaky(s, x)).relu()),
    "in place": ([[1], [1]], lambda s, x: F.leaky_relu(s.a(x), 0.1, inplace=True)),
    "then a max-pool": ([[1], [4], [1]], lambda s, x: F.max_pool2d(leaky(s, x), 3, 2, 1)),
    "then batch norm": ([[1], [1], [1]], lambda s, x: s.b(s.norm(leaky(s, x))).relu()),
    "depthwise": ([[1], [4], [1]], lambda s, x: F.leaky_relu(depthwise(leaky(s, x)))),
    "residual": ([[1], [1, 4], [1]], lambda s, x: F.leaky_relu(s.b(h := leaky(s, x)) + h, 0.3)),
    "averaged": ([[1], [1]], lambda s, x: leaky(s, x).mean((2, 3))),
    "on channels last": ([[1], [1]], lambda s, x: F.leaky_relu(s.a(x).permute(0, 2, 3, 1), -1)),
}


@pytest.mark.parametrize("name", LEAKY)
def test_readers_recombine_a_leaky_relus_two_channels(name):
    groups, body = LEAKY[name]
    graph = imported(model := Cnn(body), X)
    assert [[kernel.groups for kernel in layer.kernels] for layer in graph.layers] == groups
    np.testing.assert_allclose(graph.run(X), outputs(model, X), atol=1e-4)
    assert golden_error(graph, model, X)[1] < 0.05


FINALS = {
    "clip": lambda y: y.clamp(LOW[:4] / 4, HIGH[:4] / 4).flip(1)[:, :3],
    "leaky_relu": lambda y: F.prelu(y, SLOPES),
    "log_softmax": lambda y: y.softmax(1).log(),
    "unit_clip": lambda y: y.relu().clamp(max=1),
}


@pytest.mark.parametrize("function", FINALS)
def test_the_host_applies_a_final_function(function, tmp_path):
    model = Net(lambda s, x: FINALS[function](s.fc2(F.leaky_relu(s.fc1(x)))))
    x = samples(300, 12)
    sf.convert(model, x, weight_bits=8, time_bits=8).save(tmp_path / "net.spk")
    network = sf.load(tmp_path / "net.spk")
    assert network.output.function == function
    assert [node.kind for node in network.nodes] == ["dense", "readout"]
    assert relative_error(network.run(x), outputs(model, x)) < 0.05


def test_any_other_logarithm_is_refused():
    with pytest.raises(ModelError, match=r"log in .* only straight after a final softmax"):
        imported(Net(lambda s, x: s.fc1(x).sigmoid().log()), samples(9, 12))


def test_the_folded_core_refuses_a_ceiling():
    with pytest.raises(ModelError, match="no upper bound"):
        sf.convert(Net(lambda s, x: s.fc2(F.relu6(s.fc1(x)))), samples(99, 12), core="folded")
