import sys

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from spikefold.models import load_model
from spikefold.network.errors import ModelError

CODE = """\
import argparse
from dataclasses import dataclass
from torch import nn
from layer_sizes import INPUTS

argparse.ArgumentParser().parse_args()
print("chatter")

@dataclass
class Settings:
    outputs: int = 2

class Net(nn.Linear):
    def __init__(self):
        super().__init__(INPUTS, Settings().outputs)

def make():
    return Net()

def sized(width):
    return Net()

def broken():
    return 1 / 0

instance = Net()
"""

TRAINED = nn.Linear(3, 2)
STATE = TRAINED.state_dict()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "net.py").write_text(CODE)
    (tmp_path / "code" / "layer_sizes.py").write_text("INPUTS = 3")
    monkeypatch.chdir(tmp_path)
    save_file(STATE, "w.safetensors")
    yield
    sys.modules.pop("layer_sizes", None)


@pytest.mark.parametrize("name", ["Net", "make", "instance"])
def test_a_class_a_function_or_a_module(name, capsys):
    search_path = list(sys.path)
    assert torch.equal(load_model(f"code/net.py:{name}", "w.safetensors").weight, TRAINED.weight)
    assert capsys.readouterr() == ("", "chatter\n")
    assert sys.path == search_path


@pytest.mark.parametrize(
    "saved", [STATE, {"epoch": 3, "model_state_dict": STATE}, nn.DataParallel(TRAINED).state_dict()]
)
def test_state_dicts_as_users_save_them(saved):
    torch.save(saved, "w.pt")
    assert torch.equal(load_model("code/net.py:Net", "w.pt").weight, TRAINED.weight)


def test_missing_weights_are_pointed_out(caplog):
    load_model("code/net.py:Net")
    assert "No --weights" in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("code/net.py", "code/net.py:name"),
        ("code/none.py:Net", "no file code/none.py"),
        ("code/net.py:Nett", "has no 'Nett'. It defines: .*Net"),
        ("code/net.py:sized", "needs arguments.*width"),
        ("code/net.py:broken", r"^code/net.py, line 24: ZeroDivisionError: division by zero\.$"),
        ("code/net.py:Settings", "gives a Settings"),
        ("w.safetensors", "bare state_dict.*--weights w.safetensors"),
    ],
)
def test_bad_names(spec, message):
    with pytest.raises(ModelError, match=message):
        load_model(spec)


def test_a_syntax_error_is_one_line(tmp_path):
    (tmp_path / "bad.py").write_text("import torch\ndef (")
    with pytest.raises(ModelError, match=r"^bad.py: SyntaxError: .*line 2\)\.$"):
        load_model("bad.py:Net")


class Marker:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.pt", lambda path: torch.save(TRAINED, path)),
        ("m.pth", lambda path: torch.save(Marker(), path, _use_new_zipfile_serialization=False)),
        ("m.pt", lambda path: torch.jit.script(TRAINED).save(path)),
        ("m.pt2", lambda p: torch.export.save(torch.export.export(TRAINED, (torch.ones(3),)), p)),
    ],
)
def test_files_that_can_run_code_are_refused(name, save, tmp_path):
    save(name)
    for arguments in ((name,), ("code/net.py:Net", name)):
        with pytest.raises(ModelError, match=r"(?s)can run code.*model.state_dict\(\)"):
            load_model(*arguments)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (nn.Linear(4, 2).state_dict(), "does not fit.*size mismatch for weight"),
        ({"weight": TRAINED.weight}, 'Missing key.*"bias"'),
        (torch.ones(3), "does not hold a state_dict"),
    ],
)
def test_weights_of_something_else(saved, message):
    torch.save(saved, "w.pt")
    with pytest.raises(ModelError, match=message):
        load_model("code/net.py:Net", "w.pt")


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_truncated_weights(name, tmp_path):
    torch.save(STATE, "w.pt")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(ModelError, match="truncated"):
        load_model("code/net.py:Net", name)
