"""Between the line's bytes and messages: stuffing and CRCs, as :mod:`spikefold.program.wire`."""

import zlib
from functools import reduce
from operator import xor

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from spikefold.program.link import CRC_BYTES
from spikefold.program.wire import CRC_RESIDUE, END, ESCAPE, FLIP, LONGEST_RUN

_ONES = 0xFFFF_FFFF


def _next_crc(m: Module, crc: Value, mixed: Value) -> Value:
    """The register after one byte, where ``mixed`` is that byte XOR the register's lowest.

    Written on whole words, it maps to fewer LUTs than ``amaranth.lib.crc`` and simulates faster.
    """
    feedback = Signal(8)
    m.d.comb += feedback.eq(mixed)
    columns = (Const(zlib.crc32(bytes([1 << n]), _ONES) ^ _ONES, 32) for n in range(8))
    terms = (Mux(bit, column, 0) for bit, column in zip(feedback, columns, strict=True))
    return reduce(xor, terms) ^ crc[8:]


def _is_special(byte: Value) -> Value:
    return byte[1:] == END >> 1


class Receiver(wiring.Component):
    """Gives a frame's bytes, its CRC included, at up to one a cycle.

    ``end`` follows the last byte, and ``intact`` pulses in the cycle after it if the CRC was
    right. No byte comes for two cycles after ``end``. ``restart`` comes with an ``end``.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "rx": In(stream.Signature(8)),
                "byte": Out(8),
                "valid": Out(1),
                "end": Out(1),
                "intact": Out(1),
                "restart": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        code = self.rx.payload
        byte = Signal(8, reset_less=True)
        escaped, pausing = Signal(), Signal()
        # It counts down through zero, and its sign then says that the run is over.
        zeros = Signal(range(-1, LONGEST_RUN), init=-1)
        in_run = ~zeros[-1]
        m.d.comb += [self.byte.eq(byte), self.rx.ready.eq(~in_run & ~pausing)]

        taken, special = self.rx.valid & self.rx.ready, _is_special(code)
        ends, counts = special & (code[0] == END & 1), escaped & (code < LONGEST_RUN)
        m.d.sync += [
            byte.eq(Mux(in_run, 0, code ^ Mux(escaped, FLIP, 0))),
            self.valid.eq(in_run | taken & ~special & ~counts),
            self.end.eq(taken & ends),
            self.restart.eq(taken & ends & escaped),
            pausing.eq(taken & ends | self.end),
            zeros.eq(Mux(in_run, zeros - 1, code[: len(zeros) - 1])),
        ]
        with m.If(~in_run):
            m.d.sync += zeros[-1].eq(~(taken & counts))
        with m.If(taken):
            m.d.sync += escaped.eq(special & ~ends)

        crc = Signal(32, reset_less=True)
        fresh = Signal(init=1)
        following = _next_crc(m, crc, crc[:8] ^ byte)
        m.d.sync += [fresh.eq(self.end), self.intact.eq(self.end & (crc == CRC_RESIDUE ^ _ONES))]
        with m.If(fresh):
            m.d.sync += crc.eq(_ONES)
        with m.Elif(self.valid):
            m.d.sync += crc.eq(following)
        return m


class Sender(wiring.Component):
    """Frames the bytes of ``i``, at up to one in three cycles.

    A pulse on ``close``, after a message's last byte was taken, sends the CRC and the end mark.
    A reset sends an end mark too, so that a frame cut short does not spoil the next.
    """

    def __init__(self) -> None:
        super().__init__(
            {"i": In(stream.Signature(8)), "close": In(1), "tx": Out(stream.Signature(8))}
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        byte, crc = Signal(8, reset_less=True), Signal(32, reset_less=True)
        empty, loaded, sending = Signal(), Signal(), Signal(init=1)
        escaping, flipped, ending = Signal(), Signal(), Signal(init=1)
        closing, in_crc = Signal(), Signal(reset_less=True)
        sent = Signal(range(CRC_BYTES + 1))
        crc_sent = sent[-1]

        m.d.comb += [
            self.i.ready.eq(empty & ~closing),
            self.tx.valid.eq(sending),
            self.tx.payload.eq(
                Mux(escaping | ending, Mux(ending, END, ESCAPE), byte ^ Mux(flipped, FLIP, 0))
            ),
        ]
        m.d.sync += loaded.eq(0)
        with m.If(empty):
            m.d.sync += [byte.eq(Mux(closing, ~crc[:8], self.i.payload)), in_crc.eq(closing)]
            with m.If(closing | self.i.valid):
                m.d.sync += [empty.eq(0), loaded.eq(1)]
        with m.If(loaded):
            m.d.sync += [sending.eq(1), escaping.eq(_is_special(byte)), ending.eq(crc_sent)]
            m.d.sync += sent.eq(sent + in_crc)
            with m.If(crc_sent):
                m.d.sync += [sent.eq(0), closing.eq(0)]
        with m.If(sending & self.tx.ready):
            again = escaping & ~ending
            m.d.sync += [escaping.eq(0), flipped.eq(again), sending.eq(again), empty.eq(~again)]
            m.d.sync += ending.eq(0)
        with m.If(self.close):
            m.d.sync += closing.eq(1)

        # With no feedback the register only shifts, which brings its next byte down.
        following = _next_crc(m, crc, Mux(in_crc, 0, crc[:8] ^ byte))
        with m.If(ending):
            m.d.sync += crc.eq(_ONES)
        with m.Elif(loaded):
            m.d.sync += crc.eq(following)
        return m
