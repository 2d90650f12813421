import cocotb
import pytest

from spikefold.hdl.folded import Core
from spikefold.program.capacity import core_for
from spikefold.program.folded import FoldedCapacity
from spikefold.program.image import packets
from spikefold.sim.clock import doze
from spikefold.sim.driver import CoreDriver
from spikefold.sim.stimulus import random_codes
from tests.folded_networks import random_folded
from tests.hdl.bench import parameters, run_bench
from tests.hdl.folded.timeline import play

NETWORK = random_folded([9, 5, 4, 2], loops=4)
OUTPUTS = ("program_tready", "sample_tready", "result_tvalid", "result_tdata", "result_tlast")


@cocotb.test()
async def a_reset_or_a_packet_in_any_cycle_abandons_the_sample(dut):
    capacity, driver = FoldedCapacity.holding([NETWORK], **parameters()["shape"]), CoreDriver(dut)
    await driver.start()
    for values in await play(dut, [{}] * 40, *OUTPUTS, "latency_cycles", "interval_cycles"):
        assert None not in values, "X before any program"

    program = list(packets(capacity.compile(NETWORK), capacity.port_bytes))
    await driver.load(program)
    codes = random_codes(NETWORK.encoding, 2, density=0.8)
    abandoned, sample = (row.tobytes() for row in capacity.pack(codes))
    expected = NETWORK.evaluate(codes)[NETWORK.nodes[-1].name][1].tolist()

    async def check():
        (answer,) = await driver.exchange(
            [sample], outputs=2, bound=core_for(capacity).cycle_bound(NETWORK)
        )
        assert answer.outputs == expected

    await check()
    for cycles in range(1, driver.latency + 12):
        await driver.interrupt([abandoned], cycles)
        await check()

        sending = cocotb.start_soon(driver.sample.send([abandoned]))
        await doze(dut.clk, cycles)
        sending.cancel()
        await sending.complete
        driver.sample.idle()
        await driver.load([min(program, key=len)])
        await doze(dut.clk, 3)
        await check()


@pytest.mark.parametrize("shape", [{"lanes": 1}, {"lanes": 4, "block_cycles": 2}], ids=str)
def test_core(shape, tmp_path):
    run_bench(Core(FoldedCapacity.holding([NETWORK], **shape)), __name__, tmp_path, shape=shape)
