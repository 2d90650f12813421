import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spikefold as sf
from spikefold.network.associative import correlation_matrix, fading_weights, recall
from spikefold.network.errors import DataError, OptionError
from spikefold.network.laws import reference
from tests.plastic_networks import blank_network

RNG = np.random.default_rng(0)
X, Y = RNG.choice([-1, 1], (4, 64)), RNG.choice([-1, 1], (4, 48))
NOISY = X * np.where(RNG.random(X.shape) < 0.15, -1, 1)


def test_the_hebbian_law_leaves_the_faded_correlations():
    shown = np.repeat(range(4), 8)
    learned = reference("hebbian", np.zeros((48, 64)), X[shown], Y[shown], rate=1 / 32)
    duration = -8 * np.log(1 - 1 / 32)
    w = [(1 - np.exp(-duration)) * np.exp(-(4 - k) * duration) for k in (1, 2, 3, 4)]
    assert_allclose(fading_weights(4, duration), w)
    assert_allclose(learned.T, X.T @ np.diag(w) @ Y, atol=1e-12)
    assert_allclose(learned.T, correlation_matrix(X, Y, duration), atol=1e-12)


def test_a_falling_rate_weighs_the_pairs_equally():
    learned = reference("hebbian", np.ones((48, 64)), X, Y, rate=1 / np.arange(1, 5))
    assert_allclose(learned.T, correlation_matrix(X, Y), atol=1e-12)


def test_the_integer_layer_encodes_and_recalls():
    shown = np.repeat(range(4), 8)
    network = sf.learn(
        blank_network(64, 48, bipolar=True),
        7.5 + 7.5 * X[shown],
        signals=Y[shown],
        law="hebbian",
        rate=1 / 64,
    )
    memory = network.nodes[-1].synapses.T
    assert_allclose(memory, 15 * correlation_matrix(X, Y, -8 * np.log(1 - 1 / 64)), atol=0.08)
    assert (NOISY != X).any(axis=1).all()
    for recalled, stored in zip(recall(memory, NOISY), (X, Y), strict=True):
        assert_array_equal(recalled, stored)
    # For ±1 keys, distance is correlation, so inference equals the first half step of recall.
    assert_array_equal(np.sign(network.run(7.5 + 7.5 * NOISY) + 64 * 14.5), Y)


def test_old_pairs_fade_beyond_recall():
    _, recalled = recall(correlation_matrix(X, Y, duration=3), X)
    assert (recalled == Y).all(axis=1)[[0, -1]].tolist() == [False, True]


def test_ties_hold_the_state():
    x, y = recall([[0.1, 0], [0.2, 0], [0.3, 0], [0, 1], [0, 0]], [1, 1, -1, -1, 1])
    assert (x.tolist(), y.tolist()) == ([1, 1, -1, -1, 1], [0, -1])


def test_refusals():
    with pytest.raises(DataError, match="every pair"):
        correlation_matrix(X, Y[:3])
    with pytest.raises(DataError, match="every row"):
        recall(correlation_matrix(X, Y), Y)
    with pytest.raises(DataError, match="finite"):
        recall(correlation_matrix(X, Y), X * np.nan)
    with pytest.raises(OptionError, match="above 0"):
        fading_weights(3, 0)
