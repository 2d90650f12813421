import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from spikefold.network import INPUT, Output
from spikefold.network.errors import ModelError, OptionError
from tests.networks import random_network

NETWORK = random_network([300, 20, 12, 6])
X = np.random.default_rng(0).integers(-15, 16, (2000, 300)).clip(0).astype(np.float32)


def test_chunks_change_nothing():
    assert len(list(NETWORK.chunks(X))) > 2
    whole = NETWORK.evaluate(X.astype(np.uint8))
    trace = NETWORK.trace(X)
    assert list(trace) == [INPUT, "fc1", "fc2", "fc3"]
    assert all(np.array_equal(trace[name], whole[name]) for name in whole)
    assert np.array_equal(NETWORK.run(X), whole["fc3"])
    assert np.array_equal(NETWORK.run(X[777]), whole["fc3"][777:778])


def test_no_samples_give_no_results():
    assert NETWORK.run(X[:0]).shape == (0, 6)
    assert NETWORK.trace(X[:0])["fc1"].shape == (0, 20)


def test_the_batch_is_never_copied_whole():
    batch = np.broadcast_to(X[0], (50_000, 300))
    tracemalloc.start()
    results = NETWORK.run(batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - results.nbytes < batch.size / 4


def test_spikes_per_neuron_counts_the_layers_that_spike():
    trace = NETWORK.trace(X)
    expected = {name: np.mean(trace[name] > 0) for name in (INPUT, "fc1", "fc2")}
    assert NETWORK.spikes_per_neuron(X) == pytest.approx(expected)


def test_a_cut_network_gives_that_layer_s_integers():
    scaled = replace(NETWORK, output=Output(scale=0.1, function="softmax", shape=(2, 3)))
    for name in ("fc1", "fc2", "fc3"):
        assert np.array_equal(scaled.until(name).run(X[:9]), NETWORK.trace(X[:9])[name])
    with pytest.raises(OptionError, match="The layers are fc1, fc2, fc3"):
        NETWORK.until("fc9")


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        ("identity", lambda values: values),
        ("relu", torch.relu),
        ("unit_clip", lambda values: values.clamp(0, 1)),
        ("tanh", torch.tanh),
        ("sigmoid", torch.sigmoid),
        ("softmax", lambda values: values.softmax(1)),
        ("log_softmax", lambda values: values.log_softmax(1)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_final_functions_match_torch(function, oracle):
    integers = np.array([[-3, 0, 2, 7], [-(2**30), 5, 2**30, 1]])
    decoded = Output(scale=0.25, function=function, shape=(2, 2)).decode(integers)
    assert decoded.dtype == np.float32
    expected = oracle(torch.tensor(integers * 0.25)).reshape(2, 2, 2)
    np.testing.assert_allclose(decoded, expected, rtol=1e-6)


FC1, FC2, FC3 = NETWORK.nodes


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"nodes": ()}, "at least one layer"),
        ({"nodes": (FC2, FC1)}, "'fc2' reads a layer that is not before it"),
        ({"nodes": (FC1, FC1)}, "shares its name"),
        ({"nodes": (FC1, replace(FC3, inputs=("fc1",)))}, "takes 12 inputs, not 20"),
        ({"output": Output(shape=(4,))}, "6 outputs cannot be shaped"),
        ({"activity": {"fc1": (0.5, 0.5)}}, "one share for each"),
    ],
)
def test_a_malformed_graph_is_refused(changes, problem):
    with pytest.raises(ModelError, match=problem):
        replace(NETWORK, **changes)
