from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from spikefold.network import INPUT
from spikefold.quantize.graph.float_graph import FloatGraph, FloatLayer
from spikefold.quantize.graph.neurons import Relu
from spikefold.quantize.rounding.ttfs import quantize_ttfs
from spikefold.quantize.widths import Widths
from tests.quantize.models import imported, relative_error, samples


def random_graph(*sizes):
    rng, ops = np.random.default_rng(7), []
    for depth, (fan_in, neurons) in enumerate(pairwise(sizes)):
        weights = rng.normal(size=(neurons, fan_in)) / np.sqrt(fan_in)
        source, biases = ops[-1].name if ops else INPUT, rng.normal(0.2, 0.2, neurons)
        neuron = Relu() if depth < len(sizes) - 2 else None
        ops.append(FloatLayer.of_matrix(f"fc{depth}", source, weights, biases, neuron))
    return FloatGraph(input_shape=sizes[:1], layers=tuple(ops), output_shape=sizes[-1:])


def held_out_error(graph, x, widths):
    network = quantize_ttfs(graph, x[:400], Widths(*widths))
    return relative_error(network.run(x[400:]), graph.run(x[400:]))


@given(
    sizes=st.lists(st.integers(1, 12), min_size=2, max_size=4),
    widths=st.builds(Widths, st.integers(2, 8), st.integers(1, 8)),
    gain=st.sampled_from([0, 1e-9, 1, 1e9]),
    offset=st.sampled_from([0, -1e9, 1e9]),
    count=st.sampled_from([1, 2, 50]),
    data=st.data(),
)
@pytest.mark.filterwarnings("error")
def test_any_model_keeps_within_the_cores_widths(sizes, widths, gain, offset, count, data):
    graph, x = random_graph(*sizes), samples(count, sizes[0])
    layer = data.draw(st.sampled_from(graph.layers))
    layer.matrix[:] *= gain
    layer.biases[0] += offset
    network = quantize_ttfs(graph, x, widths)  # A Network refuses anything out of range.
    assert {node.weight_bits for node in network.nodes} == {widths.weight_bits}
    assert np.isfinite(network.run(x)).all()


@pytest.mark.parametrize(
    "sizes", [(1, 16, 1), (2, 3, 2), (20, 3), (30, 40, 40, 40, 5), (1500, 8, 3)]
)
def test_eight_bits_are_close_to_float(sizes):
    assert held_out_error(random_graph(*sizes), samples(800, sizes[0]), (8, 8)) < 0.04


def test_each_bit_helps():
    graph, x = random_graph(20, 32, 5), samples(800, 20)
    errors = [held_out_error(graph, x, (bits, bits)) for bits in range(2, 9)]
    assert all(wider < 0.8 * narrower for narrower, wider in pairwise(errors))


def test_rounding_beats_taking_the_nearest_weight():
    graph = random_graph(64, 16)
    x = samples(800, 8) @ samples(8, 64, seed=1)  # Correlated inputs, as pixels are.
    (layer,) = graph.layers
    unit = np.abs(layer.matrix).max() / 7
    nearest = x @ (np.rint(layer.matrix / unit) * unit).T + layer.biases.ravel()
    assert held_out_error(graph, x, (4, 8)) < relative_error(nearest, graph.run(x)) / 2


def test_features_in_different_units_get_their_own_steps():
    graph, sizes = random_graph(6, 16, 2), np.float32([1e-3, 1, 1, 50, 1e4, 1])
    graph.layers[0].matrix[:] /= sizes
    x = samples(800, 6) * sizes
    x[:, 5] = 3
    assert quantize_ttfs(graph, x, Widths(4, 4)).encoding.step.size == 6
    assert held_out_error(graph, x, (8, 8)) < 0.02


@pytest.mark.parametrize("time_bits", [1, 4, 8])
def test_an_images_background_stays_silent(time_bits):
    pixels = samples(400, 64).clip(0, 1)
    x = (pixels - 0.13) / np.float32(0.31)
    encoding = quantize_ttfs(random_graph(64, 8, 3), x, Widths(4, time_bits)).encoding
    assert encoding.step.size == 1
    assert not encoding.encode(x)[pixels == 0].any()


def test_bits_get_a_window_of_one_tick():
    x = np.float32(samples(400, 16) > 0)
    network = quantize_ttfs(random_graph(16, 8, 3), x, Widths(4, 4))
    assert (network.encoding.window, network.nodes[0].window) == (1, 15)
    np.testing.assert_array_equal(network.encoding.encode(x), x)


@pytest.mark.parametrize(("spread", "window"), [(3, 63), (30, 255)])
def test_data_on_a_grid_is_coded_exactly_though_some_levels_are_unseen(spread, window):
    whole = np.rint(spread * samples(1000, 32)).clip(-4 * spread, 4 * spread)
    x = np.float32(0.37 * np.where(whole == 2, 3, whole) - 5)
    model = nn.Sequential(nn.Unflatten(1, (1, 32)), nn.Conv1d(1, 2, 3))
    encoding = quantize_ttfs(imported(model, x), x, Widths(4, 8)).encoding
    assert encoding.window <= window
    x = x[np.abs(whole).max(axis=1) < 3 * spread]
    x[0, 0] = 2 * 0.37 - 5
    np.testing.assert_allclose(encoding.encode(x) * encoding.step + encoding.low, x, atol=1e-3)


def test_dead_and_ever_firing_neurons_and_offsets_cost_nothing():
    graph = random_graph(10, 16, 2)
    graph.layers[0].biases[:3, 0, 0] = -1e6, -20, 500
    graph.layers[0].matrix[3] = 0
    graph.layers[1].matrix[:, 4] = 0
    graph.layers[1].biases[:] += 1e4
    assert held_out_error(graph, samples(800, 10), (8, 8)) < 0.03
