"""The integrate stage, or the neurons' first phase: weight memories, lanes and their shadows."""

from amaranth import Cat, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram, set_rows
from spikefold.hdl.pipeline import delayed, is_below
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.adding import AddingLanes
from spikefold.hdl.ttfs.multiplying import MultiplyingLanes
from spikefold.program.ttfs.capacity import ZERO_ROW, Memory, TtfsCapacity


class Bank(wiring.Component):
    """One bank's weights, in offset binary. ``weights`` follows ``row`` by three cycles.

    The rows of narrow layers have no ``spared_weight_bits``, and read those bits as zeros.
    """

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
        m, capacity = Module(), self._capacity
        (kept_size, spared_size), spared = capacity.weight_memories, capacity.spared_weight_bits
        row, written = delayed(m, self.row), self.weights.shape()(self.write.data)

        m.submodules.memory = memory = ram(*kept_size, "huge" if capacity.spram else "block")
        write, read = memory.write_port(), memory.read_port()
        m.d.comb += [write.en.eq(self.write.en), write.data.eq(Cat(w[spared:] for w in written))]
        set_rows(m, write, self.write.addr, read, row, single_port=bool(capacity.spram))
        # Block RAM is slow to answer, so register it before any logic.
        parts = [delayed(m, read.data)]

        if spared:
            m.submodules.spared_bits = memory = ram(*spared_size)
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [
                write.addr.eq(self.write.addr),
                write.data.eq(Cat(weight[:spared] for weight in written)),
                write.en.eq(self.write.en & is_below(self.write.addr, spared_size.rows)),
                read.addr.eq(Mux(is_below(row, spared_size.rows), row, ZERO_ROW)),
            ]
            parts.insert(0, delayed(m, read.data))
        for lane, weight in enumerate(self.weights):
            m.d.comb += weight.eq(Cat(p.word_select(lane, len(p) // capacity.lanes) for p in parts))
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
