# amaranth: UnusedElaboratable=no
"""The UART against cocotbext-uart, whose bit times owe nothing to our divider."""

import random

import cocotb
import pytest
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge, Timer
from cocotbext.uart import UartSink, UartSource

from spikefold.hdl.link.uart import Uart
from spikefold.network.errors import OptionError
from tests.hdl.bench import parameters, read, run_bench, start

CLOCK_HZ = 100_000_000
DATA = bytes([0x00, 0xFF, 0x55, 0x80, 0x01, *random.Random(0).randbytes(15)])


async def listen(dut, ready=1):
    """Start with an idle line. The two lists fill with received bytes and with errors."""
    await start(dut)
    dut.pins_rx.value, dut.rx_ready.value = 1, 1
    await bit_times(12)
    await RisingEdge(dut.clk)
    dut.rx_ready.value = ready
    received, errors = [], []

    async def watch():
        while True:
            await RisingEdge(dut.clk)
            if read(dut.rx_valid) and read(dut.rx_ready):
                received.append(read(dut.rx_payload))
            if read(dut.error):
                errors.append(get_sim_time())

    cocotb.start_soon(watch())
    return received, errors


def bit_times(count):
    return Timer(round(count * 1e9 / parameters()["baud"]), "ns")


async def send(dut, data, rate=1.0):
    source = UartSource(dut.pins_rx, baud=parameters()["baud"] * rate)
    await source.write(data)
    await source.wait()
    await bit_times(2)


@cocotb.test()
@cocotb.parametrize(rate=[0.975, 1.0, 1.025])
async def receives_back_to_back_from_a_sender_whose_clock_is_off(dut, rate):
    received, errors = await listen(dut)
    await send(dut, DATA, rate)
    assert (bytes(received), errors) == (DATA, [])


@cocotb.test()
async def transmits_with_no_gaps(dut):
    await listen(dut)
    baud = parameters()["baud"]
    sink, began = UartSink(dut.pins_tx, baud=baud), get_sim_time("ns")
    for byte in DATA:
        dut.tx_payload.value, dut.tx_valid.value = byte, 1
        await RisingEdge(dut.clk)
        while not read(dut.tx_ready):
            await RisingEdge(dut.clk)
    dut.tx_valid.value = 0
    bits = (get_sim_time("ns") - began) * baud / 1e9
    assert bits == pytest.approx(10 * (len(DATA) - 1), abs=2)
    await bit_times(12)
    assert sink.read_nowait() == DATA


@cocotb.test()
async def ignores_a_glitch_and_reports_a_break_once(dut):
    received, errors = await listen(dut)
    for low_bits, expected in ((0.25, 0), (35, 1)):
        dut.pins_rx.value = 0
        await bit_times(low_bits)
        dut.pins_rx.value = 1
        await bit_times(12)
        assert (received, len(errors)) == ([], expected)
    await send(dut, b"ok")
    assert bytes(received) == b"ok"


@cocotb.test()
async def reports_an_overrun(dut):
    received, errors = await listen(dut, ready=0)
    await send(dut, b"ab")
    dut.rx_ready.value = 1
    await ClockCycles(dut.clk, 3)
    assert (bytes(received), len(errors)) == (b"b", 1)


@pytest.mark.parametrize("baud", [12_500_000, 11_000_000, 3_000_000])
def test_uart(baud, tmp_path):
    run_bench(Uart(clock_hz=CLOCK_HZ, baud=baud), __name__, tmp_path, baud=baud)


@pytest.mark.parametrize("baud", [0, 3_000_001])
def test_a_rate_out_of_reach_is_refused_with_the_range(baud):
    with pytest.raises(OptionError, match="9,600 to 3,000,000 baud"):
        Uart(clock_hz=24_000_000, baud=baud)
