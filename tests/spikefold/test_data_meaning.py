"""The network remembers what its data meant, and every command reads later data that way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import spikefold as sf
from spikefold.data import load_data
from tests.quantize.models import mlp, outputs, samples
from tests.spikefold.user import shell

BITS = {"weight_bits": 8, "time_bits": 8}
NAMES = ["temp", "load", "Fan speed", "vib"]
MODEL = mlp(4, 12, 3)
X = samples(300, 4).round(3)
MODEL[2].bias.data -= MODEL[2].bias.new_tensor(outputs(MODEL, X).mean(0))
FRAME = pd.DataFrame(X, columns=NAMES).assign(fault=outputs(MODEL, X).argmax(1))


@pytest.fixture(scope="module")
def network():
    return sf.convert(MODEL, FRAME[NAMES], **BITS)


@pytest.fixture
def type_in(network, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    network.save("net.spk")
    return shell(capsys)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME[["fault", "vib", "temp", "Fan speed", "load"]],
        FRAME.iloc[:, ::-1].rename(columns={"Fan speed": " FAN_SPEED", "fault": "Label"}),
        FRAME.assign(seconds=np.arange(300) + 0.5).iloc[:, ::-1],
    ],
    ids=["in order", "reordered", "retyped", "with another column"],
)
def test_columns_are_found_by_name(type_in, network, frame):
    frame.to_csv("data.csv")
    assert type_in("infer net.spk --data data.csv -o out.npy --json").json["accuracy"] > 0.95
    assert np.array_equal(np.load("out.npy"), network.run(X))


def test_columns_are_found_by_name_in_python(type_in, network):
    turned = FRAME[NAMES[::-1]]
    turned.assign(label=FRAME.fault).to_csv("data.csv", index=False)
    data = load_data("data.csv")
    for x in (turned, data, data.x, data.x[:], iter([turned[:100], FRAME[NAMES][100:]]), X):
        assert np.array_equal(network.run(x), network.run(X))


@pytest.mark.parametrize("names", [["T", "t", "s_1_11", "s_11_1"], [400, 410, 420, 430]])
def test_names_that_are_numbers_or_nearly_alike_count_too(type_in, names):
    frame = pd.DataFrame(X, columns=names)
    network = sf.convert(MODEL, frame, **BITS)
    network.save("own.spk")
    frame.iloc[:, ::-1].to_csv("data.csv", index=False)
    assert type_in("infer own.spk --data data.csv -o out.npy").status == 0
    for got in (np.load("out.npy"), network.run(frame.iloc[:, ::-1])):
        assert np.array_equal(got, network.run(X))


def test_a_frame_may_hold_other_columns_or_be_one_row(network):
    turned = FRAME.iloc[:, ::-1].assign(site="north", checked=True)
    assert np.array_equal(network.run(turned), network.run(X))
    assert np.array_equal(network.run(turned.iloc[7]), network.run(X[7]))
    with pytest.raises(sf.DataError, match="2 columns called 'vib'"):
        network.run(FRAME.rename(columns={"fault": "vib"}))


def test_a_missing_column_is_named(type_in, network):
    renamed = FRAME.rename(columns={"vib": "humidity"})
    renamed.to_csv("data.csv", index=False)
    assert "has no column 'vib'" in type_in("infer net.spk --data data.csv").error
    with pytest.raises(sf.DataError, match="has no column 'vib'"):
        network.run(renamed.drop(columns="fault"))


def test_the_label_column_can_be_named_or_numbered(type_in):
    FRAME.assign(site=np.arange(300) % 3).to_csv("data.csv", index=False)
    FRAME.iloc[:, [0, 1, 4, 2, 3]].to_csv("bare.csv", index=False, header=False)
    assert "--label-column" in type_in("infer net.spk --data data.csv").error
    for data in ("data.csv --label-column Fault", "bare.csv --label-column 3"):
        assert type_in(f"infer net.spk --data {data} --json").json["accuracy"] > 0.95
    for data, message in (
        ("data.csv --label-column kind", "names none of the columns"),
        ("data.csv --label-column vib", "is an input of the network"),
        ("net.spk --label-column fault", "is for CSV files"),
    ):
        assert message in type_in(f"infer net.spk --data {data}").error


def test_conversion_matches_the_test_files_columns_too(type_in):
    Path("model.py").write_text("from tests.spikefold.test_data_meaning import MODEL")
    FRAME.iloc[:, [0, 4, 1, 2, 3]].to_csv("a.csv", index=False)
    FRAME.iloc[:, ::-1].to_csv("b.csv", index=False)
    line = "convert model.py:MODEL --calibrate a.csv --test b.csv --label-column fault -o n.spk"
    assert type_in(f"{line} --json").json["test"]["float_accuracy"] == 1


def test_labels_counted_from_one_are_named(type_in):
    FRAME.assign(fault=FRAME.fault + 1).to_csv("data.csv", index=False)
    assert "counted from 1" in type_in("infer net.spk --data data.csv").error


def test_a_flat_network_keeps_its_layout(type_in):
    images = np.random.default_rng(0).integers(0, 256, (120, 4, 5, 3), np.uint8)
    network = sf.convert(mlp(60, 8, 3), images, **BITS)
    assert np.array_equal(network.run(images.reshape(120, 60)), network.run(images))
    for axes in ((0, 3, 1, 2), (0, 2, 1, 3)):
        with pytest.raises(sf.DataError, match=r"\(samples, 4, 5, 3\), which is the layout"):
            network.run(images.transpose(axes))
    network.save("flat.spk")
    Path("images").mkdir()
    for number, image in enumerate(images[:20]):
        Image.fromarray(image).save(f"images/{number:02}.png")
    assert type_in("infer flat.spk --data images -o out.npy").status == 0
    assert np.array_equal(np.load("out.npy"), network.run(images[:20]))


def test_infer_reports_the_share_of_inputs_that_it_clamps(type_in):
    x = X / 2
    x[::10, 1] = 99
    np.save("data.npy", x)
    assert type_in("infer net.spk --data data.npy --json").json["clamped"] == 0.025


@pytest.mark.parametrize(
    ("x", "message"),
    [(X + 9, "of the data's values"), (X + np.array([0, 0, 9, 0]), "column 'Fan speed'")],
    ids=["all columns", "one column"],
)
def test_infer_refuses_data_that_is_mostly_out_of_range(type_in, x, message):
    np.save("data.npy", x)
    assert message in type_in("infer net.spk --data data.npy -o out.npy").error
    assert not Path("out.npy").exists()


def test_a_dark_background_does_not_hide_data_on_another_scale(type_in):
    x = np.random.default_rng(0).random((120, 100)) * (samples(120, 100) > 1)
    sf.convert(mlp(100, 8, 3), x, **BITS).save("sparse.spk")
    np.save("bright.npy", 5 * x)
    np.save("flags.npy", (x > 0).astype(np.uint8))
    assert "outside the calibrated range" in type_in("infer sparse.spk --data bright.npy").error
    assert "only 0 and 1" in type_in("infer sparse.spk --data flags.npy").error


def test_a_poor_network_is_not_written_and_one_that_is_asked_for_keeps_its_warning(type_in):
    Path("model.py").write_text("from tests.quantize.judging.test_misses import cancelling")
    np.save("data.npy", X)
    line = "convert model.py:cancelling --calibrate data.npy -o poor.spk"
    assert "--accept-poor" in type_in(line).error and not Path("poor.spk").exists()
    assert type_in(f"{line} --accept-poor").status == 0
    for line in ("inspect", "infer --data data.npy", "generate --board generic -o design"):
        assert "POOR RESULT" in type_in(f"{line} poor.spk").err
