"""The bench on the iCE40 cells that synthesis makes of a core."""

import json

import numpy as np
import pytest

import spikefold as sf
from spikefold.cli import run
from tests.networks import random_codes, random_network

NETWORK = random_network([10, 8, 2], time_bits=2)
X = random_codes(NETWORK, 2).astype(np.float32)


@pytest.fixture
def design(tmp_path):
    return sf.generate(NETWORK, board="icebreaker", out=tmp_path / "d", lanes=8, banks=1)


def test_the_netlist_equals_the_golden_model_and_the_rtl_in_cycles(design, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", x=X)
    data = ["--data", str(tmp_path / "x.npz")]
    assert run(["verify", str(design.folder), *data, "--netlist", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["networks"]["network"]
    assert (result["subject"], result["samples"], result["mismatches"]) == ("netlist", 2, 0)
    assert result["latency_cycles"] == design.verify(X)["network"].latency_cycles
    core = (design.folder / "verify/netlist.v").read_text().partition("module spikefold_core")[2]
    assert all(cell in core for cell in ("SB_LUT4", "SB_RAM40_4K", "SB_SPRAM256KA"))
    assert "always" not in core


def test_a_fault_that_only_synthesis_sees_is_caught(design):
    core = design.folder / "rtl/core.v"
    text = core.read_text().replace(".result__tdata(result__tdata)", ".result__tdata(right)", 1)
    spoilt = """
      wire [31:0] right;
      `ifdef SYNTHESIS
        assign result__tdata = right ^ 2;
      `else
        assign result__tdata = right;
      `endif
    """
    head, ports, rest = text.partition("  wire [31:0] result__tdata;\n")
    core.write_text(head + ports + spoilt + rest)
    design.verify(X)
    with pytest.raises(sf.VerificationError, match="The netlist differs"):
        design.verify(X, netlist=True)


def test_other_families_are_refused(tmp_path):
    design = sf.generate(NETWORK, board="ulx3s-25f", out=tmp_path, lanes=1, banks=1)
    with pytest.raises(sf.OptionError, match="ulx3s-25f, and only an iCE40 netlist"):
        design.verify(X, netlist=True)
