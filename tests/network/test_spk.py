import json
import os
import pickle
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from spikefold.network import INPUT, Encoding, Network, Output, Preprocessing, load, spk
from spikefold.network.errors import FormatError, OutputError
from spikefold.network.neurons import Integrator
from spikefold.network.ttfs import Dense, Readout

FORMAT_1 = Path(__file__).with_name("format-1.spk")
"""Written once, from `TINY`. Never write it again: users' files stay as they are too."""

TINY = Network(
    encoding=Encoding(
        shape=(2, 1),
        window=3,
        low=[-1, 0],
        step=[1, 0.5],
        preprocessing=Preprocessing(scale=0.5, mean=(1, 0), std=(2,)),
        calibrated=(-1.0, 2.0),
    ),
    nodes=(
        Dense(
            name="hidden.0",
            inputs=(INPUT,),
            weight_bits=3,
            weights=[[3, -4], [1, 2]],
            biases=[5, -1],
            slopes=[2, 1],
            window=7,
        ),
        Readout(
            name="größe",
            inputs=("hidden.0",),
            weight_bits=2,
            weights=[[1, -2], [-1, 1]],
            biases=[10, -20],
        ),
    ),
    output=Output(scale=0.25, function="relu", shape=(1, 2)),
    activity={INPUT: (0.5, 0.25, 0.125, 0.125)},
    report={"accuracy": {"float": 0.9, "fixed": None}, "bits": [3, 2]},
)
CONTENT = spk.serialize(TINY)


def load_bytes(folder, content):
    path = folder / "net.spk"
    path.write_bytes(content)
    return load(path)


def test_a_format_1_file_opens_for_ever():
    network = load(FORMAT_1)
    # (10, 2) is preprocessed to (2, 0.5) and coded as (3, 1). The charges are (10, 4).
    trace = {name: values.tolist() for name, values in network.trace([10.0, 2.0]).items()}
    assert trace == {INPUT: [[3, 1]], "hidden.0": [[5, 4]], "größe": [[7, -21]]}
    assert network.run([10.0, 2.0]).tolist() == [[[1.75, 0]]]
    assert spk.serialize(network) == CONTENT


def test_a_round_trip_keeps_everything(tmp_path):
    TINY.save(tmp_path / "net.spk")
    network = load(str(tmp_path / "net.spk"))
    for ours, theirs in zip(
        (TINY.encoding, *TINY.nodes), (network.encoding, *network.nodes), strict=True
    ):
        assert type(ours) is type(theirs)
        np.testing.assert_equal(asdict(ours), asdict(theirs))
    for name in ("output", "activity", "report", "spans"):
        assert getattr(network, name) == getattr(TINY, name)


def test_numpy_scalars_are_saved_as_numbers(tmp_path):
    neuron = replace(TINY.nodes[0].neuron, window=np.int64(7))
    network = replace(
        TINY,
        encoding=replace(TINY.encoding, window=np.uint8(3)),
        nodes=(replace(TINY.nodes[0], neuron=neuron, weight_bits=np.uint8(3)), TINY.nodes[1]),
        output=Output(scale=np.float32(0.1)),
        report={"loss": np.float32(0.5), "spikes": {1: np.int64(3)}},
    )
    loaded = load_bytes(tmp_path, spk.serialize(network))
    assert np.array_equal(loaded.run([10.0, 2.0]), network.run([10.0, 2.0]))
    assert loaded.report == {"loss": 0.5, "spikes": {"1": 3}}


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_writes_the_same_bytes(hash_seed, tmp_path):
    script = "import sys, spikefold.network as n; n.load(sys.argv[1]).save(sys.argv[2])"
    command = [sys.executable, "-c", script, FORMAT_1, tmp_path / "copy.spk"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": hash_seed})
    assert (tmp_path / "copy.spk").read_bytes() == CONTENT


def test_a_file_cut_at_any_length_is_refused(tmp_path):
    for length in range(len(CONTENT)):
        with pytest.raises(FormatError, match="truncated"):
            load_bytes(tmp_path, CONTENT[:length])


@pytest.mark.parametrize("mask", [0x01, 0x04, 0x20, 0x80])
def test_a_flipped_bit_anywhere_is_refused_or_harmless(mask, tmp_path):
    for place in range(len(CONTENT)):
        damaged = bytearray(CONTENT)
        damaged[place] ^= mask
        try:
            network = load_bytes(tmp_path, damaged)
        except FormatError:
            continue
        assert spk.serialize(network) == CONTENT


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    metadata = {"spikefold": json.dumps({"version": spk.VERSION + 1})}
    with pytest.raises(FormatError, match=f"format {spk.VERSION + 1}.*Upgrade"):
        load_bytes(tmp_path, safetensors.numpy.save({}, metadata))


def test_an_unknown_node_type_asks_for_an_upgrade(tmp_path):
    class Future(Integrator):
        kinds = ("future", "future_conv")

    node = replace(TINY.nodes[0], neuron=Future())
    with pytest.raises(FormatError, match=r"unknown type 'future'.*Upgrade"):
        load_bytes(tmp_path, spk.serialize(Network(encoding=TINY.encoding, nodes=(node,))))


@pytest.mark.parametrize(
    "nested", ["[" * 100_000, '{"version": 1, "nodes": ' + "[" * 900 + "]" * 900 + "}"], ids=len
)
def test_a_deeply_nested_header_gets_one_line(nested, tmp_path):
    with pytest.raises(FormatError, match="damaged") as error:
        load_bytes(tmp_path, safetensors.numpy.save({}, {"spikefold": nested}))
    assert "\n" not in str(error.value)


def test_a_format_1_network_of_counts_takes_them_as_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(spk, "VERSION", 1)
    for calibrated, scale, flags in (
        ((0, 16), 1, False),
        ((0, 1), None, True),
        ((0, 0.9), None, False),
    ):
        encoding = Encoding(shape=(2,), window=1, low=0, step=1, calibrated=calibrated)
        content = spk.serialize(replace(TINY, encoding=encoding, activity={}))
        assert load_bytes(tmp_path, content).encoding.preprocessing == Preprocessing(
            scale, flags=flags
        )


def test_other_files_are_named_for_what_they_are(tmp_path):
    with pytest.raises(FormatError, match="--weights"):
        load_bytes(tmp_path, safetensors.numpy.save({"fc.weight": np.ones(2)}))
    with pytest.raises(FormatError, match=r"not a \.spk file"):
        load_bytes(tmp_path, pickle.dumps({"fc.weight": [1.0] * 99}))
    for path in (tmp_path, tmp_path / "missing.spk"):
        with pytest.raises(FormatError, match="there is no file"):
            load(path)


def test_any_safetensors_reader_sees_the_arrays():
    assert safetensors.numpy.load(CONTENT)["nodes.0.weights"].tolist() == [[3, -4], [1, 2]]


@pytest.mark.parametrize("earlier", [b"", FORMAT_1.read_bytes(), CONTENT[:100]], ids=len)
def test_an_earlier_network_is_replaced(earlier, tmp_path):
    path = tmp_path / "net.spk"
    path.write_bytes(earlier)
    TINY.save(path)
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "foreign", [b"notes", safetensors.numpy.save({"w": np.ones(9)}, {"format": "pt"})], ids=len
)
def test_a_foreign_file_is_never_overwritten(foreign, tmp_path):
    path = tmp_path / "net.spk"
    path.write_bytes(foreign)
    for target in (path, tmp_path, path / "inside.spk"):
        with pytest.raises(OutputError):
            TINY.save(target)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [foreign]
