"""The core under cocotbext-axi's bus models, which share nothing with our own drivers."""

import random

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

from spikefold.program.capacity import core_for
from spikefold.program.image import packets
from spikefold.program.ttfs import TtfsCapacity
from spikefold.sim.rig import TOP
from spikefold.sim.stimulus import random_codes
from tests.hdl.bench import run_verilog_bench, start
from tests.networks import random_network
from tests.sim.cores import core_text

NETWORKS = [random_network([45, 14, 6]), random_network([30, 5, 9, 11], time_bits=3, seed=1)]
CAPACITY = TtfsCapacity.holding(NETWORKS, lanes=8, banks=4)


def pauses(seed):
    rng = random.Random(seed)
    while True:
        yield rng.random() < 0.4


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def runs_one_network_after_another(dut):
    program, sample, result = models = [
        model(AxiStreamBus.from_prefix(dut, name), dut.clk, dut.rst)
        for model, name in (
            (AxiStreamSource, "program"),
            (AxiStreamSource, "sample"),
            (AxiStreamSink, "result"),
        )
    ]
    await start(dut)
    for seed, model in enumerate(models):
        model.set_pause_generator(pauses(seed))

    for network in NETWORKS:
        for packet in packets(CAPACITY.compile(network), CAPACITY.port_bytes, 128):
            await program.send(packet)
        await program.wait()
        codes = random_codes(network.encoding, 6)
        for packed in CAPACITY.pack(codes):
            await sample.send(packed.tobytes())
        for expected in network.evaluate(codes)[network.nodes[-1].name]:
            frame = await result.recv()
            assert np.frombuffer(bytes(frame), "<i4").tolist() == expected.tolist()

        # The next program must abandon this sample, which is in the middle of its first layer.
        await sample.send(packed.tobytes())
        await sample.wait()
    await program.send(packet)
    await ClockCycles(dut.clk, core_for(CAPACITY).cycle_bound(network))
    assert result.empty() and result.idle()


def test_under_cocotbext_axi(tmp_path):
    source = tmp_path / "core.v"
    source.write_text(core_text(CAPACITY))
    run_verilog_bench([source], TOP, __name__, tmp_path, inputs=["clear_counters"])
