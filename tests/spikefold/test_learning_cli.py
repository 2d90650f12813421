"""`generate --learning` and `learn`, as a user types them."""

import numpy as np
import pytest

import spikefold as sf
from tests.networks import random_network
from tests.plastic_networks import stream
from tests.spikefold.user import contents, shell

FIXED = random_network([14, 12, 3])


@pytest.fixture
def type_in(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FIXED.save("net.spk")
    x, y = stream(FIXED, 40)
    np.savez("data.npz", x=x, y=y)
    np.save("stream.npy", x)
    return shell(capsys)


def test_a_learning_design_holds_what_learn_makes(type_in):
    assert "100 prototypes" in type_in("learn net.spk --data data.npz -o learned.spk").out
    made = type_in("generate net.spk --learning --board ulx3s-25f -o design --json").json
    assert made["core"] == "learning"
    for name in ("net.spk", "learned.spk"):
        sf.Design("design").manifest.capacity.check(sf.load(name))
    assert type_in("inspect learned.spk --json").json["boards"]["ulx3s-25f"]


def test_a_stream_with_no_labels_pairs_its_channels(type_in):
    line = "learn net.spk --law differential-hebbian --over input --data stream.npy -o pairs.spk"
    assert type_in(f"{line} --json").json["accuracy"] is None
    synapses = sf.load("pairs.spk").nodes[-1].synapses
    assert synapses.argmax(axis=1).tolist() == list(range(14))


def test_prototypes_have_no_accuracy_until_labels_name_them(type_in):
    type_in("learn net.spk --data stream.npy --prototypes 6 -o unnamed.spk")
    assert type_in("infer unnamed.spk --data data.npz --json").json["accuracy"] is None
    x, y = stream(FIXED, 40)
    np.savetxt("named.csv", np.c_[x, np.array(["a", "b", "c"])[y]], "%s", ",")
    result = type_in("learn unnamed.spk --data named.csv --unsupervised -o named.spk --json").json
    assert result["accuracy_before"] is None and result["accuracy"] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o new.spk --law oja", "differential-competitive"),
        ("-o new.spk --rate fast", "such as 1/32"),
        ("-o new.spk --rate 1/0", "such as 1/32"),
        ("-o new.spk --rate 0.01", "power of two"),
        ("-o net.spk --prototypes 2", "more prototypes"),
        ("-o new.spk --baud 9600", "serial port"),
        ("-o data.npz", "not a .spk file"),
    ],
)
def test_refusals_write_nothing(type_in, tmp_path, options, cause):
    before = contents(tmp_path)
    assert cause in type_in(f"learn net.spk --data data.npz {options}").error
    assert contents(tmp_path) == before
