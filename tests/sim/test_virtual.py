"""How the virtual board is built. tests/host runs networks on it."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from spikefold.network.errors import FormatError, ToolError
from spikefold.program.link import LinkCapacity
from spikefold.program.ttfs import TtfsCapacity
from spikefold.sim.virtual import open_virtual
from spikefold.sim.virtual.compiler import compile_board
from tests.host.designs import FIRST, write_design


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


def test_a_compiler_that_fails_is_named_and_leaves_no_library(design, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(ToolError, match="false could not compile"):
        open_virtual(design)
    assert not list(tmp_path.rglob("*.so"))


def test_missing_verilog_is_named(design):
    (design / "rtl/link.v").unlink()
    with pytest.raises(FormatError, match=r"link\.v"):
        open_virtual(design)
