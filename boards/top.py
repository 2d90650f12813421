"""The top level of a board: clock, reset, UART and LEDs round the link."""

import math

from amaranth import ClockDomain, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from spikefold.boards.board import Board
from spikefold.boards.part import OSCILLATOR, UART_RX
from spikefold.boards.pll import Pll
from spikefold.hdl.link import Uart


class Top(wiring.Component):
    """A port for each of the board's pins. All logic runs on the PLL's clock.

    Reset lasts until the PLL has stayed locked for the family's delay, and returns if it unlocks.
    The heartbeat LED blinks about once a second while it is locked, and the error LED lights for
    a second or so after a damaged byte or frame.
    """

    def __init__(self, *, board: Board, pll: Pll, baud: int, link: wiring.Component) -> None:
        self._board = board
        self._pll = pll
        self._uart = Uart(clock_hz=pll.output_hz, baud=baud)
        self._link = link
        super().__init__(
            {
                port: In(1) if port in (OSCILLATOR, UART_RX) else Out(1)
                for port in board.pins.by_port
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        pins, clock_hz = self._board.pins, self._pll.output_hz

        m.domains.sync = sync = ClockDomain(local=True)
        pll_locked, locked = Signal(), Signal()
        m.submodules.pll = self._pll.instance(
            pin=pins.oscillator, oscillator=self.oscillator, clock=sync.clk, locked=pll_locked
        )
        m.submodules.lock = FFSynchronizer(pll_locked, locked)

        # One counter times both the reset and the heartbeat.
        uptime = Signal(round(math.log2(clock_hz)), reset_less=True)
        settled = uptime[math.ceil(math.log2(self._board.part.reset_us * clock_hz / 1e6))]
        reset = Signal(init=1, reset_less=True)
        with m.If(locked):
            m.d.sync += [uptime.eq(uptime + 1), reset.eq(reset & ~settled)]
        with m.Else():
            m.d.sync += [uptime.eq(0), reset.eq(1)]
        m.d.comb += sync.rst.eq(reset)

        m.submodules.uart = uart = self._uart
        m.submodules.link = link = self._link
        wiring.connect(m, uart.rx, link.rx)
        wiring.connect(m, link.tx, uart.tx)
        m.d.comb += [uart.rx_pin.eq(self.uart_rx), self.uart_tx.eq(uart.tx_pin)]

        # An error is a pulse, so it is held until the second heartbeat after it.
        heartbeat, was_beating, recent_errors = uptime[-1], Signal(), Signal(2)
        m.d.sync += was_beating.eq(heartbeat)
        with m.If(link.error | uart.error):
            m.d.sync += recent_errors.eq(0b11)
        with m.Elif(heartbeat & ~was_beating):
            m.d.sync += recent_errors.eq(recent_errors >> 1)

        lit = {"heartbeat_led": heartbeat, "error_led": recent_errors[0]}
        for port, led in pins.leds.items():
            m.d.comb += getattr(self, port).eq(lit[port] ^ (led.active == "low"))
        for port in pins.ties:
            m.d.comb += getattr(self, port).eq(1)
        return m
