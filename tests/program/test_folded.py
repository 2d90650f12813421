from dataclasses import replace

import numpy as np
import pytest

from spikefold.boards.catalog import load_board
from spikefold.network import INPUT
from spikefold.network.errors import CapacityError, OptionError
from spikefold.program.capacity import core_for
from spikefold.program.folded import FoldedCapacity, cycles
from spikefold.program.planner import plan
from tests.folded_networks import random_folded

ICEBREAKER, ULX3S = (load_board(name).chip for name in ("icebreaker", "ulx3s-45f"))


def strokes(samples):
    """Inputs that, like digits, are mostly zero and not zero in runs."""
    starts = np.random.default_rng(0).random((samples, 784)) < 0.04
    return sum(np.roll(starts, shift, axis=1) for shift in range(5)).astype(bool).astype(np.uint8)


@pytest.fixture(scope="module")
def network():
    codes = strokes(50)
    shares = np.bincount(codes.ravel(), minlength=256) / codes.size
    return replace(
        random_folded([784, 100, 100, 10], loops=100, weight_bits=6),
        activity={INPUT: tuple(shares)},
        report={cycles.SILENT_GROUPS: cycles.silent_groups(codes)},
    )


def test_the_goals_span_one_multiplier_to_many(network):
    small, fast = plan([network], ICEBREAKER, goal="area"), plan([network], ULX3S, goal="latency")
    assert (small.capacity.lanes, small.capacity.spram) == (1, 1)
    assert fast.capacity.lanes >= 50 and fast.cycles[0] < small.cycles[0] / 25


@pytest.mark.parametrize("lanes", [1, 3, 4, 16, 50])
def test_typical_cycles_follow_from_what_the_network_records(lanes, network):
    capacity = plan([network], ULX3S, lanes=lanes).capacity
    exact = cycles.latency(network, capacity, strokes(50))
    assert core_for(capacity).typical_cycles(network) == pytest.approx(exact.mean(), rel=0.005)
    assert cycles.latency(network, capacity, np.ones((1, 784))) < core_for(capacity).cycle_bound(
        network
    )


def test_depth_costs_time_and_weight_memory_but_no_logic():
    shallow, deep = (random_folded([64, *[30] * depth, 10], loops=20) for depth in (2, 8))
    plans = [plan([network], ICEBREAKER, goal="area") for network in (shallow, deep)]
    assert plans[1].resources.luts == pytest.approx(plans[0].resources.luts, rel=0.02)
    assert plans[1].resources.dsps == plans[0].resources.dsps
    assert plans[1].cycles[0] > plans[0].cycles[0] + 6 * 30 * 20


def test_every_layer_of_a_network_that_fits_can_be_read_back():
    network = random_folded([5, 14, 30, 1], loops=1)
    capacity = FoldedCapacity.holding([network], lanes=16)
    assert all(
        core_for(capacity).shortfalls(network.until(node.name)) == [] for node in network.nodes
    )


@pytest.mark.parametrize(
    ("other", "lack"),
    [
        ({"sizes": [21, 8, 8, 3]}, "24 inputs, and the core has 20"),
        ({"sizes": [20, 9, 8, 3]}, "17 rows of delay line, and the core has 16"),
        ({"sizes": [20, 2, 2, 2, 3]}, "4 layers, and the core has 3"),
        ({"sizes": [20, 8, 8, 3], "loops": 15}, "rows of taps"),
        ({"sizes": [20, 8, 8, 3], "weight_bits": 5}, "5 bits a weight, and the core has 4"),
    ],
)
def test_a_network_beyond_the_capacity_is_refused(other, lack):
    capacity = FoldedCapacity.holding([random_folded([20, 8, 8, 3], weight_bits=4)], lanes=2)
    with pytest.raises(CapacityError, match=lack):
        capacity.compile(random_folded(**{"weight_bits": 4} | other))


def test_layers_must_share_the_neuron():
    network = random_folded([5, 4, 4, 4, 2])
    *hidden, third, output = network.nodes
    for change in ({"decay": 0}, {"table": third.table[::-1]}):
        spoiled = replace(network, nodes=(*hidden, replace(third, **change), output))
        with pytest.raises(CapacityError, match="has one neuron"):
            FoldedCapacity.holding([spoiled], lanes=1)


def test_sums_must_fit_a_result_beat():
    FoldedCapacity.holding([random_folded([32768, 1])], lanes=1)
    with pytest.raises(CapacityError, match="up to 32,768 inputs, and 4,096 nodes"):
        FoldedCapacity.holding([random_folded([33000, 1])], lanes=1)


def test_options_that_mean_nothing_here_are_refused(network):
    with pytest.raises(OptionError, match="no banks"):
        plan([network], ULX3S, banks=1)
    with pytest.raises(OptionError, match="always multiply"):
        plan([network], ULX3S, arithmetic="add")
    with pytest.raises(OptionError, match="from 1 to 256"):
        plan([network], ULX3S, lanes=0)
    with pytest.raises(CapacityError, match="multipliers"):
        plan([network], ICEBREAKER, lanes=8)
