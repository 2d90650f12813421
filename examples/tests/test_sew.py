import pytest

from examples.sew import depth


@pytest.mark.reference
def test_a_deeper_sew_network_trains_no_worse(run_quickly):
    shallow, deep = run_quickly(depth)["add"].values()
    assert deep >= shallow > 40


@pytest.mark.parametrize("function", ["add", "and", "iand"])
def test_the_gradient_passes_through_50_blocks_whole(function):
    for threshold in depth.THRESHOLDS:
        assert (depth.gradients(function, threshold) == 1).all()


def test_plain_blocks_lose_it():
    assert (depth.gradients("plain", 1.0)[0] < 0.01).double().mean() > 0.3
    assert depth.gradients("plain", 0.5)[0].max() < 1e-12
