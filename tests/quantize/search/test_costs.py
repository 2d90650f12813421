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
    counts = np.diag([10 * 4 * 6, 6 * 4 * 5, 24 * 3])
    operations = Costs.of(imported(model, samples(8, 2, 12))).operations
    np.testing.assert_allclose(operations, counts / counts.sum())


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
