"""From the output layer's drives to the result stream."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.folded.capacity import FoldedCapacity


class Results(wiring.Component):
    """Holds all of one sample's results after a reset, so that the datapath never stalls.

    A value is offered four cycles after it came, and at most every other cycle, as they come.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "value": In(signed(capacity.drive_bits)),
                "valid": In(1),
                "last": In(1),
                "result": Out(AxiStream(OUTPUT_BITS)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        rows, result = self._capacity.width, self.result
        layout = data.StructLayout({"value": self.value.shape(), "last": 1})
        m.submodules.memory = memory = ram(layout, rows)
        write, read = memory.write_port(), memory.read_port()

        stored, fetched = Signal(range(rows + 1)), Signal(range(rows + 1))
        m.d.comb += [write.addr.eq(stored), write.en.eq(self.valid)]
        m.d.comb += [write.data.value.eq(self.value), write.data.last.eq(self.last)]
        with m.If(self.valid):
            m.d.sync += stored.eq(stored + 1)

        # The oldest value waits behind the RAM, and moves on only once the one before has gone.
        holding = Signal()
        moves = holding & ~result.tvalid
        oldest, place = delayed(m, read.data), Mux(moves, fetched + 1, fetched)[: len(fetched)]
        m.d.comb += read.addr.eq(place)
        m.d.sync += [
            fetched.eq(place),
            holding.eq(delayed(m, stored != place, init=0)),
            result.tvalid.eq(Mux(result.tvalid, ~result.tready, holding)),
        ]
        with m.If(moves):
            m.d.sync += [result.tdata.eq(oldest.value), result.tlast.eq(oldest.last)]
        return m
