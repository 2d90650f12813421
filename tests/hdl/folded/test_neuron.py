import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.neuron import Neuron, Scaler
from spikefold.network.folded import table_limits
from tests.hdl.bench import reset, start
from tests.hdl.folded.timeline import given_shape, load, packed, play, run_on_shape


@cocotb.test()
async def scales_each_total(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(0)
    top = 1 << shape.sum_bits - 1
    totals = [-top, top - 1, -1, -1, *rng.integers(-top, top, 40)]
    gains = [2**14, 2**14, 1, 0, *rng.integers(0, 2**14, 40)]
    biases = [-(2**16), 2**16 - 1, 0, 7, *rng.integers(-(2**16), 2**16, 40)]
    rows = zip(gains, biases, strict=True)
    await load(dut, "write", [packed(row, shape.node_fields.values()) for row in rows])
    cycles = [{"sums_due": n < 88 and n % 2 == 0, "sums_total": 12345} for n in range(100)]
    for n, total in enumerate(totals):
        cycles[2 * n + shape.block_cycles]["sums_total"] = total
    (drives,) = await play(dut, cycles, "drives_value")
    wanted = np.array(totals) * gains // 2**14 + biases
    seen = drives[shape.block_cycles + shape.drive_latency :: 2][:44]
    assert seen == [packed([drive], shape.drive_bits) for drive in wanted]


@cocotb.test()
async def runs_the_coupled_map(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(0)
    for decay in (0, 19875, 32000):
        table = rng.integers(*table_limits(shape.state_bits, decay), 1024, endpoint=True)
        await load(dut, "write_table", table)
        await load(dut, "write_decay", [decay])
        await reset(dut)
        cycles, state, states = [], 0, []
        for drive in [-1, 0, 15, 16, 8191, 8192, 2**16, -(2**16), *rng.integers(-999, 9999, 60)]:
            page = rng.integers(2)
            cycles.append(
                {"drives_value": drive, "drives_valid": 1, "operation_first_layer": not page}
            )
            cycles += [
                {"drives_value": 77, "drives_valid": 0, "operation_first_layer": page}
            ] * rng.integers(1, 3)
            state = state * decay // 2**15 + table[512 * page + min(max(drive // 16, 0), 511)]
            states.append(packed([state], shape.state_bits))
        valid, seen = await play(dut, cycles + [{}] * 5, "states_valid", "states_value")
        when = [
            n + 2 + shape.block_cycles for n, cycle in enumerate(cycles) if cycle["drives_valid"]
        ]
        assert np.flatnonzero(valid).tolist() == when and [seen[n] for n in when] == states


@pytest.mark.parametrize("changes", [{}, {"block_cycles": 2, "time_bits": 3}], ids=str)
@pytest.mark.parametrize(
    ("component", "testcase"), [(Scaler, "scales_each_total"), (Neuron, "runs_the_coupled_map")]
)
def test_neuron(component, testcase, changes, tmp_path):
    run_on_shape(component, __name__, tmp_path, testcase, **changes)
