"""From the output layer's drives to the result stream."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.folded.capacity import FoldedCapacity


class Results(wiring.Component):
    """Holds all of one sample's results, so that the datapath never stalls. A reset empties it.

    A result is offered four cycles after its drive. Both come at most every other cycle.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "operation": In(signatures.operations(capacity)),
                "drives": In(signatures.drives(capacity)),
                "result": Out(AxiStream(OUTPUT_BITS)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        rows, drives, result = self._capacity.width, self.drives, self.result
        layout = data.StructLayout({"value": drives.value.shape(), "last": 1})
        m.submodules.memory = memory = ram(layout, rows)
        write, read = memory.write_port(), memory.read_port()

        stored, fetched = Signal(range(rows + 1)), Signal(range(rows + 1))
        m.d.comb += [write.addr.eq(stored), write.en.eq(drives.valid & self.operation.emit)]
        m.d.comb += [write.data.value.eq(drives.value), write.data.last.eq(drives.last)]
        with m.If(write.en):
            m.d.sync += stored.eq(stored + 1)

        # The oldest result waits behind the RAM until the stream has taken the one before it.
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
