"""Packets of rows in, writes to memories out."""

import random
from itertools import repeat

import cocotb
import numpy as np
import pytest
from cocotb.triggers import ClockCycles, RisingEdge

from spikefold.hdl.loader import Loader
from spikefold.program.image import Image, packets
from spikefold.sim.streams import Source, random_stalls
from tests.hdl.bench import parameters, read, reset, run_bench, start

# Rows of less than a beat, of exactly one and two, and of one bit more.
MEMORIES = {0: (5, 3), 1: (32, 16), 2: (64, 2), 3: (65, 9), 7: (128, 5), 200: (200, 300)}


def random_image(rng, memory):
    """An image, and the writes that it stands for."""
    bits, rows = MEMORIES[memory]
    values = [rng.getrandbits(bits) for _ in range(rows)]
    content = [list(value.to_bytes(-(-bits // 8), "little")) for value in values]
    writes = [(memory, row, value) for row, value in enumerate(values)]
    return Image(memory, np.array(content, np.uint8)), writes


async def watch(dut, writes):
    ports = {
        memory: [getattr(dut, f"write{memory}_{name}") for name in ("en", "addr", "data")]
        for memory in MEMORIES
    }
    while True:
        await RisingEdge(dut.clk)
        for memory, (enable, address, data) in ports.items():
            if read(enable):
                assert read(dut.busy)
                writes.append((memory, read(address), read(data)))


async def begin(dut):
    await start(dut)
    cocotb.start_soon(watch(dut, writes := []))
    return Source(dut, "program"), parameters()["port_bits"] // 8, writes


@cocotb.test()
@cocotb.parametrize(stalled=[False, True], limit=[40, 100, 1 << 20])
async def writes_each_row_once(dut, stalled, limit):
    source, port_bytes, writes = await begin(dut)
    source.stalls = random_stalls(limit) if stalled else repeat(0)
    rng = random.Random(limit)
    order = rng.sample(list(MEMORIES), len(MEMORIES))
    images, expected = zip(*(random_image(rng, memory) for memory in order), strict=True)
    await source.send(packets(images, port_bytes, limit))
    await ClockCycles(dut.clk, 4)
    assert writes == [write for image in expected for write in image]
    assert not read(dut.busy)


@cocotb.test()
async def recovers_from_broken_packets(dut):
    source, port_bytes, writes = await begin(dut)
    image, expected = random_image(random.Random(0), 3)
    (packet,) = packets([image], port_bytes)
    (stray,) = packets([Image(9, image.rows)], port_bytes)
    header_only, part_of_a_row = packet[:port_bytes], packet[: 2 * port_bytes]
    await source.send([header_only, part_of_a_row, stray, packet])

    sending = cocotb.start_soon(source.send([packet]))
    await ClockCycles(dut.clk, 2)
    sending.cancel()
    await sending.complete
    source.idle()
    await reset(dut)
    await source.send([packet])
    await ClockCycles(dut.clk, 4)
    assert writes == expected * 2


@pytest.mark.parametrize("port_bits", [32, 64])
def test_loader(port_bits, tmp_path):
    loader = Loader(port_bits=port_bits, memories=MEMORIES)
    run_bench(loader, __name__, tmp_path, port_bits=port_bits)
