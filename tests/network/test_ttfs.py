"""Tests the golden model against the neuron that it stands for, run one tick at a time."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.errors import ModelError
from spikefold.network.ttfs import Dense, Readout
from spikefold.network.widths import bias_bits, slope_bits
from tests.networks import random_network


def first_phase(weights, spike_times, start, end):
    """The potential at `end`: on each tick it climbs by the weights of the spikes so far."""
    potential = 0
    for tick in range(start, end):
        potential += sum(w for w, t in zip(weights, spike_times, strict=True) if t <= tick)
    return potential


def second_phase(potential, slope, threshold, start, end):
    """The first time in the window at which the threshold is reached. `end` is silence."""
    for tick in range(start, end):
        if potential >= threshold:
            return tick
        potential += slope
    return end


def thresholds(node):
    """ϑ = B·T − D"""
    return (node.neuron.slopes.astype(int) * node.window - node.biases).tolist()


def simulate(network, codes):
    """Run one sample on one time axis, in Python's integers. Each layer's window opens when the
    previous window closes, and a neuron may fire only in its own layer's window."""
    start, end = 0, network.encoding.window
    times = [end - int(code) for code in codes]
    layers = {}
    for node in network.nodes:
        potentials = [first_phase(row, times, start, end) for row in node.weights.tolist()]
        if not node.spiking:
            layers[node.name] = [
                v + d for v, d in zip(potentials, node.biases.tolist(), strict=True)
            ]
        else:
            start, end = end, end + node.window
            neurons = zip(potentials, node.neuron.slopes.tolist(), thresholds(node), strict=True)
            times = [second_phase(*neuron, start, end) for neuron in neurons]
            layers[node.name] = [end - time for time in times]
    return layers


def assert_agrees(network, codes):
    golden = network.evaluate(codes)
    for sample, row in enumerate(codes):
        for name, values in simulate(network, row).items():
            assert golden[name][sample].tolist() == values, name


def network_of(window, *nodes):
    encoding = Encoding(shape=(nodes[0].reach,), window=window, low=0.0, step=1.0)
    return Network(encoding=encoding, nodes=nodes)


def dense(**changes):
    fields = {"weights": [[7, -8]], "biases": [0], "slopes": [1], "window": 15, "weight_bits": 4}
    return Dense(name="fc", inputs=(INPUT,), **fields | changes)


@st.composite
def cases(draw):
    """Any legal network, with a window for each layer, and codes for it."""
    windows = st.integers(1, 20) | st.sampled_from([127, 255])
    size, window = draw(st.integers(1, 5)), draw(windows)
    codes = draw(arrays(np.uint8, (2, size), elements=st.integers(0, window)))
    first_window, nodes = window, []
    depth = draw(st.integers(1, 4))
    for layer in range(depth):
        bits, neurons = draw(st.integers(2, 8)), draw(st.integers(1, 4))
        top, reach = 2 ** (bits - 1), 2 ** (bias_bits(bits, window.bit_length()) - 1)
        biases = st.integers(-top * window, 2 * top * window) | st.integers(-reach, reach - 1)
        fields = {
            "name": f"fc{layer}",
            "inputs": (nodes[-1].name if nodes else INPUT,),
            "weight_bits": bits,
            "weights": draw(arrays(int, (neurons, size), elements=st.integers(-top, top - 1))),
            "biases": draw(arrays(int, neurons, elements=biases)),
        }
        if layer == depth - 1:
            nodes.append(Readout(**fields))
        else:
            size, window = neurons, draw(windows)
            slopes = st.integers(1, 2 * top) | st.integers(1, 2 ** slope_bits(bits) - 1)
            slopes = draw(arrays(int, neurons, elements=slopes))
            nodes.append(Dense(**fields, slopes=slopes, window=window))
    return network_of(first_window, *nodes), codes


@settings(max_examples=200)
@given(cases())
def test_any_legal_network_equals_its_neurons_tick_by_tick(case):
    assert_agrees(*case)


@pytest.mark.parametrize("time_bits", range(1, 9))
def test_lively_networks_equal_their_neurons_tick_by_tick(time_bits):
    network = random_network([12, 10, 8, 3], weight_bits=2 + time_bits % 7, time_bits=time_bits)
    window = network.encoding.window
    codes = np.random.default_rng(0).integers(-window, window + 1, (10, 12)).clip(0)
    assert_agrees(network, codes.astype(np.uint8))
    hidden = network.evaluate(codes)["fc1"]
    assert {0, window} <= set(hidden.flat) and len(set(hidden.flat)) > min(window, 10)


def test_a_potential_that_passes_the_threshold_in_the_first_phase_does_not_fire():
    # The potential climbs to 7·7 = 49, far past the threshold of 15, and falls to
    # 7·15 − 12·8 = 9 by the end of the input's window.
    network = network_of(15, dense(weights=[[7, -8, -4]]))
    codes = np.array([[15, 8, 8]], np.uint8)
    assert first_phase([7, -8, -4], [0, 7, 7], 0, 7) > thresholds(network.nodes[0])[0]
    assert network.evaluate(codes)["fc"].tolist() == [[9]]
    assert_agrees(network, codes)


def test_a_spike_time_rounds_down_and_saturates():
    charges = [-1, 0, 2, 3, 5, 6, 44, 45, 46, 10_000]
    node = dense(weights=np.zeros((10, 2), int), biases=charges, slopes=[3] * 10)
    times = node.evaluate(np.zeros((1, 2), np.uint8))
    assert times.tolist() == [[0, 0, 0, 1, 1, 2, 14, 15, 15, 15]]


def test_the_steepest_slopes_round_down_on_both_sides_of_every_tick():
    slopes, times = (grid.ravel() for grid in np.mgrid[2**14 - 200 : 2**14, 1:256])
    fields = {"weights": np.ones((len(slopes), 1), int), "weight_bits": 8, "window": 255}
    node = dense(**fields, biases=slopes * times - 1, slopes=slopes)
    assert np.array_equal(node.evaluate(np.array([[0], [1]], np.uint8)), [times - 1, times])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"weights": [[8, 0]]}, "weights outside -8 to 7"),
        ({"weights": [[0.5, 0]]}, "array of integers"),
        ({"weights": [1, 2]}, "2-dimensional"),
        ({"weight_bits": 9}, "2 to 8 bits"),
        ({"biases": [0, 0]}, "one bias for each"),
        ({"biases": [2**21]}, "biases outside -2097152 to 2097151"),
        ({"slopes": [0]}, "slopes outside 1 to 1023"),
        ({"slopes": [1024]}, "slopes outside 1 to 1023"),
        ({"slopes": [1, 1]}, "one slope for each"),
        ({"window": 256}, "1 to 255 ticks"),
    ],
)
def test_a_layer_outside_the_number_formats_is_refused_by_name(changes, problem):
    with pytest.raises(ModelError, match=f"layer 'fc' .*{problem}"):
        network_of(15, dense(**changes))


def test_only_spike_times_can_feed_a_layer():
    network = random_network([3, 3])
    (readout,) = network.nodes
    with pytest.raises(ModelError, match="needs spike times"):
        replace(network, nodes=(readout, replace(readout, name="next", inputs=(readout.name,))))


def test_a_layer_cannot_be_changed_after_it_is_made():
    weights = np.array([[1, 2]], np.int8)
    node = dense(weights=weights)
    weights[0, 0] = 5
    assert node.weights.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="read-only"):
        node.weights[0, 0] = 5
