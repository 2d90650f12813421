"""The solvers, against plain step-by-step versions and against each other."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spikefold.nn import FoldedNet
from spikefold.nn.folded_neuron import NONLINEARITIES, SOLVERS, Neuron


def network(hidden=(5, 3, 6), **options):
    torch.manual_seed(0)
    net = FoldedNet(4, hidden, 3, **options).double()
    for layer in net.layers:
        torch.nn.init.normal_(layer.bias)
    return net


def samples(count=2):
    return torch.rand(count, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def on_a_delay_line(description, sample):
    """The coupled map, one slot at a time, reading each loop from the state's history."""
    neuron = description.neuron
    decay = math.exp(-neuron.alpha * neuron.theta)
    history = [0.0]

    def step(drive):
        force = NONLINEARITIES[neuron.nonlinearity](torch.tensor(drive, dtype=torch.float64))
        history.append(decay * history[-1] + (1 - decay) / neuron.alpha * force.item())

    for weighted in description.input.weight @ sample + description.input.bias:
        step(math.pi / 2 * math.tanh(weighted) if description.squash else weighted)
    for layer, delays in zip(description.hidden, description.delays, strict=True):
        targets, sources = layer.weight.shape
        for node in range(targets):
            taps = [delay for delay in delays if 0 <= sources + node - delay < sources]
            fed_back = sum(layer.weight[node, sources + node - d] * history[-d] for d in taps)
            step(layer.bias[node] + fed_back)
    last = history[-description.output.weight.shape[1] :]
    return description.output.weight @ last + description.output.bias


@given(
    hidden=st.lists(st.integers(2, 9), min_size=2, max_size=4),
    loops=st.integers(1, 3) | st.none(),
    theta=st.floats(0.01, 20),
    alpha=st.floats(0.2, 4),
    density=st.sampled_from([0.3, 1]),
    nonlinearity=st.sampled_from(list(NONLINEARITIES)),
    squash=st.booleans(),
    seed=st.integers(0, 99),
)
def test_coupled_map_equals_one_neuron_on_a_delay_line(**options):
    net, sample = network(**options), samples()[0]
    expected = on_a_delay_line(net.describe(), sample.numpy())
    assert net(sample).tolist() == pytest.approx(expected, rel=1e-11, abs=1e-12)


def test_map_limit_is_an_ordinary_network():
    net, x = network(solver="limit", nonlinearity="relu", squash=False), samples()
    layers = [net.input]
    for layer in net.layers:
        dense = torch.nn.Linear(*reversed(layer.mask.shape))
        dense.weight, dense.bias = layer.weight, layer.bias
        layers += [torch.nn.ReLU(), dense]
    torch.testing.assert_close(net(x), torch.nn.Sequential(*layers, torch.nn.ReLU(), net.output)(x))


def test_coupled_map_tends_to_the_map_limit():
    x = samples()
    torch.testing.assert_close(network(theta=40)(x), network(solver="limit")(x))


@pytest.mark.parametrize("solver", ["heun", "parts"])
def test_finer_solvers_converge_at_second_order(solver):
    x = samples()
    exact = network(solver="parts", substeps=4096)(x)
    coarse, fine = ((network(solver=solver, substeps=n)(x) - exact).norm() for n in (8, 16))
    assert (coarse / fine).item() == pytest.approx(4, rel=0.05)


def test_integration_by_parts_is_exact_for_a_ramp():
    neuron = Neuron(theta=0.5, alpha=1, nonlinearity="relu", solver="parts", substeps=1)
    path = neuron.solve(torch.tensor([[0.0], [1.0]]), None)
    # x' = -x + 2t from rest gives x = 2(t - 1 + exp(-t)).
    assert neuron.states(path).item() == pytest.approx(2 * (math.exp(-0.5) - 0.5))


@pytest.mark.parametrize("solver", SOLVERS)
def test_gradients_equal_finite_differences(solver):
    net, x = network(solver=solver, substeps=3, loops=5), samples()
    names, values = zip(*net.named_parameters(), strict=True)

    def logits(*values):
        return torch.func.functional_call(net, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(logits, values, fast_mode=True)


@pytest.mark.parametrize("solver", SOLVERS)
def test_samples_of_a_batch_are_independent(solver):
    net, x = network(solver=solver, substeps=4), samples(6)
    alone = torch.stack([net(sample) for sample in x])
    torch.testing.assert_close(net(x.view(2, 3, 4)), alone.view(2, 3, 3))


def test_trains_after_a_first_call_in_inference_mode():
    net = network(theta=0.731)
    with torch.inference_mode():
        net(samples())
    net(samples()).sum().backward()
    assert net.input.weight.grad.any()


def test_runs_after_a_first_call_by_the_exporter():
    net, x = network(theta=0.732), samples()
    exported = torch.export.export(net, (x,)).module()
    torch.testing.assert_close(net(x), exported(x))
