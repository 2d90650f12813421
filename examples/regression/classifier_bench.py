"""The cocotb tests. They run inside the simulator, and test_classifier.py starts each."""

from pathlib import Path

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, RisingEdge

import spikefold as sf
from spikefold.program.manifest import Manifest
from spikefold.sim.bench import CoreBench
from spikefold.sim.ports import Ports
from spikefold.sim.simulator import parameters
from spikefold.sim.stimulus import corner_cases, random_codes


def set_up(dut):
    folder = Path(parameters()["design"])
    manifest = Manifest.read(folder)
    ports = Ports(
        dut,
        clk="aclk",
        rst="aresetn",
        active_low=True,
        program="s_axis_config",
        sample="s_axis",
        result="m_axis",
    )
    networks = [sf.load(folder / path) for path in manifest.networks]
    return CoreBench(ports, manifest.capacity), networks


@cocotb.test()
async def labels(dut):
    """The bench checks the scores, which leaves only this design's own logic to check."""
    bench, (network, _) = set_up(dut)
    seen = []

    async def collect():
        while True:
            await RisingEdge(dut.aclk)
            if dut.label_valid.value:
                seen.append(int(dut.label.value))

    async with bench:
        cocotb.start_soon(collect())
        await bench.load(network)
        x = np.random.default_rng(1).random((12, *network.encoding.shape))
        scores = await bench.run(network.encoding.encode(x))
        await ClockCycles(dut.aclk, 2)
        assert seen == scores.argmax(axis=1).tolist()
        assert len(set(seen)) > 1


@cocotb.test()
async def corners(dut):
    bench, (network, _) = set_up(dut)
    async with bench:
        await bench.load(network)
        await bench.run(list(corner_cases(network.encoding).values()))


@cocotb.test()
async def stalls(dut):
    bench, networks = set_up(dut)
    async with bench:
        for seed, network in enumerate(networks):
            await bench.load(network, seed=seed)
            await bench.run(random_codes(network.encoding, 8, seed), seed=seed)


@cocotb.test()
async def resets(dut):
    bench, (network, _) = set_up(dut)
    codes = random_codes(network.encoding, 1)
    async with bench:
        await bench.load(network)
        await bench.run(codes)
        latency = bench.driver.latency
        for cycles in (*range(1, latency, 7), 2 * latency):
            await bench.interrupt(codes, after=cycles)
            await bench.run(codes)
