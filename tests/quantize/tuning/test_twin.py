from dataclasses import replace

import numpy as np
import pytest
import torch

from spikefold.network import INPUT
from spikefold.network.spk import serialize
from spikefold.quantize.tuning import Twin
from tests.conv_networks import random_conv_network
from tests.networks import random_codes, random_network


def stirred(network, seed, amount=0.3):
    """Make a twin whose parameters have all moved, some of them past their ranges."""
    torch.manual_seed(seed)
    twin = Twin(network)
    with torch.no_grad():
        for parameter in twin.parameters():
            parameter += parameter.requires_grad * amount * torch.randn_like(parameter)
    twin.constrain()
    return twin


def inputs(network, seed):
    """Make inputs that include values halfway between two codes, where rounding can differ."""
    codes = random_codes(network, 16, seed).reshape(-1, *network.encoding.shape)
    noise = np.random.default_rng(seed).choice([0, 0.5, 0.37], codes.shape)
    return (codes + noise * (codes > 0)).astype(np.float32)


def assert_equals_golden_model(twin, x):
    network = twin.export()
    responses = twin.trace(torch.tensor(x))
    for name, values in network.trace(x).items():
        assert np.array_equal(responses[name].values.detach().numpy(), values), name
    outputs, spikes, _ = twin(torch.tensor(x))
    assert np.allclose(outputs[:, 0].detach(), network.run(x), rtol=1e-6, atol=0)
    hidden = [counts for name, counts in network.count_spikes(x).items() if name != INPUT]
    fired, neurons = np.sum(hidden, axis=0) if hidden else (0, 1)
    assert spikes.item() == pytest.approx(fired / neurons)


@pytest.mark.parametrize("bits", [(2, 1), (4, 4), (5, 5), (8, 8)])
def test_dense_twin_equals_the_golden_model(bits):
    network = random_network((300, 40, 17, 5), weight_bits=bits[0], time_bits=bits[1])
    assert_equals_golden_model(stirred(network, 0), inputs(network, 0))


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_equals_the_golden_model(seed):
    network = random_conv_network(seed, weight_bits=2 + seed % 7, time_bits=1 + seed % 8)
    assert_equals_golden_model(stirred(network, seed), inputs(network, seed))


def test_sums_beyond_float32_stay_exact():
    network = random_network((4001, 3), weight_bits=8, time_bits=8)
    branch = replace(network.nodes[0].branches[0], weights=np.full((3, 4001, 1, 1), 127))
    readout = replace(network.nodes[0], branches=(branch,), biases=np.array([0, 1, 2]))
    network, x = replace(network, nodes=(readout,)), np.full((2, 4001), 255, np.float32)
    assert network.trace(x)["fc1"].min() > 2**24
    assert_equals_golden_model(Twin(network), x)


@pytest.mark.parametrize("seed", range(5))
def test_an_untrained_twin_exports_its_network(seed):
    network = random_conv_network(seed)
    assert serialize(Twin(network).export()) == serialize(network)


def test_shortcuts_and_pools_keep_their_weights():
    routes = learners = 0
    for seed in range(40):
        network = random_conv_network(seed)
        for before, after in zip(network.nodes, stirred(network, 0, 1).export().nodes, strict=True):
            if before.is_dense:
                continue
            for old, new in zip(before.branches, after.branches, strict=True):
                assert new.weights.shape == old.weights.shape
                same = np.array_equal(new.weights, old.weights)
                routes += old.weights[0].size == 1
                learners += not same
                assert same or old.weights[0].size > 1
    assert routes > 3 and learners > 30


def test_jitter_moves_spikes_and_makes_none():
    network = random_network((400, 8, 2))
    x = torch.tensor(np.tile([0, 8], (50, 200)), dtype=torch.float32)
    torch.manual_seed(0)
    times = Twin(network).trace(x, jitter=2)[INPUT].values.detach()
    assert not times[:, ::2].any() and torch.equal(times, times.round())
    assert times[:, 1::2].mean() == pytest.approx(8, abs=0.1)
    assert times[:, 1::2].std() == pytest.approx(2, abs=0.1)


def test_work_counts_a_spike_by_the_neurons_that_it_reaches():
    network = random_network((50, 192, 32))
    x = inputs(network, 0)
    spikes = {name: n / len(x) for name, (n, _) in network.count_spikes(x).items()}
    expected = spikes[INPUT] * (1 + 3) + spikes["fc1"] * (1 + 0.5)
    assert Twin(network)(torch.tensor(x)).work.item() == pytest.approx(expected)
