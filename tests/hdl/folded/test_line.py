import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.line import DelayLine
from tests.hdl.bench import start
from tests.hdl.folded.timeline import given_shape, load, packed, play, run_on_shape


@cocotb.test()
async def gives_each_tap_the_state_of_its_delay_ago(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(0)
    (wiping,) = await play(dut, [{}] * 20, "wiping")
    assert wiping == [1] * 16 + [0] * 4
    delays = rng.integers(1, 16, (4, shape.lanes))
    await load(dut, "write", [packed(row, 4) for row in delays])

    history = [0] * 16
    for _ in range(40):  # More than twice round the ring.
        steps = [{"states_valid": 0, "operation_tap": 1, "operation_row": row} for row in range(4)]
        steps[-1] |= {"operation_ends_node": 1, "operation_moving": (moving := rng.random() < 0.9)}
        idle = [{"operation_tap": 0, "operation_ends_node": 0}] * 7
        lanes = await play(dut, steps + idle, *(f"values_{n}" for n in range(shape.lanes)))
        for values, own in zip(lanes, delays.T, strict=True):
            wanted = [packed([history[-delay]], shape.state_bits) for delay in own]
            assert values[shape.operand_latency - 1 :][:6] == [0, *wanted, 0]
        if moving:
            history.append(rng.integers(-2048, 2048))
            await play(dut, [{"states_value": history[-1], "states_valid": 1}])


@pytest.mark.parametrize("changes", [{}, {"lanes": 3, "block_cycles": 2, "lut_ram": 1}], ids=str)
def test_delay_line(changes, tmp_path):
    run_on_shape(DelayLine, __name__, tmp_path, **changes)
