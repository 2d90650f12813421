import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.lanes import Lanes
from tests.hdl.bench import start
from tests.hdl.folded.timeline import given_shape, packed, play, run_on_shape


def tapped(values):
    return {f"values_{lane}": value for lane, value in enumerate(values)}


async def check(dut, shape, cycles, totals):
    """The operations come before their operands, which ``cycles`` describes."""
    idle = {"code": 0, "flush": 0} | tapped([0] * shape.lanes)
    timeline = [*[idle | {"flush": 1}] * 6, *(idle | c for c in cycles), *[idle] * 10]
    ends = [6 + n for n, cycle in enumerate(cycles) if cycle.get("ends_node")]
    timeline = [
        inputs | {"operation_ends_node": n + shape.operand_latency in ends}
        for n, inputs in enumerate(timeline)
    ]
    due, valid, seen = await play(dut, timeline, "sums_due", "sums_valid", "sums_total")
    ends = [n + shape.sum_latency for n in ends]
    assert np.flatnonzero(valid).tolist() == ends
    assert np.flatnonzero(due).tolist() == [n - shape.block_cycles for n in ends]
    assert [seen[n] for n in ends] == [packed([total], shape.sum_bits) for total in totals]


@cocotb.test()
async def sums_each_lane_alone_in_the_first_layer(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(0)
    cycles, totals = [], []
    for _ in range(3):
        weights, codes = rng.integers(-128, 128, (7, shape.lanes)), rng.integers(0, 256, 7)
        for row, code in zip(weights, codes, strict=True):
            cycles.append({"operation_first_layer": 1, "weights": packed(row, 8), "code": code})
        cycles[-1]["ends_node"] = 1
        cycles += [{}, {"ends_node": 1}] * (shape.lanes - 1)
        totals += list(codes @ weights)
    await check(dut, shape, cycles, totals)


@cocotb.test()
async def sums_over_the_lanes_in_later_layers(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(1)
    cycles, totals = [], []
    for steps in (2, 2, 3, 2, 3):
        weights = rng.choice([-128, 127, 3, -1], (steps, shape.lanes))
        values = rng.choice([-2048, 2047, 5, -1], (steps, shape.lanes))
        for row, states in zip(weights, values, strict=True):
            cycles.append({"weights": packed(row, 8)} | tapped(states))
        cycles[-1]["ends_node"] = 1
        totals.append(np.vdot(weights, values))
    await check(dut, shape, cycles, totals)


@pytest.mark.parametrize("changes", [{}, {"lanes": 5, "block_cycles": 2}], ids=str)
def test_lanes(changes, tmp_path):
    run_on_shape(Lanes, __name__, tmp_path, **changes)
