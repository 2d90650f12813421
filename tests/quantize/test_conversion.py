import re
from functools import partial
from importlib.resources import files

import numpy as np
import pytest
import torch
from torch import nn

from spikefold.data import accuracy, load_data
from spikefold.models import load_model
from spikefold.network import load
from spikefold.network.errors import DataError, PoorResultError
from spikefold.network.spk import serialize
from spikefold.quantize import convert
from spikefold.quantize.judging.kinds import choose_standard
from spikefold.quantize.judging.trials import Trials
from spikefold.quantize.rounding.ttfs import quantize_ttfs
from spikefold.quantize.widths import Widths
from tests.quantize.models import imported, mlp, outputs, relative_error, samples

BUNDLED = files("spikefold.bundled")
MODEL = f"{BUNDLED / 'model.py'}:Model"


def widths(network):
    return network.report["weight_bits"], network.report["time_bits"]


def test_the_bundled_model(capsys, caplog, tmp_path):
    model = load_model(MODEL, BUNDLED / "weights.safetensors")
    x, y = load_data(BUNDLED / "calibration.npz")
    test = load_data(BUNDLED / "test.npz")
    network = convert(model, x, labels=y, test=test)
    assert widths(network) == (4, 4)
    assert [node.name for node in network.nodes] == ["fc1", "fc2"]

    measured = network.report["test"]
    assert measured["float_accuracy"] == accuracy(outputs(model, test.x / 255), test.y)
    assert measured["fixed_accuracy"] == accuracy(network.run(test.x), test.y) > 0.85
    out, err = capsys.readouterr()
    assert not out
    assert re.search(f"{measured['float_accuracy']:.2%} +{measured['fixed_accuracy']:.2%}", err)
    assert "1/255" in caplog.text

    for name, share in network.spikes_per_neuron(x).items():
        assert network.activity[name][0] == pytest.approx(1 - share)
    network.save(tmp_path / "net.spk")
    assert load(tmp_path / "net.spk").report == network.report
    np.testing.assert_array_equal(network.run(test.x / np.float32(255)), network.run(test.x))
    with pytest.raises(DataError, match="calibrated on 0 to 1"):
        network.run(test.x.astype(np.float32))


def test_unset_widths_are_raised_until_a_regression_is_close():
    model, x = mlp(6, 32, 1), samples(1500, 6)
    network = convert(model, x[:500])
    assert network.report["task"] == "regression"
    assert widths(network) > (4, 4)
    assert relative_error(network.run(x[500:]), outputs(model, x[500:])) < 0.06


def test_set_widths_are_kept_and_the_advice_works(caplog):
    model, x = mlp(10, 32, 4, last=[nn.Softmax(1)]), 3 * samples(400, 10)
    network = convert(model, x, weight_bits=2, time_bits=2)
    assert widths(network) == (2, 2) and network.nodes[0].window == 3
    assert network.report["warning"] in caplog.text
    advised = re.search(r"left unset it gets .* agrees with the float model on (\S+)", caplog.text)
    mended = convert(model, x)
    assert f"{mended.report['calibration']['agreement']:.1%}" == advised[1]
    assert mended.report["warning"] is None
    assert mended.report["calibration"]["agreement"] >= 0.97


def test_narrow_layers_are_blamed_when_no_widths_can_help():
    warning = convert(mlp(6, 16, 1), samples(200, 6), layer_bits=2).report["warning"]
    assert "POOR RESULT" in warning and "--layer-bits" in warning and "outliers" not in warning


def test_too_few_samples_are_blamed(caplog):
    with pytest.raises(PoorResultError, match="calibrate on more"):
        convert(mlp(6, 16, 1), samples(4, 6))
    assert "too few" in caplog.text


def test_it_is_deterministic_and_test_data_decides_nothing():
    model, x = mlp(6, 16, 3), samples(200, 6)
    first, again = convert(model, x), convert(model, torch.tensor(x, requires_grad=True))
    assert serialize(first) == serialize(again)
    tested = convert(model, x, test=(3 * samples(50, 6, seed=1), None), accept_poor=True)
    assert tested.report["test"]["error"] > 0.05
    np.testing.assert_array_equal(tested.run(x), first.run(x))


@pytest.mark.parametrize(
    ("model", "shape", "fits", "held_out"),
    [
        (mlp(3, 2), (50, 3), [37, 37, 38, 38, 50], 50),
        (mlp(3, 2), (3100, 3), [2048], 3100 - 2048),
        (
            nn.Sequential(nn.Conv1d(1, 8, 1), nn.ReLU(), nn.Conv1d(8, 1, 1)),
            (300, 1, 1024),
            [128, 300],
            300 - 128,
        ),
    ],
)
def test_no_sample_judges_a_network_that_was_fitted_to_it(model, shape, fits, held_out):
    x = samples(*shape)
    graph = imported(model, x)
    judged, fitted_counts = [], []

    class Spy:
        def __init__(self, fitted, widths):
            self.fitted, self.network = fitted, quantize_ttfs(graph, fitted, widths)
            fitted_counts.append(len(fitted))

        def run(self, others):
            assert not {row.tobytes() for row in others} & {row.tobytes() for row in self.fitted}
            judged.extend(others)
            return self.network.run(others)

    standard = choose_standard(x, graph.run(x), "identity", graph.run(x), 2)
    trials = Trials(lambda fitted: partial(Spy, fitted), standard, x, graph.run(x), None, graph)
    assert standard.figures(trials.results(Widths(8, 8)))["error"] < 0.03
    trials.network(Widths(8, 8))
    assert (fitted_counts, len(judged)) == (fits, held_out)


def test_calibration_is_drawn_from_all_of_a_large_sorted_set():
    model, x = mlp(1, 8, 1), np.linspace(0, 100, 50_000)
    network = convert(model, x, weight_bits=8, time_bits=8)
    assert network.report["calibration"]["samples"] == 2048
    assert relative_error(network.run(x), outputs(model, x[:, None])) < 0.02


def test_preprocessing_is_stored_and_applied():
    model = nn.Sequential(nn.Flatten(), mlp(12, 16, 3))
    raw = np.random.default_rng(0).integers(0, 256, (300, 3, 4), np.uint8)
    mean, std = np.array([[1.0], [2], [3]]), 0.5
    network = convert(model, raw, weight_bits=8, time_bits=8, scale=0.01, mean=[1, 2, 3], std=std)
    assert relative_error(network.run(raw), outputs(model, (raw * 0.01 - mean) / std)) < 0.03


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (samples(1, 6), {}, "a few hundred"),
        (np.zeros((50, 6)), {}, "all the same"),
        (np.full((50, 6), np.nan), {}, "NaN"),
        (samples(50, 6), {"labels": np.zeros(49)}, "calibration data has 50 samples and 49 labels"),
        (samples(50, 6), {"test": (samples(9, 6), [1])}, "test data has 9 samples and 1 labels"),
        (samples(50, 6), {"test": (samples(9, 7), None)}, r"shaped \(9, 7\)"),
        (samples(50, 6), {"test": samples(0, 6)}, "holds no samples"),
        (samples(50, 6), {"labels": ["cat"] * 50}, "calibration labels hold <U3"),
        ((samples(50, 6), np.zeros(50)), {"labels": np.zeros(50)}, "samples alone"),
    ],
)
def test_bad_data(x, options, message):
    with pytest.raises(DataError, match=message):
        convert(mlp(6, 3), x, **options)


@pytest.mark.parametrize("core", ["ttfs", "folded"])
def test_a_lone_output_with_no_axis_of_its_own(core, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))
    x = np.random.default_rng(0).random((200, 6), np.float32)
    convert(model, x, core=core).save(tmp_path / "net.spk")
    got, expected = load(tmp_path / "net.spk").run(x), model(torch.tensor(x)).detach().numpy()
    assert got.shape == expected.shape == (200,)
    assert np.std(got - expected) < 0.06 * expected.std()
