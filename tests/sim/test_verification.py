"""`verify` passes a sound core, and catches and locates planted faults."""

import logging
import os
import re
from dataclasses import replace

import numpy as np
import pytest

from spikefold.network.errors import (
    CapacityError,
    DataError,
    FormatError,
    OptionError,
    ToolError,
    VerificationError,
)
from spikefold.program.capacity import core_for
from spikefold.program.folded import FoldedCapacity
from spikefold.program.ttfs import TtfsCapacity
from spikefold.sim import rig
from spikefold.sim.stimulus import random_codes
from spikefold.sim.verification import verify
from tests.folded_networks import random_folded
from tests.networks import random_network
from tests.sim.cores import core_text, verify_text, with_collisions, with_wrapper

_FULL = random_network([20, 8, 8, 4], seed=3)
_SHORTER = replace(_FULL.nodes[1], neuron=replace(_FULL.nodes[1].neuron, window=14))
NETWORK = replace(_FULL, nodes=(_FULL.nodes[0], _SHORTER, _FULL.nodes[2]))
CAPACITY = TtfsCapacity.holding([NETWORK], lanes=4, banks=2)
X = random_codes(NETWORK.encoding, 8, seed=9).astype(float)
TRACE = NETWORK.trace(X)
COUNT_BEATS = """
reg [15:0] beats = 0;
always @(posedge clk) if (result_tvalid && result_tready) beats <= beats + 1;
"""


def run(folder, text=None, x=X, **options):
    return verify_text(text or core_text(CAPACITY), CAPACITY, NETWORK, x, folder, **options)


def run_wrapped(folder, body="", **ports):
    return run(folder, with_wrapper(core_text(CAPACITY), body, **ports))


def with_wrong_spike(window, time):
    """The second bank's neurons fire a tick late at this time, in the layer with this window."""
    text, count = re.subn(
        r"(module \S+ramp1 .*?assign \\time  = )([^\n]+);",
        rf"\1(\2) - (window == {window} && (\2) == {time});",
        core_text(CAPACITY),
        count=1,
        flags=re.DOTALL,
    )
    assert count == 1
    return text


def bursts(result, stream):
    """How often a stream's tvalid rises in the waveform."""
    text = result.waveform.read_text()
    code = re.search(rf"\$var \w+ +1 (\S+) {stream}_tvalid \$end", text)[1]
    return text.count(f"\n1{code}\n")


def test_a_sound_core_passes_and_leaves_no_waveform(tmp_path, capfd):
    folder = tmp_path / "my désign $1"
    folder.mkdir()
    result = run(folder)
    assert (result.samples, result.mismatches, result.first, result.waveform) == (8, 0, None, None)
    assert (
        0 < result.interval_cycles < result.latency_cycles < core_for(CAPACITY).cycle_bound(NETWORK)
    )
    assert "equals the golden model on 8 samples" in str(result)
    assert not list(folder.rglob("*.vcd"))
    assert capfd.readouterr() == ("", "")


def test_the_folded_core_passes_and_its_signed_states_are_read_back(tmp_path):
    network = random_folded([11, 7, 6, 3])
    capacity = FoldedCapacity.holding([network], lanes=2)
    x = random_codes(network.encoding, 3).astype(float)
    text = with_collisions(core_text(capacity))
    result = verify_text(text, capacity, network, x, tmp_path)
    assert (result.samples, result.mismatches) == (3, 0), str(result)

    unsigned = with_wrapper(text, result_tdata="core_result_tdata[30:0]")
    first = verify_text(unsigned, capacity, network, x, tmp_path).first
    assert first.layer == network.nodes[0].name
    assert first.got - 2**31 == first.expected < 0


def test_one_sample_has_a_latency_and_no_interval(tmp_path):
    result = run(tmp_path, x=X[0])
    assert (result.samples, result.mismatches, result.interval_cycles) == (1, 0, None)
    assert f"Latency {result.latency_cycles:.1f} cycles." in str(result)


def test_the_build_follows_the_text_and_a_damaged_one_is_made_again(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("SPIKEFOLD_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO)
    assert run(tmp_path).mismatches == run(tmp_path).mismatches == 0
    assert caplog.text.count("Compiling") == 1
    assert run_wrapped(tmp_path, result_tdata="~core_result_tdata").mismatches > 8
    for entry in tmp_path.glob("cache/*/*"):
        entry.write_bytes(entry.read_bytes()[:5000])
    assert run(tmp_path).mismatches == 0
    assert not list(tmp_path.rglob("*.vcd"))


@pytest.mark.parametrize(("layer", "window"), [("fc1", 15), ("fc2", 14)])
def test_a_fault_in_a_hidden_layer_is_located(layer, window, tmp_path):
    odd = TRACE[layer][:, 1::2]
    time = next(time for time in range(1, 14) if time in odd and time not in odd[:2])
    sample, place = np.argwhere(odd == time)[0]
    result = run(tmp_path, with_wrong_spike(window, time))
    first = result.first
    assert (first.sample, first.layer, first.neuron) == (sample, layer, 2 * place + 1)
    assert (first.expected, first.got, first.stimulus) == (time, time - 1, None)
    assert result.samples == 8 and result.mismatches > 0
    assert f"sample {sample} (back to back), layer {layer!r}, neuron {first.neuron}" in str(result)
    assert (bursts(result, "sample"), bursts(result, "result") > 0) == (1, True)


def test_a_hidden_fault_that_the_outputs_mask_is_found_by_reading_back(tmp_path):
    (branch,) = NETWORK.nodes[2].branches
    deaf = replace(NETWORK.nodes[2], branches=(replace(branch, weights=0 * branch.weights),))
    network = replace(NETWORK, nodes=(*NETWORK.nodes[:2], deaf))
    time = TRACE["fc2"][0, 1::2].max()
    first = verify_text(with_wrong_spike(14, time), CAPACITY, network, X, tmp_path).first
    assert (first.phase, first.sample, first.layer, first.expected) == ("read back", 0, "fc2", time)


def test_a_fault_that_needs_earlier_samples_is_named_where_it_was_seen(tmp_path):
    result = run_wrapped(tmp_path, COUNT_BEATS, result_tdata="core_result_tdata + (beats == 22)")
    first, expected = result.first, TRACE["fc3"][5, 2]
    assert (result.samples, result.mismatches) == (8, 1)
    assert (first.sample, first.layer, first.neuron) == (5, "fc3", 2)
    assert (first.expected, first.got) == (expected, expected + 1)
    assert bursts(result, "result") > 0


def test_a_core_that_hangs_fails_by_its_cycle_bound(tmp_path):
    result = run_wrapped(tmp_path, COUNT_BEATS, result_tvalid="core_result_tvalid && beats < 21")
    first = result.first
    assert (result.samples, result.mismatches) == (5, 1)
    assert (first.sample, first.neuron, first.got) == (5, 1, None)
    assert f"hangs: no whole result came within {core_for(CAPACITY).cycle_bound(NETWORK):,}" in str(
        result
    )
    assert result.waveform.is_file()


PORT_FAULTS = {
    "result_tdata is undefined": {"result_tdata": "32'bx"},
    "result_tvalid is undefined": {"result_tvalid": "core_result_tvalid ? 1'b1 : 1'bx"},
    "sample_tready is undefined": {"sample_tready": "1'bz"},
    "result_tlast is 0": {"result_tlast": "0"},
    "result_tlast is 1 on beat 1": {"result_tlast": "1"},
    "the program was not taken": {"program_tready": "0"},
    "changed or withdrew a beat": {"result_tready": "1"},
    "hangs": {"result_tvalid": "core_result_tvalid && result_tready"},
    "latency_cycles is": {"latency_cycles": "core_latency_cycles + 1"},
    "interval_cycles is 0": {"interval_cycles": "0"},
    "no beat due": {"body": COUNT_BEATS, "result_tvalid": "core_result_tvalid || beats == 32"},
    "after a reset": {
        "body": "reg on = 0; always @(posedge clk) if (!rst) on <= 1;",
        "rst": "rst && !on",
    },
    "all inputs on the first tick": {
        "sample_tdata": "&sample_tdata ? 64'b0 : sample_tdata",
    },
}


@pytest.mark.parametrize("symptom", PORT_FAULTS)
def test_a_fault_at_the_ports_is_caught(symptom, tmp_path):
    result = run_wrapped(tmp_path, **PORT_FAULTS[symptom])
    assert result.mismatches > 0
    assert symptom in str(result)
    assert result.waveform.is_file()


def test_verilog_that_does_not_compile(tmp_path):
    with pytest.raises(VerificationError, match=r"cannot compile spikefold_core: core\.v:2"):
        run(tmp_path, "module spikefold_core;\nassign = 1;\nendmodule\n")


def test_verilog_without_the_ports(tmp_path):
    with pytest.raises(VerificationError, match="missing port"):
        run(tmp_path, "module spikefold_core(input clk);\nendmodule\n")


def test_a_combinational_loop_does_not_hang_the_bench(tmp_path, monkeypatch):
    monkeypatch.setattr(rig, "PATIENCE", 0.5)
    with pytest.raises(VerificationError, match="combinational loop"):
        run_wrapped(tmp_path, "wire ring; assign ring = result_tvalid === 1 ? ~ring : 0;")


def test_settings_for_other_benches_do_not_reach_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVES", "1")
    monkeypatch.setenv("COCOTB_TEST_FILTER", "another_test")
    assert run(tmp_path, x=X[:1]).mismatches == 0


@pytest.mark.parametrize(
    "simulator", ["cxxrtl", pytest.param("verilator", marks=pytest.mark.needs("verilator"))]
)
def test_a_compiled_simulator_agrees_with_icarus_and_locates_a_fault(simulator, tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    text = with_wrong_spike(14, TRACE["fc2"][3, 1::2].max())
    ours = run(folder, text, simulator=simulator)
    assert bursts(ours, "sample") == 1
    assert ours.first.layer == "fc2"
    theirs = run(folder, text)
    assert replace(ours, simulator="icarus", seconds_for_all=theirs.seconds_for_all) == theirs


def test_without_icarus_cxxrtl_runs_every_phase_and_sees_a_row_that_was_never_written(
    tmp_path, monkeypatch
):
    body = COUNT_BEATS + "reg [7:0] rows [0:15];"
    body += "always @(posedge clk) if (beats == 999) rows[sample_tdata[3:0]] <= beats;"
    spoiled = "core_result_tdata + (beats == 22 ? rows[beats[3:0]] : 0)"
    text = with_wrapper(core_text(CAPACITY), body, result_tdata=spoiled)
    for program in ("iverilog", "verilator"):  # Neither states a version.
        (tmp_path / program).write_text("#!/bin/sh\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    result = run(tmp_path, text)
    assert (result.simulator, result.misses_x, result.left_out) == ("cxxrtl", True, ())
    assert (result.mismatches, result.first.sample, result.first.neuron) == (1, 5, 2)


def test_cxxrtl_refuses_a_falling_edge(tmp_path):
    text = "module spikefold_core(input clk, output reg q);"
    text += "always @(negedge clk) q <= !q; endmodule"
    with pytest.raises(ToolError, match="rising edge of clk"):
        run(tmp_path, text, simulator="cxxrtl")


def test_bad_arguments_are_refused_before_any_simulation(tmp_path):
    with pytest.raises(OptionError, match="icarus, verilator or cxxrtl"):
        run(tmp_path, simulator="xsim")
    with pytest.raises(DataError, match="no samples"):
        run(tmp_path, x=X[:0])
    with pytest.raises(DataError, match="shaped"):
        run(tmp_path, x=X[:, :7])
    with pytest.raises(CapacityError):
        verify_text("", CAPACITY, random_network([20, 99, 4]), X, tmp_path)
    with pytest.raises(FormatError, match="no file"):
        verify(tmp_path / "gone.v", CAPACITY, NETWORK, X, workdir=tmp_path / "verify")
    assert not (tmp_path / "verify").exists()


def test_a_missing_or_old_simulator_says_how_to_get_one(tmp_path, monkeypatch):
    old = tmp_path / "verilator"
    old.write_text("#!/bin/sh\necho Verilator 5.006 2023-01-22\n")
    old.chmod(0o755)
    text = core_text(CAPACITY)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="apt install iverilog"):
        run(tmp_path, text, simulator="icarus")
    with pytest.raises(ToolError, match=r"5\.006 is too old.*conda-forge"):
        run(tmp_path, text, simulator="verilator")
