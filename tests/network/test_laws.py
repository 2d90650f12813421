"""Tests the float reference against the laws' closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spikefold.network.errors import OptionError
from spikefold.network.laws import reference

STEP = 1e-3  # The time that one sample lasts.
RATE = 1 - np.exp(-STEP)
TIMES = np.arange(1, 3001)[:, np.newaxis] * STEP
ONES = np.ones_like(TIMES)


def test_hebbian_learning_is_the_integral_solution():
    # ∫₀ᵗ sin(s)·cos(s)·e^(s−t) ds = (sin 2t − 2·cos 2t + 2·e^(−t)) / 10
    t, middles = TIMES[-1, 0], TIMES - STEP / 2
    expected = 0.7 * np.exp(-t) + (np.sin(2 * t) - 2 * np.cos(2 * t) + 2 * np.exp(-t)) / 10
    learned = reference("hebbian", [[0.7]], np.sin(middles), np.cos(middles), rate=RATE)
    assert_allclose(learned, expected, atol=1e-6)


@pytest.mark.parametrize(("law", "silent"), [("hebbian", 0), ("differential-hebbian", 5)])
def test_forgetting_is_exponential(law, silent):
    updates = len(TIMES) if law == "hebbian" else len(TIMES) - 1
    learned = reference(law, [[2.0]], silent * ONES, ONES, rate=RATE)
    assert_allclose(learned, 2 * np.exp(-updates * STEP))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_constant_product_leads_to_its_limit(sign):
    expected = sign + (0.3 - sign) * np.exp(-3)
    assert_allclose(reference("hebbian", [[0.3]], ONES, sign * ONES, rate=RATE), expected)
    ramp = np.arange(len(TIMES) + 1)[:, np.newaxis]
    learned = reference("differential-hebbian", [[0.3]], ramp, sign * ramp, rate=RATE)
    assert_allclose(learned, expected)


def test_competition_finds_the_centroids():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [10, 0], [0, 10]])
    x = centres[np.arange(900) % 3] + rng.normal(0, 1, (900, 2))
    # The rate 1/k makes a winner the mean of what it has won.
    learned = reference("competitive", centres + 2, x, rate=1 / (np.arange(900) // 3 + 1))
    assert_allclose(learned, [x[n::3].mean(axis=0) for n in range(3)])


def test_differential_competition_follows_the_winners_change():
    def learned(*samples):
        return reference("differential-competitive", [[0], [99]], np.c_[list(samples)], rate=0.5)

    assert_array_equal(learned(8, 4), [[2], [99]])
    assert_array_equal(learned(4, 8), [[-4], [99]])
    assert_array_equal(learned(4, -4), [[0], [99]])


@pytest.mark.parametrize(
    ("sample", "expected"), [(4, [[0], [10]]), (4.5, [[2.25], [12.75]]), (8, [[4], [11]])]
)
def test_lvq_learns_from_mistakes_and_near_ones(sample, expected):
    learned = reference("competitive", [[0], [10]], [[sample]], [[1, 0]], rate=0.5)
    assert_array_equal(learned, expected)


def test_refusals():
    with pytest.raises(OptionError, match="differential-hebbian"):
        reference("oja", [[0]], [[1]], rate=1)
    with pytest.raises(OptionError, match="post"):
        reference("hebbian", [[0]], [[1]], rate=1)
