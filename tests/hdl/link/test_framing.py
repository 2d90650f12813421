"""The receiver behind the UART at its fastest, where a run of zeros has the least time."""

import zlib

import cocotb
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.uart.uart import UartSource

from spikefold.hdl.link.framing import Receiver
from spikefold.hdl.link.uart import Uart
from spikefold.program import wire
from tests.hdl.bench import read, run_bench, start

BAUD = 12_500_000
MESSAGE = bytes(200) + b"\xa4\xa5" + bytes(64) + b"\x01" + bytes(3) + b"\xa4\xe5"


class Front(wiring.Component):
    def __init__(self):
        super().__init__({"pin": In(1), "byte": Out(8), "valid": Out(1), "intact": Out(1)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.uart = uart = Uart(clock_hz=8 * BAUD, baud=BAUD)
        m.submodules.receiver = receiver = Receiver()
        wiring.connect(m, uart.rx, receiver.rx)
        m.d.comb += uart.pins.rx.eq(self.pin)
        for name in ("byte", "valid", "intact"):
            m.d.comb += getattr(self, name).eq(getattr(receiver.frame, name))
        return m


@cocotb.test(timeout_time=100, timeout_unit="us")
async def keeps_up_with_the_longest_runs_from_a_fast_sender(dut):
    await start(dut)
    source = UartSource(dut.pin, baud=BAUD * 1.025)
    await ClockCycles(dut.clk, 100)
    await source.write(2 * wire.frame(MESSAGE))
    for _ in range(2):
        received = bytearray()
        await RisingEdge(dut.clk)
        while not read(dut.intact):
            if read(dut.valid):
                received.append(read(dut.byte))
            await RisingEdge(dut.clk)
        assert received == MESSAGE + zlib.crc32(MESSAGE).to_bytes(4, "little")


def test_receiver(tmp_path):
    run_bench(Front(), __name__, tmp_path)
