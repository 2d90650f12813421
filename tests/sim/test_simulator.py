"""A bench that fails, or that runs nothing, must never look as if it had passed."""

import os

import cocotb
import pytest
from cocotb.triggers import ClockCycles

from spikefold.sim.clock import read, start
from spikefold.sim.simulator import parameters, simulate

COUNTER = """
module counter(input clk, input rst, output reg [7:0] count, output reg never_set);
  always @(posedge clk) count <= rst ? 0 : count + 1;
endmodule
"""


@cocotb.test()
async def counts(dut):
    await start(dut)
    await ClockCycles(dut.clk, 6)
    assert read(dut.count) == parameters()["count"]


@cocotb.test()
async def reads_x(dut):
    await start(dut)
    read(dut.never_set)


@cocotb.test()
async def dies(dut):
    os._exit(0)


@pytest.mark.parametrize("under_pytest", [True, False])
def test_only_a_test_that_ran_and_passed_counts(under_pytest, tmp_path, monkeypatch):
    if not under_pytest:
        monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setenv("COCOTB_RESOLVE_X", "zeros")
    source = tmp_path / "counter.v"
    source.write_text(COUNTER)

    def passes(testcase, **parameters):
        options = {"workdir": tmp_path, "testcase": testcase, "parameters": parameters}
        return simulate([source], "counter", __name__, **options).passed

    assert passes("counts", count=5)
    assert not passes("dies")
    assert not passes("counts", count=4)
    assert not passes("reads_x")
    assert not passes("no_such_test")
