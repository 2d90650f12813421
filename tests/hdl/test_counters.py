"""The counters against sums of timestamps, on random traffic."""

import random
from itertools import pairwise

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge

from spikefold.hdl.counters import Counters
from tests.hdl.bench import read, run_bench, start

LAG = 3


async def traffic(dut, rng, samples, *, offer, take, finish):
    """Play a core with these odds each cycle. Returns the latency and interval to expect."""
    offered, started, left = [], [], []
    beats_left = received = now = 0
    valid = False
    while len(left) < samples:
        if not valid and received < samples and rng.random() < offer:
            valid = True
            if not beats_left:
                beats_left = rng.randint(1, 3)
                offered.append(now)
        taken = valid and len(started) - len(left) < 40 and rng.random() < take
        finished = received > len(left) and rng.random() < finish
        dut.offered.value, dut.taken.value, dut.finished.value = valid, taken, finished
        dut.taken_last.value = beats_left == 1 if valid else rng.random() < 0.5
        await RisingEdge(dut.clk)
        if finished:
            left.append(now)
        if taken:
            if len(started) == received:
                started.append(now)
            valid, beats_left = False, beats_left - 1
            received += not beats_left
        now += 1
    dut.finished.value = 0
    await ClockCycles(dut.clk, LAG + 1)
    latency = sum(end - begin + 1 for begin, end in zip(started, left, strict=True))
    gaps = zip(pairwise(left), offered[1:], strict=True)
    return latency, sum(end - before for (before, end), begin in gaps if begin <= before)


async def pulse(dut, signal):
    signal.value = 1
    await RisingEdge(dut.clk)
    signal.value = 0


@cocotb.test()
@cocotb.parametrize(offer=[1, 0.5, 0.05], take=[1, 0.3], finish=[1, 0.1])
async def counts_random_traffic(dut, offer, take, finish):
    await start(dut)
    rng = random.Random(0)
    for samples in (1, 2, 30):
        expected = await traffic(dut, rng, samples, offer=offer, take=take, finish=finish)
        assert (read(dut.latency), read(dut.interval)) == expected
        await ClockCycles(dut.clk, 5)
        assert (read(dut.latency), read(dut.interval)) == expected
        await pulse(dut, dut.clear)


@cocotb.test()
@cocotb.parametrize(wait=[0, 1, 5])
async def forgets_abandoned_samples(dut, wait):
    await start(dut)
    dut.offered.value = dut.taken.value = dut.taken_last.value = 1
    await ClockCycles(dut.clk, 3)
    dut.taken_last.value = 0
    await pulse(dut, dut.finished)
    dut.offered.value = dut.taken.value = 0
    await ClockCycles(dut.clk, wait)
    await pulse(dut, dut.abandon)
    await pulse(dut, dut.clear)
    expected = await traffic(dut, random.Random(1), 5, offer=1, take=0.5, finish=0.2)
    assert (read(dut.latency), read(dut.interval)) == expected


def test_counters(tmp_path):
    run_bench(Counters(), __name__, tmp_path)
