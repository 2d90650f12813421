"""How the virtual board is built. tests/host runs networks on it."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spikefold as sf
from spikefold.cli import run
from spikefold.host import Device
from spikefold.network.errors import FormatError, OptionError, ToolError
from spikefold.program.link import LinkCapacity
from spikefold.program.ttfs import TtfsCapacity
from spikefold.sim.virtual import VirtualBoard, open_virtual
from spikefold.sim.virtual.compiler import compile_board
from tests.host.designs import FIRST, samples, write_design


@pytest.fixture
def design(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKEFOLD_CACHE", str(tmp_path / "a cache"))
    capacity = TtfsCapacity.holding([FIRST], lanes=1, banks=1, port_bits=32)
    link = LinkCapacity(port_bits=32, slots=2, slot_bytes=64, result_words=8)
    return write_design(tmp_path / "design", capacity, link)


def test_a_design_is_compiled_once_and_again_when_it_changes(design, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(compile_board, [design] * 3))) == 1
    assert caplog.text.count("Compiling the virtual board") == 1

    monkeypatch.setenv("CXX", "no-such-compiler")
    open_virtual(design).close()
    with (design / "rtl/core.v").open("a") as core:
        core.write("// changed\n")
    with pytest.raises(ToolError, match=r"needs a C\+\+ compiler.*no-such-compiler"):
        open_virtual(design)


def test_a_truncated_library_is_compiled_again(design):
    library = compile_board(design)
    library.write_bytes(library.read_bytes()[:9000])  # Loading this would end in SIGBUS.
    with open_virtual(design) as device:
        device.load(FIRST)
        np.testing.assert_array_equal(device.run(x := samples(FIRST, 3)), FIRST.run(x))


def test_a_compiler_that_fails_is_named_and_leaves_no_library(design, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(ToolError, match="false could not compile"):
        open_virtual(design)
    assert not list(tmp_path.rglob("*.so"))


def test_missing_verilog_is_named(design):
    (design / "rtl/link.v").unlink()
    with pytest.raises(FormatError, match=r"link\.v"):
        open_virtual(design)


@pytest.mark.needs("verilator")
def test_verilator_gives_the_same_answers_and_cycles(design, tmp_path, capsys):
    x = samples(FIRST, 20)
    FIRST.save(tmp_path / "net.spk")
    np.savez(tmp_path / "x.npz", x=x)
    infer = ["infer", str(tmp_path / "net.spk"), "--data", str(tmp_path / "x.npz"), "--json"]
    figures = []
    for simulator in ("cxxrtl", "verilator"):
        assert run([*infer, "--device", f"sim:{design}", "--simulator", simulator]) == 0
        figures.append(json.loads(capsys.readouterr().out)["latency_cycles"])
    assert figures[0] == figures[1]
    libraries = [path.read_bytes() for path in tmp_path.rglob("*.so")]
    assert sorted(b"Verilated" in library for library in libraries) == [False, True]

    board = VirtualBoard(design, "verilator")
    with Device(board) as one, sf.connect(f"sim:{design}", simulator="verilator") as other:
        one.load(FIRST)
        other.load(FIRST)
        board.power_cycle()
        for device in (one, other):
            np.testing.assert_array_equal(device.run(x), FIRST.run(x))


@pytest.mark.needs("verilator")
def test_a_simulator_that_cannot_be_used_is_refused(design, tmp_path, monkeypatch):
    with pytest.raises(OptionError, match="cxxrtl or verilator, not 'icarus'"):
        sf.connect(f"sim:{design}", simulator="icarus")
    with pytest.raises(OptionError, match="is a port"):
        sf.connect(tmp_path / "no-port", simulator="verilator")
    (design / "rtl/core.v").write_text("module broken(;")
    with pytest.raises(ToolError, match=r"verilator failed: core\.v:1"):
        open_virtual(design, "verilator")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="verilator is not on PATH"):
        open_virtual(design, "verilator")
