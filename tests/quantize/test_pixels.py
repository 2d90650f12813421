"""What a value means is settled at conversion, whatever type later holds it."""

import numpy as np
import pytest

import spikefold as sf
from tests.quantize.models import mlp, outputs, relative_error, trained

BITS = {"weight_bits": 8, "time_bits": 8}
TYPES = (np.uint8, np.int64, np.float32)


def values(levels, count=200):
    return np.random.default_rng(0).integers(0, levels, (count, 16))


@pytest.mark.parametrize("levels", [2, 5, 17])
@pytest.mark.parametrize("calibrated_as", TYPES)
def test_flags_and_counts_mean_the_same_in_every_type(levels, calibrated_as, tmp_path):
    model, x = mlp(16, 12, 3), values(levels)
    sf.convert(model, x.astype(calibrated_as), **BITS).save(tmp_path / "net.spk")
    first, *others = (sf.load(tmp_path / "net.spk").run(x.astype(each)) for each in TYPES)
    assert all(np.array_equal(first, other) for other in others)
    assert relative_error(first, outputs(model, x)) < 0.03


@pytest.mark.parametrize(
    "calibration", [values(256).astype(np.uint8), values(256) / 255, values(2)]
)
def test_pixels_suit_any_network_of_values_from_0_to_1(calibration):
    network, pixels = sf.convert(mlp(16, 12, 3), calibration, **BITS), values(256).astype(np.uint8)
    assert np.array_equal(network.run(pixels), network.run(pixels / np.float32(255)))


def test_a_dark_image_is_still_pixels():
    network, dark = sf.convert(mlp(16, 12, 3), values(256) / 255, **BITS), values(2, 1)
    assert np.array_equal(network.run(dark.astype(np.uint8)), network.run(dark / np.float32(255)))


def test_bytes_suit_a_network_of_values_up_to_255():
    network = sf.convert(mlp(16, 12, 3), values(256).astype(np.float32), **BITS)
    assert np.array_equal(network.run(values(256).astype(np.uint8)), network.run(values(256)))


def test_bytes_that_may_be_pixels_or_counts_are_refused():
    with pytest.raises(sf.DataError, match=r"--scale 1/255.*--scale 1 "):
        sf.convert(mlp(16, 12, 3), values(101).astype(np.uint8))


@pytest.mark.parametrize(("levels", "divisor"), [(256, 1), (101, 1), (101, 255), (40, 255)])
def test_labels_tell_which_scale_the_model_takes(levels, divisor):
    x = values(levels, 2000)
    targets = x.mean(axis=1, keepdims=True).astype(np.float32) / divisor
    model = mlp(16, 1)
    model[0].weight.data[:], model[0].bias.data[:] = 1 / 16, 0
    network = sf.convert(model, x.astype(np.uint8), labels=targets, **BITS)
    assert relative_error(network.run(x.astype(np.uint8)), targets) < 0.03


def test_class_labels_tell_it_too():
    x = values(256, 2000)
    y = (x.mean(axis=1) > 127).astype(int)
    model = trained(mlp(16, 8, 2), x / 64 - 2, y)
    model[0].bias.data -= 2 * model[0].weight.data.sum(1)
    model[0].weight.data /= 64
    network = sf.convert(model, x.astype(np.uint8), labels=y)
    assert np.mean(network.run(x.astype(np.uint8)).argmax(1) == y) > 0.9
