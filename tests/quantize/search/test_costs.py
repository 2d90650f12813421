from itertools import product

import numpy as np
import pytest
from torch import nn

from spikefold.quantize.search.costs import Costs, frontier, good_choices, scaled_errors
from tests.quantize.models import imported, mlp, samples


def test_operations_are_counted_for_each_position_and_group():
    model = nn.Sequential(
        *(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Conv1d(4, 4, 5, groups=4), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(24, 3)),
    )
    operations, neurons = np.array([[10 * 4 * 6, 6 * 4 * 5, 24 * 3], [24, 40, 24]])
    work = Costs.of(imported(model, samples(8, 2, 12))).work
    np.testing.assert_allclose(2 * work, operations / operations.sum() + neurons / neurons.sum())


def test_spike_memory_follows_the_fullest_moment():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Conv1d(n, 4, 3, padding=1) for n in (1, 4, 4))
            self.last = nn.Conv1d(4, 1, 3, stride=5)

        def forward(self, x):
            kept = self.a(x).relu()
            return self.last((self.c(self.b(kept).relu()) + kept).relu())

    costs = Costs.of(imported(Residual(), samples(8, 1, 10)))
    weights = 12 + 48 + 48 + 4 + 12
    # The three hidden maps are all held while the sum is made, and by then the input is not.
    for times, held in (([8, 4, 4, 4], 12), ([4, 6, 4, 5], 15)):
        memory = costs.memory(np.array([4, 4, 4, 4, *times]))
        assert memory == pytest.approx((4 * weights + 40 * held) / (4 * (weights + 120)))


@pytest.mark.parametrize("seed", range(4))
def test_the_frontier_is_nearly_as_cheap_as_the_best_of_all_choices(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 200, 3).tolist()
    costs, errors = Costs.of(imported(mlp(*sizes), samples(8, sizes[0]))), rng.lognormal(0, 2, 4)
    least, most = np.full(4, 4), np.full(4, 8)
    found = good_choices(costs, errors, least, most, costs.core_per_bit)
    choices = frontier(list(found), errors, costs.core)
    assert (choices[0].bits == least).all() and (choices[-1].bits == most).all()
    every = np.array(list(product(range(4, 9), repeat=4)))
    prices = np.array([costs.core(bits) for bits in every])
    for choice in choices:
        as_exact = scaled_errors(errors, every).sum(axis=1) <= choice.error * (1 + 1e-9)
        assert choice.cost <= 1.1 * prices[as_exact].min()
