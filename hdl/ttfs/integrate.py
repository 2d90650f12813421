"""The neurons' first phase: weight memories and add-only lanes."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.program.ttfs.shape import DIGIT_BITS, ZERO_ROW, Memory, Shape


class Bank(wiring.Component):
    """One bank's weights. The ``row`` of cycle n shows in ``weights`` in cycle n + 3."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(
            {
                "write": In(row_write(*shape.memories[Memory.WEIGHTS])),
                "row": In(range(shape.weight_rows)),
                "weights": Out(data.ArrayLayout(signed(shape.weight_bits), shape.lanes)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        spram = self._shape.spram
        m.submodules.memory = memory = ram(
            *self._shape.memories[Memory.WEIGHTS], "huge" if spram else "block"
        )
        write, read = memory.write_port(), memory.read_port()
        drive(m, write, self.write)
        row = delayed(m, self.row)
        if spram:
            row = Mux(self.write.en, self.write.addr, row)
            m.d.comb += [write.addr.eq(row), read.en.eq(~self.write.en)]
        # Block RAM takes 5.8 ns to answer, so register it before any logic.
        m.d.comb += [read.addr.eq(row), self.weights.eq(delayed(m, read.data))]
        return m


class Lane(wiring.Component):
    """One neuron: the slope sums weights, and the potential sums slopes.

    Weights join the slope after a cycle for each level of the adder tree. The other inputs act at
    once. ``shadow`` takes the potential on ``fire``, and otherwise its neighbour's ``shifted``.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        potential = signed(shape.potential_bits)
        super().__init__(
            {
                "weights": In(data.ArrayLayout(signed(shape.weight_bits), shape.banks)),
                **{flag: In(1) for flag in ("idle", "tick", "coarse", "fire")},
                "shifted": In(potential),
                "shadow": Out(potential),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape = self._shape
        sums: list[Value] = list(self.weights)
        while len(sums) > 1:
            sums = [delayed(m, a + b) for a, b in zip(sums[::2], sums[1::2], strict=True)]

        slope = Signal(signed(shape.lane_slope_bits), reset_less=True)
        potential = Signal(signed(shape.potential_bits), reset_less=True)
        rise = Mux(self.coarse, slope << DIGIT_BITS, slope) if len(shape.digit_bits) > 1 else slope
        m.d.sync += [
            slope.eq(Mux(self.idle, 0, slope + sums[0])),
            potential.eq(Mux(self.fire, 0, Mux(self.tick, potential + rise, potential))),
        ]
        m.d.comb += self.shadow.eq(delayed(m, Mux(self.fire, potential, self.shifted)))
        return m


class Integrate(wiring.Component):
    """Plays steps through the lanes, and drains each finished tile through a shadow shift chain,
    so that the next tile starts at once.

    ``drain.start`` comes ``4 + tree_levels`` cycles after the step that fires.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        write = row_write(*shape.memories[Memory.WEIGHTS])
        super().__init__(
            {
                "writes": In(write).array(shape.banks),
                "step": In(signatures.step(shape)),
                "drain": Out(signatures.drain(shape)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape, step = self._shape, self.step
        banks = [Bank(shape) for _ in range(shape.banks)]
        for number, bank in enumerate(banks):
            m.submodules[f"bank{number}"] = bank
            wiring.connect(m, wiring.flipped(self.writes[number]), bank.write)
            row = step.weight_row + step.indices[number]
            m.d.comb += bank.row.eq(Mux(step.valid[number], row, ZERO_ROW))

        summed = 3 + shape.tree_levels
        idle = delayed(m, step.idle, summed, init=1)
        tick = delayed(m, step.tick, summed + 1, init=0)
        coarse = delayed(m, step.coarse, summed + 1)
        m.d.comb += self.drain.start.eq(delayed(m, step.fire, summed + 1, init=0))
        fire = delayed(m, self.drain.start, init=1)  # So a reset clears the potentials.

        lanes = [Lane(shape) for _ in range(shape.lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane{number}"] = lane
            m.d.comb += [lane.idle.eq(idle), lane.tick.eq(tick), lane.fire.eq(fire)]
            m.d.comb += lane.coarse.eq(coarse)
            m.d.comb += [lane.weights[n].eq(bank.weights[number]) for n, bank in enumerate(banks)]
            if number < shape.banks:
                m.d.comb += self.drain.potentials[number].eq(lane.shadow)
            else:
                m.d.comb += lanes[number - shape.banks].shifted.eq(lane.shadow)
        return m
