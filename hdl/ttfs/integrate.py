"""The integrate stage, or the neurons' first phase: weight memories, and lanes that only add."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.network.conv import SHIFTS
from spikefold.program.ttfs.capacity import DIGIT_BITS, ZERO_ROW, Memory, TtfsCapacity

_CHAIN_BITS = 20  # The longest carry chain that lanes share.


class Bank(wiring.Component):
    """One bank's weights, in offset binary. ``weights`` follows ``row`` by three cycles."""

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.WEIGHTS])),
                "row": In(range(capacity.weight_rows)),
                "weights": Out(data.ArrayLayout(capacity.weight_bits, capacity.lanes)),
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


class AdderTrees(wiring.Component):
    """Sums one weight from every bank for each lane, in ``tree_levels`` cycles.

    On an ECP5, each carry chain costs four LUTs beyond its bits, so several lanes share one chain.
    That needs sums that never carry into the next lane, which is why weights are stored unsigned,
    in offset binary. Synthesis would cut a shared chain at the constant zeros between the lanes, so
    ``idle`` takes their place. It is low whenever the sums are used.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        total = signed(capacity.weight_bits + capacity.tree_levels)
        super().__init__(
            {
                "rows": In(data.ArrayLayout(capacity.weight_bits, capacity.lanes)).array(
                    capacity.banks
                ),
                "idle": In(1),
                "sums": Out(data.ArrayLayout(total, capacity.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        rows: list[list[Value]] = [list(row) for row in self.rows]
        idle = self.idle
        while len(rows) > 1:
            rows = [self._add(m, a, b, idle) for a, b in zip(rows[::2], rows[1::2], strict=True)]
            idle = delayed(m, idle, init=1)
        m.d.comb += self.sums.eq(Cat(Cat(total[:-1], ~total[-1]) for total in rows[0]))
        return m

    @staticmethod
    def _add(m: Module, left: list[Value], right: list[Value], zero: Value) -> list[Value]:
        width = len(left[0]) + 1
        shared = _CHAIN_BITS // width
        sums: list[Value] = []
        for first in range(0, len(left), shared):
            a = Cat(Cat(weight, zero) for weight in left[first : first + shared])
            b = Cat(Cat(weight, 0) for weight in right[first : first + shared])
            chain = delayed(m, (a + b)[:-1])
            sums += [chain[low : low + width] for low in range(0, len(chain), width)]
        return sums


class Lane(wiring.Component):
    """One neuron's first phase: the slope sums weights, and the potential sums slopes.

    If the core can shift weights, ``weight`` and ``shift`` come a cycle before the other inputs.
    ``shadow`` is one stage of a shift register that carries finished potentials to the fire stage.
    It loads the potential on ``fire``, and otherwise ``shifted``, which is another lane's shadow.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        potential = signed(capacity.potential_bits)
        super().__init__(
            {
                "weight": In(signed(capacity.weight_bits + capacity.tree_levels)),
                "shift": In(capacity.play_fields["shift"]),
                **{flag: In(1) for flag in ("idle", "tick", "coarse", "fire")},
                "shifted": In(potential),
                "shadow": Out(potential),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity = self._capacity
        slope = Signal(signed(capacity.lane_slope_bits), reset_less=True)
        potential = Signal(signed(capacity.potential_bits), reset_less=True)
        rise = (
            Mux(self.coarse, slope << DIGIT_BITS, slope) if len(capacity.digit_bits) > 1 else slope
        )
        weight = self.weight
        if capacity.shifts:
            none, some, most = (weight << places for places in SHIFTS)
            weight = delayed(m, Mux(self.shift[1], most, Mux(self.shift[0], some, none)))
        m.d.sync += [
            slope.eq(Mux(self.idle, 0, slope + weight)),
            potential.eq(Mux(self.fire, 0, Mux(self.tick, potential + rise, potential))),
        ]
        m.d.comb += self.shadow.eq(delayed(m, Mux(self.fire, potential, self.shifted)))
        return m


class Integrate(wiring.Component):
    """Does the work that the order stage gives in each cycle. A finished tile's potentials leave
    through the lanes' shadow registers, so the next tile can start at once.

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
        m.submodules.trees = trees = AdderTrees(capacity)
        for number in range(capacity.banks):
            m.submodules[f"bank{number}"] = bank = Bank(capacity)
            wiring.connect(m, wiring.flipped(self.writes[number]), bank.write)
            row = step.weight_row + step.indices[number]
            m.d.comb += bank.row.eq(Mux(step.valid[number], row, ZERO_ROW))
            m.d.comb += trees.rows[number].eq(bank.weights)

        summed = capacity.sum_cycles
        m.d.comb += trees.idle.eq(delayed(m, step.idle, 3, init=1))
        idle = delayed(m, trees.idle, summed - 3, init=1)
        shift = delayed(m, step.shift, summed - 1)
        tick = delayed(m, step.tick, summed + 1, init=0)
        coarse = delayed(m, step.coarse, summed + 1)
        m.d.comb += self.drain.start.eq(delayed(m, step.fire, summed + 1, init=0))
        fire = delayed(m, self.drain.start, init=1)  # A reset thus clears the potentials.

        lanes = [Lane(capacity) for _ in range(capacity.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            m.d.comb += [lane.idle.eq(idle), lane.tick.eq(tick), lane.fire.eq(fire)]
            m.d.comb += [lane.coarse.eq(coarse), lane.shift.eq(shift)]
            m.d.comb += lane.weight.eq(trees.sums[number])
            if number < capacity.banks:
                m.d.comb += self.drain.potentials[number].eq(lane.shadow)
            else:
                m.d.comb += lanes[number - capacity.banks].shifted.eq(lane.shadow)
        return m
