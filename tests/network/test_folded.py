from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikefold.network import load
from spikefold.network.errors import ModelError
from spikefold.network.folded import table_limits
from spikefold.sim.stimulus import random_codes
from tests.folded_networks import random_folded


def step_by_step(network, codes):
    """Follow the neuron slot by slot, in Python's integers. Unlike the golden model, this reads
    the loops from one history of states, with no matrix and no boundary between layers."""
    *hidden, output = network.nodes
    state, history = 0, []
    for layer in hidden:
        for weights, gain, bias in zip(layer.weights, layer.gains, layer.biases, strict=True):
            if layer is hidden[0]:
                values = codes
            else:
                values = [history[-d] if d <= len(history) else 0 for d in layer.delays]
            total = sum(int(w) * int(x) for w, x in zip(weights, values, strict=True))
            row = (total * int(gain) // 2**14 + int(bias)) // 16
            state = state * layer.decay // 2**15 + int(layer.table[min(max(row, 0), 511)])
            history.append(state)
    totals = output.weights.astype(object) @ history[-output.fan_in :]
    return history, (totals * output.gains // 2**14 + output.biases).tolist()


@given(
    sizes=st.lists(st.integers(1, 12), min_size=3, max_size=6),
    loops=st.integers(1, 23),
    weight_bits=st.integers(2, 8),
    time_bits=st.integers(1, 8),
    decay=st.sampled_from([0, 1, 19875, 30000]),
)
def test_the_golden_model_is_one_neuron_on_a_delay_line(sizes, **options):
    network = random_folded(sizes, **options)
    codes = random_codes(network.encoding, 3, seed=1)
    _, *hidden, outputs = network.evaluate(codes).values()
    for sample, states, results in zip(codes, np.hstack(hidden), outputs, strict=True):
        assert step_by_step(network, sample) == (states.tolist(), results.tolist())


@given(st.integers(5, 12), st.integers(0, 2**15 - 1))
def test_table_limits_are_the_widest_that_cannot_overflow(bits, decay):
    low, high = table_limits(bits, decay)
    kept = (np.arange(-(2 ** (bits - 1)), 2 ** (bits - 1)) * decay) >> 15
    assert (kept.min() + low, kept.max() + high) == (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def test_a_file_gives_the_same_network(tmp_path):
    network = random_folded([9, 7, 5, 3])
    network.save(tmp_path / "net.spk")
    x = random_codes(network.encoding, 5).astype(float)
    loaded = load(tmp_path / "net.spk")
    assert loaded.core == "folded" and np.array_equal(loaded.run(x), network.run(x))
    assert loaded.run(x[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delays": np.arange(6)}, "delays outside 1 to 11"),
        ({"delays": np.arange(7, 13)}, "delays outside 1 to 11"),
        ({"delays": np.full(6, 7)}, "a different delay"),
        ({"weights": np.ones((5, 6), int)}, "reaches outside"),
        ({"table": np.full(512, 2047)}, "table outside -805 to 806"),
        ({"table": np.zeros(256, int)}, "512 entries"),
        ({"decay": 2**15}, "decay of 0 to 32767"),
        ({"gains": np.full(5, 2**14 + 1)}, "gains outside 0 to 16384"),
        ({"biases": np.zeros(4, int)}, "one bias for each node"),
        ({"state_bits": 11, "table": np.zeros(512, int)}, "needs 11-bit states"),
    ],
)
def test_a_layer_that_no_core_could_run_is_refused(change, message):
    network = random_folded([9, 7, 5, 3])
    first, loops, output = network.nodes
    with pytest.raises(ModelError, match=message):
        replace(network, nodes=(first, replace(loops, **change), output))
