from itertools import chain, repeat

import cocotb
import numpy as np

from spikefold.hdl.folded.results import Results
from spikefold.sim.streams import Sink, random_stalls
from tests.hdl.bench import read, reset, start
from tests.hdl.folded.timeline import given_shape, play, run_on_shape


@cocotb.test()
async def holds_a_whole_sample(dut):
    await start(dut)
    shape, sink, rng = given_shape(), Sink(dut, "result"), np.random.default_rng(0)
    assert read(dut.result_tdata) == read(dut.result_tlast) == 0
    top, count = 1 << shape.drive_bits - 1, shape.width
    for sink.stalls in (random_stalls(0), chain([100], repeat(0)), repeat(0)):
        values = [-top, top - 1, *rng.integers(-top, top, count - 2)]
        receiving = cocotb.start_soon(sink.receive(count))
        for n, value in enumerate(values, 1):
            drive = {"drives_value": value, "drives_valid": 1, "drives_last": n == count}
            await play(dut, [drive | {"operation_emit": 1}, {"drives_valid": 0}])
        packet = await receiving
        assert packet.beats == [value % 2**32 for value in values]
        await sink.expect_silence(10)
        await reset(dut)
    assert packet.last - packet.first == 2 * (count - 1)


def test_results(tmp_path):
    run_on_shape(Results, __name__, tmp_path)
