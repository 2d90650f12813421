import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikefold.network.folded import UNIT_GAIN, OutputLayer


def multiply(weights, values):
    """Multiply in a folded output layer, whose gains of 1 and biases of 0 change nothing."""
    zeros = np.zeros(len(weights), int)
    layer = OutputLayer(
        name="out",
        inputs=("input",),
        weight_bits=8,
        weights=weights,
        gains=zeros + UNIT_GAIN,
        biases=zeros,
    )
    return layer.evaluate(values)


@pytest.mark.parametrize("fan_in", [517, 519, 521, 4097, 32767])
def test_sums_past_the_range_of_float32_stay_exact(fan_in):
    # 127·255·fan_in passes 2²⁴ at a fan-in of 519. It is odd, and no float32 above 2²⁴ is odd.
    weights = np.repeat(np.array([[127], [-127], [-128]], np.int8), fan_in, axis=1)
    product = multiply(weights, np.full((1, fan_in), 255, np.uint8))
    assert product.tolist() == [[weight * 255 * fan_in for weight in (127, -127, -128)]]


@given(fan_in=st.integers(1, 3000), low=st.integers(-(2**15), 0), high=st.integers(1, 2**15))
def test_the_product_equals_numpys_integer_product(fan_in, low, high):
    rng = np.random.default_rng(fan_in)
    weights = rng.integers(-20, 128, (5, fan_in)).astype(np.int8)
    values = rng.integers(low, high, (3, fan_in)).astype(np.int16)
    assert np.array_equal(multiply(weights, values), values.astype(np.int64) @ weights.T)


def test_no_samples():
    assert multiply(np.ones((2, 3), np.int8), np.empty((0, 3), np.uint8)).shape == (0, 2)
