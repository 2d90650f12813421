import numpy as np
import pytest
import torch

from spikefold.network.errors import OptionError
from spikefold.nn import FoldedNet


@pytest.mark.parametrize(
    ("hidden", "loops"), [([50, 50], 99), ([80, 50, 80], 129), ([50, 30, 50], 79)]
)
def test_all_loops_connect_fully_and_one_more_is_refused(hidden, loops):
    net = FoldedNet(3, hidden, loops=loops)
    assert all(layer.mask.all() for layer in net.layers)
    assert net.delays == tuple(range(1, loops + 1))
    with pytest.raises(OptionError, match=f"loops is {loops + 1}.* from 1 to {loops} "):
        FoldedNet(3, hidden, loops=loops + 1)


@pytest.mark.parametrize(("hidden", "loops"), [([100, 100], 100), ([8, 8], 15), ([8], 0)])
def test_default_is_100_loops_or_all_that_fit(hidden, loops):
    assert FoldedNet(3, hidden).loops == loops


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, torch.tensor])
def test_a_delay_is_a_diagonal(form):
    (layer,) = FoldedNet(1, [3, 2], delays=form([4, 2])).layers
    assert layer.mask.int().tolist() == [[0, 1, 0], [1, 0, 1]]
    assert layer.delays == (2, 4)


def test_fixed_diagonals_are_shared_so_depth_adds_no_loops():
    net = FoldedNet(3, [20] * 5, loops=7)
    assert net.loops == 7
    assert all(torch.equal(layer.mask, net.layers[0].mask) for layer in net.layers)


def test_dynamic_connections_differ_by_layer_and_keep_within_the_budget():
    budget = FoldedNet(3, [50] * 3, loops=40).layers[0].mask
    first, second = (layer.mask for layer in FoldedNet(3, [50] * 3, loops=40, density=0.5).layers)
    assert not torch.equal(first, second)
    assert not ((first | second) & ~budget).any()
    assert (first.sum(1) - budget.sum(1) / 2).abs().max() <= 0.5


@pytest.mark.parametrize(("density", "sources"), [(0.1, 5), (0.001, 1)])
def test_density_sets_every_nodes_sources(density, sources):
    (layer,) = FoldedNet(3, [50, 30], loops=79, density=density).layers
    assert layer.mask.sum(1).tolist() == [sources] * 30


def test_pattern_depends_on_the_seed_alone():
    def pattern(seed, global_seed):
        torch.manual_seed(global_seed)
        return FoldedNet(3, density=0.5, seed=seed).layers[0].mask

    assert torch.equal(pattern(0, 1), pattern(0, 2))
    assert not torch.equal(pattern(0, 1), pattern(1, 1))


@pytest.mark.parametrize("seed", range(5))
def test_drawn_loops_reach_a_narrow_layer(seed):
    net = FoldedNet(3, [2, 2, 200], loops=1, seed=seed)
    assert net.loops == 1
    assert all(layer.mask.any() for layer in net.layers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delays": [0]}, "a delay is 0.* from 1 to 15 "),
        ({"delays": [3, 16]}, "a delay is 16.* from 1 to 15 "),
        ({"delays": [2.5]}, "a delay is 2.5.* whole number from 1 to 15 "),
        ({"delays": [3, 5, 3]}, "delay 3 is given 2 times.* from 1 to 15 "),
        ({"delays": []}, "number of delays is 0.* from 1 to 15 "),
        ({"delays": 4}, r"such as \[4\]"),
        ({"delays": [1, 2], "loops": 3}, "loops is 3, but there are 2 delays"),
        ({"delays": [9], "hidden": [2, 2, 8]}, "unconnected.* from 1 to 3"),
        ({"loops": 0}, "loops is 0.* from 1 to 15 "),
        ({"loops": 1, "hidden": [8]}, "allows 0 loops"),
        ({"density": 0}, "above 0 and at most 1"),
        ({"density": 10}, "above 0 and at most 1"),
    ],
)
def test_errors_state_the_legal_range(options, message):
    with pytest.raises(OptionError, match=message):
        FoldedNet(3, **{"hidden": [8, 8], **options})
