import numpy as np
import pytest
import torch
from torch import nn

from spikefold.network import INPUT
from spikefold.network.errors import OptionError
from spikefold.nn import IF, LIF, EachStep
from spikefold.quantize import convert
from spikefold.quantize.tuning import Twin
from tests.conv_networks import random_conv_network
from tests.networks import random_network
from tests.quantize.models import imported
from tests.quantize.tuning.test_twin import stirred
from tests.spiking_models import on_grid, pixels, small_resnet, spikes
from tests.stepping_networks import stepping


def layer():
    return nn.Sequential(EachStep(nn.Conv2d(2, 2, 3, padding=1)), IF())


class Joined(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.stem, self.conv = layer(), layer()
        self.join, self.last = join, layer()

    def forward(self, x):
        shortcut = self.stem(x)
        return self.last(self.join(self.conv(shortcut), shortcut))


@pytest.mark.parametrize(
    ("join", "windows"),
    [
        (lambda a, s: a + s, [2]),
        (lambda a, s: a.clone().add_(s), [2]),
        (lambda a, s: a * s, [1]),
        (lambda a, s: (1 - a) * s, [1]),
        (lambda a, s: a * (1.0 - s), [1]),
        (lambda a, s: (1 - a) * (1 - s), [1]),
    ],
    ids=["add", "in place", "and", "iand", "iand, swapped", "nor"],
)
def test_element_wise_functions_are_exact_whatever_they_are_called(join, windows):
    model, x = on_grid(Joined(join)), spikes(32, 4, 2, 5, 5)
    network = convert(model, x, sequence=True, weight_bits=4)
    expected = model(x.transpose(0, 1)).mean(0).detach()
    assert np.allclose(network.run(x), expected) and expected.std(dim=0).max() > 0.1
    assert [node.window for node in network.nodes if node.kind == "conv"] == windows
    assert network.encoding.window == 1


def test_a_window_is_either_honoured_or_refused():
    model, x = on_grid(Joined(lambda a, s: a + s)), spikes(32, 4, 2, 5, 5)
    network = convert(model, x, sequence=True, weight_bits=4, time_bits=4, windows=1)
    assert [node.window for node in network.nodes if node.kind == "conv"] == [1]
    with pytest.raises(OptionError, match=r"and not 'stem\.0\.0'"):  # Its neurons have no window.
        convert(model, x, sequence=True, windows={"stem.0.0": 3})


@pytest.mark.parametrize("function", ["add", "and", "iand", "plain"])
def test_each_layer_of_a_resnet_is_close_to_float_on_the_same_spikes(function):
    """Compare one layer at a time, because one moved spike moves hundreds in later layers."""
    model, x = small_resnet(function), pixels(96, 1, 8, 8, seed=1).numpy()
    network = convert(model, x[:64], steps=3, weight_bits=8, time_bits=8)
    floats = imported(model, x[:3], steps=3).evaluate(x[64:])
    fired = {name: values.astype(int) for name, values in floats.items()}
    fired[INPUT] = network.frames(network.encoding.encode(x[64:]))
    *hidden, readout = network.nodes
    for node in hidden:
        wrong = np.mean(node.evaluate(*map(fired.get, node.inputs)) != fired[node.name])
        assert wrong <= (0 if node.kind == "conv" else 0.015) < fired[node.name].mean(), node.name
    logits = readout.evaluate(*map(fired.get, readout.inputs)) * network.output.scale
    assert np.allclose(logits, floats[readout.name], atol=0.02)


def test_frames_of_spikes_are_the_same_as_bytes_bools_or_floats():
    model, x = on_grid(nn.Sequential(nn.Linear(12, 4), IF())), spikes(40, 6, 12).numpy()
    results = [convert(model, x.astype(kind), sequence=True).run(x) for kind in "?Bf"]
    assert np.ptp(results, axis=0).max() == 0 < results[0].std()


def test_each_input_of_a_frame_keeps_its_own_grid():
    torch.manual_seed(0)
    model, sizes = nn.Sequential(nn.Linear(4, 6), LIF(4)), torch.tensor([1, 10, 100, 1000])
    model[0].weight.data *= 12 / sizes
    x = pixels(200, 6, 4) * sizes
    network = convert(model, x, sequence=True, weight_bits=8, time_bits=8)
    assert np.abs(network.run(x) - model(x.transpose(0, 1)).mean(0).detach().numpy()).mean() < 0.01


@pytest.mark.parametrize("seed", range(12))
def test_the_tuners_twin_equals_the_golden_model(seed):
    single = random_conv_network(seed) if seed % 3 else random_network((30, 12, 5), seed=seed)
    network = stepping(single, 2 + seed % 4, seed)
    x = (pixels(6, *network.encoding.shape) * network.encoding.window).round()
    twin = stirred(network, seed, 0.1)
    responses = twin.trace(x)
    golden = twin.export().trace(x)
    for name in (node.name for node in network.nodes):
        assert np.array_equal(responses[name].values.detach().reshape(6, -1), golden[name]), name
    assert Twin(network).export().run(x).tolist() == network.run(x).tolist()


def test_fine_tuning_learns_what_the_float_model_had_not():
    torch.manual_seed(0)
    model = on_grid(nn.Sequential(nn.Linear(12, 16), LIF(4, decay_input=False), nn.Linear(16, 3)))
    rates = pixels(1500, 1, 12)
    x, y = (pixels(1500, 8, 12, seed=1) < rates).float(), rates.view(-1, 3, 4).sum(2).argmax(1)
    options = {"sequence": True, "weight_bits": 4}
    plain = convert(model, x[:200], **options)
    tuning = {"epochs": 8, "rate": 0.05, "distill": 0, "batch": 64, "device": "cpu"}
    tuned = convert(model, x[:200], train=(x[:1200], y[:1200]), **options, **tuning)
    before, after = (np.mean(n.run(x[1200:]).argmax(1) == y[1200:].numpy()) for n in (plain, tuned))
    assert after > max(before + 0.15, 0.6)
