"""The ``.spk`` files of release 0.1.0, which between them hold every kind of layer that it had."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spikefold as sf
from tests.release.stored import RESULTS, STORED


@pytest.mark.parametrize("path", sorted(STORED.glob("networks/*.spk")), ids=lambda path: path.stem)
def test_a_network_gives_the_same_values_in_every_layer_and_again_once_saved(path, tmp_path):
    x, prefix = RESULTS[f"{path.stem}/x"], f"{path.stem}/trace/"
    layers = {key.removeprefix(prefix): RESULTS[key] for key in RESULTS if key.startswith(prefix)}
    sf.load(path).save(tmp_path / "again.spk")
    for network in (sf.load(path), sf.load(tmp_path / "again.spk")):
        trace = network.trace(x)
        assert list(trace) == list(layers)
        for name, values in layers.items():
            assert_array_equal(trace[name], values, name, strict=True)
        # A softmax may differ in its last bit from one processor to another.
        assert_allclose(network.run(x), RESULTS[f"{path.stem}/outputs"], rtol=1e-6, strict=True)
