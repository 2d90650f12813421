"""The parts of post-training rounding: effects, and the fit of the weights."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from spikefold.quantize.rounding import ttfs, weights
from spikefold.quantize.rounding.effects import Effect, draw_by_effect, measure_effects
from spikefold.quantize.rounding.weights import LayerInputs, round_weights
from spikefold.quantize.widths import Widths
from tests.quantize.models import imported, relative_error, samples


def test_effects_follow_torchs_own_gradients():
    torch.manual_seed(0)
    first = nn.Sequential(nn.Conv2d(1, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    rest = nn.Sequential(nn.Conv2d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1))
    x = samples(20, 1, 6, 6)
    graph = imported(nn.Sequential(first, rest), x)
    hidden = first(torch.tensor(x))
    (gradient,) = torch.autograd.grad(rest(hidden).sum(), hidden)
    sizes = hidden.detach().square().mean(dim=(0, 2, 3))
    expected = (sizes @ gradient.square().flatten(2)).numpy()
    with torch.inference_mode():  # As a caller may well have it.
        got = measure_effects(graph, x, logits=False)[graph.layers[0].name].results
    np.testing.assert_allclose(got, (expected / expected.mean() + 0.1) / 1.1, rtol=1e-4)


def test_a_sample_in_doubt_counts_for_more_than_a_certain_one():
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = torch.eye(2)
    x = np.array([[1, 1], [30, 0]], np.float32)
    graph = imported(model, x)
    (odds,), (values,) = (measure_effects(graph, x, logits=each).values() for each in (True, False))
    assert odds.results[0] > 10 * odds.results[1]
    assert values.results[0] == values.results[1]


@pytest.mark.parametrize("count", [2000, 10**6])
def test_a_draw_stands_for_all_places(count):
    rng = np.random.default_rng(0)
    values = rng.random((50, 400))
    effects = values**6 / np.mean(values**6)
    places, shares = draw_by_effect(effects, count)
    assert len(places) <= count
    assert np.mean(shares * values.flat[places]) == pytest.approx(np.mean(effects * values), 0.01)


def test_large_values_that_the_outputs_ignore_do_not_take_the_window(monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 16, 3))
    x = samples(600, 1, 16)
    x[:, :, 0] *= 8
    model[0].weight.data.abs_()
    model[0].bias.data.zero_()
    model[3].weight.data[:, ::16] = 0
    graph = imported(model, x)
    widths = Widths(8, 8, (), ((graph.layers[0].name, 4),))

    def error():
        network = ttfs.quantize_ttfs(graph, x[:400], widths)
        return relative_error(network.run(x[400:]), graph.run(x[400:]))

    weighed = error()
    even = {op.name: Effect.even(op, 400) for op in graph.layers}
    monkeypatch.setattr(ttfs, "measure_effects", lambda *_, logits: even)
    assert weighed < 0.8 * error()


@pytest.mark.parametrize("seed", range(5))
def test_rounded_weights_come_near_the_best_of_all(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(2000, 4)) @ (rng.normal(size=(4, 4)) + 1)
    real, even = rng.uniform(-3, 2, (30, 4)), np.ones(30)
    inputs, covariance = LayerInputs.fixed(values, np.ones(1)), np.cov(values.T)

    def losses(whole):
        return np.sum((whole - real) @ covariance * (whole - real), axis=-1)

    def fitted():
        fit = round_weights(real, inputs, np.zeros((2000, 30)), even, 3, even)
        assert fit.loss == pytest.approx(losses(fit.weights).sum(), 0.02)
        return losses(fit.weights).sum()

    best = losses(np.array(list(product(range(-4, 4), repeat=4)))[:, None]).min(axis=0).sum()
    swept = fitted()
    monkeypatch.setattr(weights._Block, "sweep", lambda self: None)
    assert best <= swept <= fitted()
    assert swept < (best + losses(np.rint(real)).sum()) / 2
