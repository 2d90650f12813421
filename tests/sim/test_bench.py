"""The public bench: that it fails when it should, and counts only what happened."""

import re

import cocotb
import numpy as np
import pytest

from spikefold.network.errors import DataError, OptionError
from spikefold.program.ttfs import TtfsCapacity
from spikefold.sim.bench import CoreBench
from spikefold.sim.clock import SignalError
from spikefold.sim.coverage import STREAM_CASES
from spikefold.sim.ports import Ports
from spikefold.sim.rig import TOP
from spikefold.sim.simulator import simulate
from tests.networks import random_codes, random_network
from tests.sim.cores import core_text, with_wrapper

NETWORK = random_network([40, 5, 3])
CAPACITY = TtfsCapacity.holding([NETWORK], lanes=2, banks=2)


@cocotb.test()
async def one_silent_sample(dut):
    async with CoreBench(Ports(dut, counters=True), CAPACITY) as bench:
        await bench.load(NETWORK)
        await bench.run(np.zeros(40, int))


@cocotb.test()
async def a_reset_at_each_stage(dut):
    codes = random_codes(NETWORK, 1)
    async with CoreBench(Ports(dut), CAPACITY) as bench:
        await bench.load(NETWORK)
        await bench.run(codes)
        for cycles in (2, bench.driver.latency // 2, bench.driver.latency + 5):
            await bench.interrupt(codes, after=cycles)
            await bench.run(codes)


@cocotb.test()
async def misuse(dut):
    with pytest.raises(SignalError, match="has no s_axis_tdata"):
        Ports(dut, sample="s_axis")
    async with CoreBench(Ports(dut), CAPACITY) as bench:
        with pytest.raises(OptionError, match="holds no network"):
            await bench.run(np.zeros(40, int))
        await bench.load(NETWORK)
        for codes in (np.zeros(40), np.zeros(39, int), np.full(40, 16), np.zeros((0, 40), int)):
            with pytest.raises(DataError, match="integers from 0 to 15"):
                await bench.run(codes)


def outcome_of(case, folder, **spoilt):
    (folder / "core.v").write_text(with_wrapper(core_text(CAPACITY), **spoilt))
    return simulate([folder / "core.v"], TOP, __name__, workdir=folder, testcase=case)


def test_only_what_happened_is_counted(tmp_path):
    (outcome := outcome_of("one_silent_sample", tmp_path)).check()
    assert outcome.coverage.hits["all inputs silent"] == 1
    unseen = {"all inputs firing", "one input firing alone", *STREAM_CASES} - {"a sample held off"}
    assert unseen <= set(outcome.coverage.missed)
    assert re.search(r"a result stalled +MISSED", str(outcome.coverage))

    (outcome := outcome_of("a_reset_at_each_stage", tmp_path)).check()
    resets = [hits for case, hits in outcome.coverage.hits.items() if case.startswith("a reset")]
    assert resets == [1, 1, 1]
    assert outcome.coverage.hits["all inputs silent"] == 0


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [
        ({"result_tdata": "core_result_tdata ^ result_tlast"}, "layer 'fc2', neuron 2: expected"),
        ({"latency_cycles": "0"}, "latency_cycles is 0"),
    ],
)
def test_a_fault_fails_the_test_and_earns_no_coverage(tmp_path, spoilt, message):
    outcome = outcome_of("one_silent_sample", tmp_path, **spoilt)
    with pytest.raises(AssertionError, match=message):
        outcome.check()
    assert not outcome.coverage.hits.total()


def test_misuse_is_explained(tmp_path):
    outcome_of("misuse", tmp_path).check()
