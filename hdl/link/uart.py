"""An 8N1 serial port."""

from itertools import count

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from spikefold.network.errors import OptionError

_LEAST_CYCLES_PER_BIT = 8  # Leaves the link time for its longest run of zeros between two bytes.
_LEAST_BAUD = 9600
_RATE_ERROR = 0.005


def check_rate(*, clock_hz: int, baud: int) -> None:
    fastest = clock_hz // _LEAST_CYCLES_PER_BIT
    if not _LEAST_BAUD <= baud <= fastest:
        raise OptionError(
            f"a clock of {clock_hz / 1e6:g} MHz carries {_LEAST_BAUD:,} to {fastest:,} baud, "
            f"not {baud:,}. Choose a rate in that range, or another clock."
        )


def _divider(ratio: float) -> tuple[int, int]:
    """The narrowest phase accumulator that overflows at this share of cycles: (bits, step)."""
    return next(
        (bits, step)
        for bits in count(1)
        if abs((step := round(ratio * 2**bits)) / 2**bits / ratio - 1) <= _RATE_ERROR
    )


class Uart(wiring.Component):
    """Bytes from ``pins.rx`` come out of ``rx``, and bytes into ``tx`` go out on ``pins.tx``.

    A received byte is offered until the next one starts, which can be half a bit later. ``error``
    pulses if it was not taken by then, or if a stop bit is missing.
    """

    def __init__(self, *, clock_hz: int, baud: int) -> None:
        check_rate(clock_hz=clock_hz, baud=baud)
        self._bits, self._step = _divider(baud / clock_hz)
        super().__init__(
            {
                "pins": Out(wiring.Signature({"rx": In(1, init=1), "tx": Out(1, init=1)})),
                "rx": Out(stream.Signature(8)),
                "tx": In(stream.Signature(8)),
                "error": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        self._receive(m)
        self._transmit(m)
        return m

    def _receive(self, m: Module) -> None:
        line, was_high = Signal(), Signal()
        m.submodules.synchronizer = FFSynchronizer(self.pins.rx, line, init=1)
        phase = Signal(self._bits + 1, reset_less=True)
        middle = phase[-1]
        busy, first = Signal(), Signal(reset_less=True)
        # It starts as ones, so the start bit marks the end when it reaches the bottom.
        shifter = Signal(9, reset_less=True)
        m.d.comb += self.rx.payload.eq(shifter[1:])
        m.d.sync += [was_high.eq(line), self.error.eq(0), phase.eq(phase[:-1] + self._step)]
        with m.If(self.rx.ready):
            m.d.sync += self.rx.valid.eq(0)

        with m.If(~busy):
            # Half a bit, less the cycle that sees the edge and the one that shows the overflow.
            m.d.sync += phase.eq((1 << (self._bits - 1)) + self._step * 3 // 2)
            with m.If(was_high & ~line):
                m.d.sync += [busy.eq(1), first.eq(1), shifter.eq(-1), self.rx.valid.eq(0)]
                m.d.sync += self.error.eq(self.rx.valid & ~self.rx.ready)
        with m.Elif(middle & shifter[0]):
            glitch = first & line
            m.d.sync += [shifter.eq(Cat(shifter[1:], line)), first.eq(0), busy.eq(~glitch)]
        with m.Elif(middle):
            m.d.sync += [busy.eq(0), self.rx.valid.eq(line), self.error.eq(~line)]

    def _transmit(self, m: Module) -> None:
        phase = Signal(self._bits + 1)
        # A one above the data is the stop bit, and only zeros follow it.
        shifter = Signal(9, reset_less=True)
        idle, started = Signal(init=1), Signal(reset_less=True)
        m.d.comb += self.tx.ready.eq(idle)
        m.d.sync += phase.eq(phase[:-1] + self._step)
        with m.If(idle):
            m.d.sync += [shifter.eq(Cat(self.tx.payload, 1)), started.eq(0)]
            m.d.sync += idle.eq(~self.tx.valid)
        with m.Elif(phase[-1]):
            m.d.sync += [self.pins.tx.eq(started & shifter[0]), started.eq(1)]
            with m.If(started):
                m.d.sync += [shifter.eq(shifter[1:]), idle.eq(shifter[1:] == 0)]
