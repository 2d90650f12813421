"""Exported IP, under other people's tools."""

import json
import re
import subprocess
from pathlib import Path

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

import spikefold as sf
from spikefold.boards.toolchain.tools import run_tool
from spikefold.cli import run
from tests.conv_networks import random_conv_network
from tests.folded_networks import random_folded
from tests.hdl.bench import parameters, run_verilog_bench
from tests.networks import random_codes, random_network
from tests.stepping_networks import stepping

DENSE = random_network([21, 6, 3])
NETWORKS = {
    "dense": DENSE,
    "conv": random_conv_network(4, time_bits=6),
    "steps": stepping(DENSE, 2),
    "folded": random_folded([7, 6, 3], loops=2),
}


@pytest.fixture(scope="module", params=NETWORKS)
def design(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    path = folder / "my net (v2).spk"
    NETWORKS[request.param].save(path)
    options = {"lanes": 2} | ({} if request.param == "folded" else {"banks": 2})
    return sf.generate(path, board="generic", prefix="acme", out=folder / "ip", **options)


def tool(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout + done.stderr


@cocotb.test(timeout_time=5, timeout_unit="ms")
async def follows_the_interface_page(dut):
    """Uses nothing of spikefold's but the exported files."""
    stem = Path(parameters()["stem"])
    about = json.loads(stem.with_suffix(".json").read_text())
    program, sample, result = (
        model(AxiStreamBus.from_prefix(dut, name), dut.clk, dut.rst, byte_lanes=1)
        for model, name in (
            (AxiStreamSource, "program"),
            (AxiStreamSource, "sample"),
            (AxiStreamSink, "result"),
        )
    )
    dut.clear_counters.value, dut.rst.value = 0, 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.clk, 4)
    dut.rst.value = 0

    lines, packet = stem.with_suffix(".hex").read_text().split(), []
    assert len(lines) == about["program_beats"]
    for line in lines:
        packet.append(int(line[1:], 16))
        if line[0] == "1":
            await program.send(packet)
            packet = []
    await program.wait()

    bits, port = about["code_bits"], about["port_bits"]
    for x in np.float32(parameters()["x"]):
        codes = np.rint((x.ravel() - about["low"]) / about["step"]).clip(0, about["window"])
        lists = np.atleast_2d(about["input_places"]).tolist()
        places = [pair for each in lists for pair in zip(codes, each, strict=True)]
        word = sum(int(code) << bits * place for code, place in places)
        await sample.send([(word >> port * n) % 2**port for n in range(about["sample_beats"])])
    for expected in parameters()["y"]:
        beats = np.uint32((await result.recv()).tdata).view(np.int32)
        assert len(beats) == about["result_beats"]
        outputs = beats[about["output_beats"]] * about["output_scale"]
        mean = outputs.reshape(about["steps"], *about["output_shape"]).mean(axis=0)
        np.testing.assert_array_equal(np.float32(mean), expected)


def test_cocotbext_axi_drives_it_from_the_exported_files(design, tmp_path):
    (network,) = design.networks.values()
    x = random_codes(network, 3).astype(np.float32).reshape(3, *network.encoding.shape)
    given = {"x": x.tolist(), "y": network.run(x).tolist()}
    stem = str(design.folder / "networks/my_net__v2_")
    core = design.folder / "rtl/core.v"
    run_verilog_bench([core], "acme_core", __name__, tmp_path, stem=stem, **given)


@pytest.mark.needs("verilator")
def test_verilator_finds_no_fault_and_every_module_has_the_prefix(design):
    sources = ["rtl/core.v", "rtl/link.v"]
    lint = ("verilator", "--lint-only", "--default-language", "1364-2005")
    assert "%Warning" not in tool(*lint, *sources, cwd=design.folder)
    text = "".join((design.folder / source).read_text() for source in sources)
    modules = re.findall(r"^module (\S+?) ?\(", text, re.MULTILINE)
    assert len(set(modules)) == len(modules) > 10
    assert all(re.fullmatch(r"acme_\w+", module) for module in modules)
    assert "spikefold" not in text


def test_the_page_names_every_port_and_entry(design):
    page = (design.folder / "interface.md").read_text()
    top = (design.folder / "rtl/core.v").read_text().partition("endmodule")[0]
    ports = re.findall(r"^  (in|out)put (?:\[(\d+):0\] )?(\w+);", top, re.MULTILINE)
    assert len(ports) == 17
    for way, high, name in ports:
        if not name.endswith(("_tlast", "_tvalid", "_tready")):
            assert f"| `{name.replace('tdata', '*')}` | {way} | {int(high or 0) + 1} |" in page
    (about,) = design.folder.glob("networks/*.json")
    unexplained = json.loads(about.read_text()).keys() - re.findall(r"`(\w+)[`[]", page)
    assert unexplained == {"network", "port_bits", "code_bits", "preprocessing"}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    out = tmp_path_factory.mktemp("dense") / "my ip"
    return sf.generate(DENSE, board="Generic", prefix="Acme_2_", out=out, lanes=2, banks=1)


def test_its_memories_are_block_ram_on_xilinx(dense):
    script = "synth_xilinx -flatten -top Acme_2_core -run :map_ffram; tee -o stat.txt stat"
    run_tool("yosys", ["-q", "-p", script, "rtl/core.v"], cwd=dense.folder)
    cells = (dense.folder / "stat.txt").read_text()
    blocks = sum(map(int, re.findall(r"(\d+) +RAMB(?:18|36)E1", cells)))
    assert blocks >= (dense.folder / "rtl/core.v").read_text().count('ram_style = "block"') > 3
    assert "$mem" not in cells


def test_fusesoc_uses_it_as_a_dependency(dense, tmp_path):
    (tmp_path / "top.v").write_text(
        "module top; reg [32:0] image [0:1]; Acme_2_link link();\n"
        'initial begin $readmemh("Acme_2/networks/network.hex", image, 0, 1);\n'
        '$display("first beat %h", image[0]); $finish; end endmodule\n'
    )
    (tmp_path / "top.core").write_text(
        "CAPI=2:\nname: ::top:0\n"
        "filesets: {rtl: {files: [top.v], file_type: verilogSource,"
        " depend: ['spikefold:ttfs:Acme_2']}}\n"
        "targets: {sim: {filesets: [rtl], toplevel: top, default_tool: icarus}}\n"
    )
    (tmp_path / "fusesoc.conf").write_text("[main]\ncache_root = cache\n")
    fusesoc = ("fusesoc", "--config", "fusesoc.conf", "--cores-root", dense.folder)
    simulate = ("--cores-root", ".", "run", "--target", "sim", "--flag", "Acme_2_link", "::top")
    first = (dense.folder / "networks/network.hex").read_text().split()[0]
    assert f"first beat {first}" in tool(*fusesoc, *simulate, cwd=tmp_path)


@pytest.mark.needs("verilator")
def test_fusesoc_lints_it(dense, tmp_path):
    (tmp_path / "fusesoc.conf").write_text("[main]\ncache_root = cache\n")
    fusesoc = ("fusesoc", "--config", "fusesoc.conf", "--cores-root", dense.folder)
    tool(*fusesoc, "run", "--target", "lint", "spikefold:ttfs:Acme_2", cwd=tmp_path)


def test_it_is_verified_and_simulated_like_any_design(dense):
    x = random_codes(DENSE, 2).astype(np.float32)
    assert dense.verify(x)["network"].samples == 2
    with sf.connect(f"sim:{dense.folder}") as device:
        device.load(DENSE)
        np.testing.assert_array_equal(device.run(x), DENSE.run(x))


def test_what_needs_a_chip_is_refused(dense, tmp_path, capsys):
    for command in ("build", "flash", "serve"):
        assert run([command, str(dense.folder)]) == 1
        assert "generic Verilog, with no" in capsys.readouterr().err
    with pytest.raises(sf.OptionError, match="no models of the cells of generic"):
        dense.verify(np.zeros((1, 21)), netlist=True)
    deploy = ["deploy", "model.py:Net", "--calibrate", "x.npz", "--board", "generic"]
    assert run([*deploy, "-o", str(tmp_path / "d")]) == 1
    assert "generic has none" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"prefix": p}, "cannot begin") for p in ("", "2x", "a-b", "a;b", "a\n", "é", "a" * 65)),
        ({"prefix": "acme", "board": "icebreaker"}, "only for the board generic"),
        ({"clock": float("nan")}, "from 1 to 1000 MHz"),
        ({"baud": 0}, "baud rate must be"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(sf.OptionError, match=message):
        sf.generate(DENSE, out=tmp_path / "ip", **{"board": "generic"} | options)
    assert not (tmp_path / "ip").exists()


def test_a_folder_changes_between_a_board_and_an_export_with_nothing_stale(tmp_path):
    def files(**options):
        sf.generate(DENSE, out=tmp_path, lanes=1, banks=1, **options)
        return {path.name for path in tmp_path.rglob("*.*")} - {"manifest.json", "network.spk"}

    board = files(board="icebreaker")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/spikefold.bin").write_bytes(b"old")
    exported = {"core.v", "link.v", "interface.md", "a.core", "network.hex", "network.json"}
    assert files(board="generic", prefix="a") == exported | {"spikefold.bin.previous"}
    assert files(board="icebreaker") == board | {"spikefold.bin.previous"}
