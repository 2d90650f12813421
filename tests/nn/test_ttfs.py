import copy

import numpy as np
import pytest
import torch
from torch import nn

import spikefold as sf
from spikefold.nn import (
    Spikes,
    TTFSAvgPool2d,
    TTFSConv1d,
    TTFSConv2d,
    TTFSFlatten,
    TTFSLinear,
    TTFSMaxPool2d,
    TTFSNet,
    TTFSReadout,
    TTFSResidual,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def residual_net(slope=1.0, **options):
    def conv(*args, **kwargs):
        return TTFSConv2d(*args, 3, padding=1, slope=slope, **kwargs)

    net = TTFSNet(
        conv(1, 4),
        TTFSMaxPool2d(2),
        TTFSResidual(conv(4, 4), conv(4, 4)),
        TTFSResidual(conv(4, 6, stride=2), conv(6, 6), shortcut=nn.Conv2d(4, 6, 1, 2)),
        TTFSAvgPool2d(2),
        TTFSFlatten(),
        TTFSLinear(6, 12, slope=slope),
        TTFSReadout(12, 3),
        **options,
    )
    for layer in net.neurons:
        nn.init.normal_(layer.synapses.bias, std=0.1)
    return net.double()


def pictures(count=32):
    return torch.rand(count, 1, 8, 8).double() * (torch.rand(count, 1, 8, 8) < 0.6)


def test_spike_times_match_a_simulation_of_the_two_phases():
    layer = TTFSLinear(6, 40, slope=torch.rand(40) + 0.5).double()
    nn.init.normal_(layer.synapses.bias, std=0.3)
    weights, delays, slopes = layer.synapses.weight.detach(), layer.synapses.bias, layer.slope
    times, window, dt = 2 + torch.rand(6).double(), layer.window.item(), 1e-3

    potentials, fired = torch.zeros(40).double(), torch.full((40,), 3 + window).double()
    for now in np.arange(2, 3 + window, dt):
        if now >= 3:
            fired[(potentials >= slopes * window - delays) & (fired > now)] = now
        potentials += dt * (weights @ (times <= now).double() if now < 3 else slopes)

    spikes = layer(Spikes(times[None], 3.0))
    assert torch.allclose(spikes.times[0], fired, atol=0.01) and spikes.end == 3 + window
    assert (spikes.times == 3).any() and not spikes.fired.all()


@pytest.mark.parametrize("slope", [1.0, 0.3, 7.0])
def test_the_map_is_exact_both_ways_clips_included(slope):
    net, x = residual_net(slope).eval(), pictures()
    net.calibrate(x / 4)
    twin = net.to_relu()
    assert torch.allclose(net(x), twin(x), atol=1e-12)
    assert not torch.allclose(net(x), net.to_relu(clip=False)(x), atol=1e-4)
    for other in (1.0, 2.5):
        back = TTFSNet.from_relu(twin, slope=other).eval()
        assert torch.allclose(back(x), net(x), atol=1e-12)
        assert all((layer.slopes() == other).all() for layer in back.neurons)


@pytest.mark.parametrize("slope", [1.0, 3.0, "alpha1"])
def test_a_relu_network_maps_to_any_slope(slope):
    model = nn.Sequential(
        nn.Sequential(nn.Conv1d(2, 3, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()),
        nn.Linear(9, 5, bias=False),
        nn.ReLU(),
        nn.Linear(5, 2),
    ).double()
    for layer in (model[0][0], model[1]):
        layer.weight.detach().mul_(0.5)
    before, x = copy.deepcopy(model), torch.rand(20, 2, 8).double()
    assert torch.allclose(TTFSNet.from_relu(model, slope=slope)(x), model(x), atol=1e-12)
    assert torch.equal(model(x), before(x))


def test_the_jacobian_is_masked_by_the_layer_that_fires():
    slopes = torch.rand(7) + 0.5
    net = TTFSNet(TTFSLinear(7, 7), TTFSLinear(7, 7, slope=slopes), TTFSReadout(7, 2)).double()
    x = torch.rand(7).double()
    spectra, eigenvalues = net.jacobian_spectra(x), net.jacobian_spectra(x, eigenvalues=True)
    _, first, second = (spikes.fired[0] for spikes in net.trace(x[None]))
    assert not torch.equal(first, second)
    matrix = (second / slopes.double())[:, None] * net.neurons[1].synapses.weight
    assert torch.allclose(spectra[1], torch.linalg.svdvals(matrix))
    assert torch.allclose(eigenvalues[1].sum().real, matrix.trace())
    assert len(residual_net().jacobian_spectra(pictures()[0])) == 4
    with pytest.raises(sf.OptionError, match="only a square one"):
        residual_net().jacobian_spectra(pictures()[0], eigenvalues=True)


def test_windows_start_from_zeta_and_only_grow_by_gamma():
    net = TTFSNet(TTFSLinear(5, 9), TTFSReadout(9, 2), zeta=0.25, gamma=4).double()
    (layer,), x = net.neurons, torch.rand(16, 5).double()
    nn.init.constant_(layer.synapses.bias, 2)
    largest = layer.synapses(x).max().item()
    net.eval()(x)
    assert layer.window.item() == pytest.approx(1.25 * largest)
    net.train()(x).sum().backward()
    net(x * 0)
    assert layer.window.item() == pytest.approx(4 * largest)

    fresh = TTFSNet(TTFSLinear(5, 9), TTFSReadout(9, 2)).double().eval()
    fresh.load_state_dict(net.state_dict())
    assert torch.equal(fresh(x), net(x)) and fresh.neurons[0].window == layer.window


def test_a_pool_keeps_the_earliest_spike_and_padding_is_silent():
    spikes = Spikes(torch.tensor([[[[5.0, 4.5], [4.2, 5.0]]]]), 5.0)
    assert TTFSMaxPool2d(2)(spikes).times.item() == pytest.approx(4.2)
    layer = TTFSConv1d(1, 1, 3, padding=1)
    nn.init.ones_(layer.synapses.weight)
    assert layer(Spikes(torch.tensor([[[4.75]]]), 5.0)).values.item() == 0.25


@pytest.mark.parametrize("wrapped", [False, True])
def test_convert_takes_it(wrapped):
    net, x = residual_net(2.0).float(), pictures(200).float()
    expected = net(x).detach().numpy()
    network = sf.convert(nn.Sequential(net) if wrapped else net, x, weight_bits=8, time_bits=8)
    assert np.abs(network.run(x) - expected).max() < 0.1 * np.ptp(expected)
    assert isinstance(net.layers[0], TTFSConv2d) and net.training


def test_convert_refuses_windows_that_cut_spikes_short():
    net, x = TTFSNet(TTFSLinear(5, 9), TTFSReadout(9, 2)), torch.rand(200, 5)
    net.calibrate(x / 10)
    with pytest.raises(sf.ModelError, match="calibrate"):
        sf.convert(net, x)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: TTFSNet(nn.Linear(2, 2), TTFSReadout(2, 2)), sf.ModelError, "from_relu"),
        (lambda: TTFSNet(TTFSLinear(2, 2)), sf.ModelError, "TTFSReadout"),
        (lambda: TTFSLinear(2, 2, slope=0), sf.OptionError, "above 0"),
        (lambda: TTFSLinear(2, 2, slope="b1"), sf.OptionError, "alpha1"),
        (lambda: TTFSConv1d(1, 1, 3, padding_mode="reflect"), sf.ModelError, "silence"),
        (lambda: TTFSResidual(TTFSFlatten()), sf.ModelError, "must end"),
        (lambda: residual_net()(pictures() * 255), sf.DataError, "from 0 to 1"),
        (
            lambda: TTFSNet.from_relu(nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))),
            sf.ModelError,
            "Tanh",
        ),
    ],
)
def test_refusals(make, error, words):
    with pytest.raises(error, match=words):
        make()
