"""Feeds a stage with its descriptors, in a loop."""

from collections.abc import Mapping

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import decremented, delayed


def descriptors(fields: Mapping[str, int]) -> stream.Signature:
    return stream.Signature(data.StructLayout(fields))


class Sequencer(wiring.Component):
    """Offers a memory's rows in turn, and starts again after a row whose ``last`` field is set.

    Each stage of the core has its own sequencer, so no descriptor has to travel down the pipeline.
    A new row can be offered at most every third cycle. A row with ``repeats`` is offered again with
    no delay, as :mod:`spikefold.program.ttfs.descriptors` describes.
    """

    def __init__(self, *, fields: Mapping[str, int], rows: int) -> None:
        self._bits, self._rows = sum(fields.values()), rows
        super().__init__({"write": In(row_write(self._bits, rows)), "o": Out(descriptors(fields))})

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.memory = memory = ram(self.o.payload.shape(), self._rows)
        drive(m, memory.write_port(), self.write)
        read = memory.read_port()

        row = Signal(range(self._rows))
        current = Signal(self.o.payload.shape(), reset_less=True)
        fetched = Signal()
        following = delayed(m, read.data)  # Block RAM is slow to answer, so no logic follows it.
        final = current.repeats == 0
        vacant = ~self.o.valid | self.o.ready & final
        take = fetched & vacant
        stepping = delayed(m, take, init=0)
        fetching = delayed(m, stepping | delayed(m, Const(0), init=1), init=0)

        m.d.comb += read.addr.eq(Mux(stepping & current.last, 0, row + stepping))
        m.d.comb += self.o.payload.eq(current)
        fields = dict(self.o.payload.shape())
        for flag in sorted(fields.keys() & {"last", "close", "pause"}):
            m.d.comb += self.o.payload[flag].eq(current[flag] & final)
        m.d.sync += [row.eq(read.addr), fetched.eq(fetching | fetched & ~take)]
        with m.If(vacant):
            m.d.sync += [current.eq(following), self.o.valid.eq(fetched)]
        with m.Elif(self.o.ready):
            m.d.sync += current.repeats.eq(decremented(current.repeats))
            if "address" in fields:
                m.d.sync += current.address.eq(current.address + current.stride)
        return m
