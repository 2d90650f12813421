"""The output stage: from a tile's results to the result stream."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import Style, ram
from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.widths import address_bits


class Output(wiring.Component):
    """Holds one tile's results, so that fire never stalls, and sends one of them in each beat.

    The first beat shows three cycles after ``results.sendable``. ``release`` pulses when the last
    result has been read, to ask for the next tile.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "results": In(signatures.results(capacity)),
                "result": Out(AxiStream(OUTPUT_BITS)),
                "release": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, results, result = self._capacity, self.results, self.result
        rows = max(capacity.groups, 2)
        small: Style = "distributed" if capacity.lut_ram else "registers"
        style: Style = "block" if capacity.output_in_block_ram else small
        m.submodules.memory = memory = ram(results.values.shape(), rows, style)
        write, read = memory.write_port(), memory.read_port()

        row = Signal(range(rows))
        m.d.comb += [write.addr.eq(row), write.data.eq(results.values), write.en.eq(results.valid)]
        m.d.sync += row.eq(Mux(self.release, 0, row + results.valid))

        lane = Signal(address_bits(capacity.lanes))
        reading, holding, last, spiking = (Signal() for _ in range(4))
        bank = Signal(capacity.tree_levels)
        moves = ~result.tvalid | result.tready
        final = lane == results.last_result
        m.d.comb += [read.addr.eq(lane >> capacity.tree_levels), read.en.eq(moves)]
        m.d.sync += self.release.eq(moves & reading & final)
        with m.If(moves):
            value = read.data[bank]
            m.d.sync += [
                holding.eq(reading),
                bank.eq(lane),
                last.eq(final & results.last),
                spiking.eq(results.spiking),
                result.tvalid.eq(holding),
                result.tlast.eq(holding & last),
                result.tdata.eq(Mux(holding, Mux(spiking, value[: capacity.time_bits], value), 0)),
            ]
            with m.If(reading):
                m.d.sync += [lane.eq(Mux(final, 0, lane + 1)), reading.eq(~final)]
        with m.If(results.sendable):
            m.d.sync += reading.eq(1)
        return m
