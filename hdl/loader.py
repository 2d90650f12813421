"""The program port, which writes the rows in each packet to one of the core's memories."""

from collections.abc import Mapping

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import WritePort
from amaranth.lib.wiring import In, Out

from spikefold.hdl.ports import AxiStream
from spikefold.program.image import HEADER


def row_write(bits: int, rows: int) -> wiring.Signature:
    """One memory's write port, seen from the loader."""
    return wiring.Signature({"addr": Out(range(rows)), "data": Out(bits), "en": Out(1)})


def drive(m: Module, port: WritePort, write: wiring.PureInterface) -> None:
    """Let a :func:`row_write` interface drive a memory's write port."""
    m.d.comb += [port.addr.eq(write.addr), port.data.eq(write.data), port.en.eq(write.en)]


class Loader(wiring.Component):
    """Gathers beats into rows in one shift register, which all the memories share.

    ``memories`` maps each memory's number to its (bits, rows), and ``write<number>`` is its write
    port. A row is written two cycles after its last beat. ``busy`` is high from a packet's first
    beat until then, and the core holds itself in reset meanwhile. The loader never stalls.
    """

    def __init__(self, *, port_bits: int, memories: Mapping[int, tuple[int, int]]) -> None:
        self._port_bits = port_bits
        self._memories = memories
        writes = {f"write{number}": Out(row_write(*shape)) for number, shape in memories.items()}
        super().__init__({"program": In(AxiStream(port_bits)), "busy": Out(1), **writes})

    def write(self, memory: int) -> wiring.PureInterface:
        return getattr(self, f"write{memory}")

    def elaborate(self, platform: None) -> Module:
        m = Module()
        width = self._port_bits
        beats = {number: -(-bits // width) for number, (bits, _) in self._memories.items()}

        beat = Signal(width, reset_less=True)
        valid, last = Signal(), Signal(reset_less=True)
        m.d.comb += self.program.tready.eq(1)
        m.d.sync += [
            beat.eq(self.program.tdata),
            valid.eq(self.program.tvalid),
            last.eq(self.program.tlast),
        ]

        header = data.StructLayout(HEADER)(beat[: sum(HEADER.values())])
        in_packet = Signal()  # The header has been taken, and rows follow.
        shifter = Signal(max(beats.values()) * width, reset_less=True)
        selected = Signal(len(beats), reset_less=True)
        # The beats of this row so far, and their count at the row's last beat.
        taken, row_end = (Signal(range(max(beats.values())), reset_less=True) for _ in range(2))
        row = Signal(range(max(rows for _, rows in self._memories.values())), reset_less=True)
        writing = Signal(len(beats))

        m.d.sync += [writing.eq(0), self.busy.eq(self.program.tvalid | valid | in_packet)]
        with m.If(writing.any()):
            m.d.sync += row.eq(row + 1)
        with m.If(valid):
            m.d.sync += [in_packet.eq(~last), shifter.eq(Cat(shifter[width:], beat))]
            with m.If(in_packet):
                m.d.sync += taken.eq(taken + 1)
                with m.If(taken == row_end):
                    m.d.sync += [writing.eq(selected), taken.eq(0)]
            with m.Else():
                m.d.sync += [
                    selected.eq(Cat(header.memory == number for number in beats)),
                    row.eq(header.row),
                    taken.eq(0),
                ]
                for number, count in beats.items():
                    with m.If(header.memory == number):
                        m.d.sync += row_end.eq(count - 1)

        for enable, (number, count) in zip(writing, beats.items(), strict=True):
            write = self.write(number)
            m.d.comb += [
                write.addr.eq(row),
                write.data.eq(shifter[-count * width :]),
                write.en.eq(enable),
            ]
        return m
