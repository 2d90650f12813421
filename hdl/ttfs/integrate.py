"""The integrate stage, or the neurons' first phase: weight memories, lanes and their shadows."""

from amaranth import Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.adding import AddingLanes
from spikefold.hdl.ttfs.multiplying import MultiplyingLanes
from spikefold.program.ttfs.capacity import ZERO_ROW, Memory, TtfsCapacity


class Bank(wiring.Component):
    """One bank's weights, in offset binary. ``weights`` follows ``row`` by three cycles."""

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.WEIGHTS])),
                "row": In(range(capacity.weight_rows)),
                "weights": Out(data.ArrayLayout(capacity.lane_weight_bits, capacity.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        spram = self._capacity.spram
        m.submodules.memory = memory = ram(
            *self._capacity.memories[Memory.WEIGHTS], "huge" if spram else "block"
        )
        write, read = memory.write_port(), memory.read_port()
        drive(m, write, self.write)
        row = delayed(m, self.row)
        if spram:  # SPRAM has one port, so writes and reads share an address.
            m.d.comb += [write.addr.eq(read.addr), read.en.eq(~self.write.en)]
            row = Mux(self.write.en, self.write.addr, row)
        # Block RAM is slow to answer, so register it before any logic.
        m.d.comb += [read.addr.eq(row), self.weights.eq(delayed(m, read.data))]
        return m


class Integrate(wiring.Component):
    """Reads the weights for each step, and gives them to lanes that add or that multiply.

    A finished tile's potentials are copied into shadow registers, so the next tile can start at
    once. The shadows then shift towards the fire stage, by one group of lanes in each cycle.

    ``drain.start`` comes ``sum_cycles + 1`` cycles after ``step.fire``.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        write = row_write(*capacity.memories[Memory.WEIGHTS])
        super().__init__(
            {
                "writes": In(write).array(capacity.banks),
                "step": In(signatures.step(capacity)),
                "drain": Out(signatures.drain(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, step = self._capacity, self.step
        kind = MultiplyingLanes if capacity.multiplies else AddingLanes
        m.submodules.lanes = lanes = kind(capacity)
        wiring.connect(m, wiring.flipped(step), lanes.step)
        for number in range(capacity.banks):
            m.submodules[f"bank{number}"] = bank = Bank(capacity)
            wiring.connect(m, wiring.flipped(self.writes[number]), bank.write)
            row = step.weight_row + step.indices[number]
            m.d.comb += bank.row.eq(Mux(step.valid[number], row, ZERO_ROW))
            m.d.comb += lanes.rows[number].eq(bank.weights)

        m.d.comb += self.drain.start.eq(delayed(m, step.fire, capacity.sum_cycles + 1, init=0))
        m.d.comb += lanes.taken.eq(delayed(m, self.drain.start, init=1))
        for bank_number, drained in enumerate(self.drain.potentials):
            shadow = 0
            for lane in reversed(range(bank_number, capacity.lanes, capacity.banks)):
                shadow = delayed(m, Mux(lanes.taken, lanes.potentials[lane], shadow), name="shadow")
            m.d.comb += drained.eq(shadow)
        return m
