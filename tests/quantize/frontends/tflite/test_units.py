"""Data for a quantized model is in real units or its own integers, and is never misread."""

import json
import re

import numpy as np
import pytest

import spikefold as sf
from spikefold.cli import run
from spikefold.network.errors import DataError, PoorResultError
from tests.quantize.frontends.tflite.models import (
    EXPORTS,
    error,
    litert,
    own_integers,
    packed,
    samples,
    saved,
    unpacked,
)

WIDE = {"weight_bits": 8, "time_bits": 8}
INT8 = EXPORTS["mlp-int8"]
X = samples(INT8, 64)
PIXELS = np.rint((X + 1) * 85).astype(np.uint8)


def with_input_range(low, high):
    """The int8 model, for inputs that fill this range where its own filled −1 to 2."""
    model = unpacked("mlp-int8")
    graph, scale = model.subgraphs[0], (high - low) / 255
    first = graph.operators[4]
    for index in (graph.inputs[0], first.inputs[0]):
        grid = graph.tensors[index].quantization
        factor, grid.scale, grid.zeroPoint = grid.scale[0] / scale, [scale], [-128 - low / scale]
        grid.zeroPoint = np.rint(grid.zeroPoint).astype(np.int64)
    weights = graph.tensors[first.inputs[1]].quantization
    weights.scale = weights.scale * factor
    return packed(model)


@pytest.mark.parametrize("form", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("calibrate_on_integers", [False, True])
def test_either_form_calibrates_and_runs(form, calibrate_on_integers, tmp_path):
    integers = own_integers(content := EXPORTS[f"mlp-{form}"], X)
    calibration = integers if calibrate_on_integers else X
    sf.convert(saved(tmp_path, content), calibration, **WIDE).save(tmp_path / "net.spk")
    network = sf.load(tmp_path / "net.spk")
    for data in (X, integers):
        assert error(network.run(data), litert(content, X)) < 0.1


def test_integers_in_another_type_are_refused(tmp_path):
    path, integers = saved(tmp_path, INT8), own_integers(INT8, X)
    with pytest.raises(DataError, match="save them as int8, or give --scale") as info:
        sf.convert(path, integers.astype(np.float32))
    words = str(info.value).split()
    scale, mean = words[words.index("--scale") + 1], words[words.index("--scale") + 2][7:-1]
    advised = sf.convert(path, integers.astype(int), scale=float(scale), mean=float(mean), **WIDE)
    for data in (integers, integers.astype(np.float32)):
        assert error(advised.run(data), litert(INT8, X)) < 0.1

    network = sf.convert(path, X, **WIDE)
    with pytest.raises(DataError, match="pass them as int8"):
        network.run(integers.tolist())
    with pytest.raises(DataError, match="Make them all alike"):
        network.run(iter([integers, X]))


@pytest.mark.parametrize("form", ["int8", "inside"])
def test_real_values_are_clamped_to_the_models_range(form, tmp_path):
    x, content = np.where(X > 1.5, 2 * X, X), EXPORTS[f"mlp-{form}"]
    network = sf.convert(saved(tmp_path, content), x, **WIDE)
    assert error(network.run(x), litert(content, x)) < 0.1


def test_a_float_input_has_no_integers_of_its_own(tmp_path):
    whole = np.rint(X).astype(np.int8)
    network = sf.convert(saved(tmp_path, EXPORTS["mlp-inside"]), whole, **WIDE)
    assert error(network.run(whole), litert(EXPORTS["mlp-inside"], whole)) < 0.1


@pytest.mark.parametrize("top", [1, 255])
def test_the_models_range_says_what_pixels_mean(top, tmp_path):
    content, real = with_input_range(0, top), PIXELS / np.float32(255 / top)
    network = sf.convert(saved(tmp_path, content), PIXELS, **WIDE)
    for data in (PIXELS, real, own_integers(content, real)):
        assert error(network.run(data), litert(content, real)) < 0.1


def test_data_that_misses_the_models_range_is_refused(tmp_path):
    path = saved(tmp_path, INT8)
    with pytest.raises(DataError, match=r"quantized for -0.99.* --scale 0.0117\d+ --mean=0.99"):
        sf.convert(path, PIXELS)
    network = sf.convert(path, PIXELS, scale=1 / 85, mean=1, **WIDE)
    for data in (PIXELS, own_integers(INT8, X)):
        assert error(network.run(data), litert(INT8, X)) < 0.1
    with pytest.raises(DataError, match="to 1, and the model was quantized for 0 to 255"):
        sf.convert(saved(tmp_path, with_input_range(0, 255)), PIXELS / 255)


def with_coarse_outputs(factor):
    """The int8 regression, as if an outlier had stretched the range of its outputs."""
    model = unpacked("dilated-int8")
    graph = model.subgraphs[0]
    last = graph.tensors[graph.outputs[0]].quantization
    last.scale = last.scale * factor
    return packed(model)


@pytest.mark.parametrize(("factor", "limits"), [(1, (5, 5)), (8, (8, 15)), (60, None)])
def test_a_network_is_judged_against_the_runtimes_rounded_outputs(factor, limits, tmp_path):
    content = with_coarse_outputs(factor)
    path, x = saved(tmp_path, content), samples(content, 256)
    targets = litert(content, x)
    if not limits:
        with pytest.raises(PoorResultError, match="coarse on this data"):
            sf.convert(path, x, labels=targets)
        return
    network = sf.convert(path, x, labels=targets, test=x)
    limit = int(re.search(r"error of at most (\d+)%", network.report["aim"])[1])
    assert limits[0] <= limit <= limits[1] and not network.report["warning"]
    errors = np.sqrt(np.mean((network.run(x) - targets) ** 2, axis=0)) / targets.std(axis=0)
    assert network.report["test"]["error"] == pytest.approx(errors.max(), rel=0.1)


def test_the_command_line_takes_both_forms(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, INT8)
    np.save("real.npy", X)
    np.savez("own.npz", x=own_integers(INT8, X), y=litert(INT8, X).argmax(axis=1))
    line = "convert model.tflite --calibrate real.npy --test own.npz --time-bits 8 -o net.spk"
    assert run([*line.split(), "--weight-bits", "8"]) == 0
    assert sf.load("net.spk").report["test"]["fixed_accuracy"] > 0.9
    capsys.readouterr()
    assert run(["infer", "net.spk", "--data", "own.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] > 0.9
