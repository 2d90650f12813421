"""The plastic weights: their memory, their distance from a sample, and their update."""

import operator

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import city_block, one_of, side_by_side
from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.network.plastic import GUARD_BITS, weight_limit
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity, Memory
from spikefold.program.learning.commands import READ


class Synapses(wiring.Component):
    """Reads the row of weights that is visited, and finds its distance or updates one slice of it.

    For a visit in cycle t, ``operands`` and ``teaching`` are read in t + 2, and an updated slice is
    stored in t + 9.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity, self._lean = capacity, bool(capacity.ttfs.lut_ram)
        super().__init__(
            signatures.context(capacity)
            | {
                "write": In(row_write(*capacity.plastic_memories[Memory.SYNAPSES])),
                "visit": In(signatures.visits(capacity)),
                "operands": In(signatures.operands(capacity)),
                "teaching": In(signatures.TEACHING),
                "found": Out(signatures.findings(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, visit, command = Module(), self._capacity, self.visit, self.progress.command
        lanes = data.ArrayLayout(signed(capacity.synapse_bits), UPDATE_LANES)
        layout = data.StructLayout({"weights": lanes, "opens_class": 1})
        rows = data.ArrayLayout(layout, capacity.plastic_banks)
        m.submodules.memory = memory = ram(rows, capacity.plastic_rows)
        write, read = memory.write_port(granularity=1), memory.read_port()

        m.d.comb += read.addr.eq(visit.row)
        visited = Stage(m, "pipeline").put(bank=1 << visit.bank, place=Cat(visit.bank, visit.row))
        visited.put_flags(writes=visit.valid & self.orders.writing)
        # Block RAM is slow to answer, so its row is registered before any logic.
        fetched = visited.after().put(row=read.data).after()
        fetched.put(opens_class=fetched.row[0].opens_class)
        chosen = layout(self._one_of(m, [bank.as_value() for bank in fetched.row], fetched.bank))
        sliced = fetched.after().put(weights=chosen.weights, slice_mark=chosen.opens_class)
        lane = delayed(m, 1 << data.StructLayout(READ)(command).lane[:3])
        sliced.after().put(weight=self._one_of(m, list(sliced.weights), lane))

        zero = delayed(m, self.orders.updating)  # No distance is wanted during an update.
        ticks = [weight[GUARD_BITS:] for bank in fetched.row for weight in bank.weights]
        distance = city_block(m, ticks, list(self.operands.signals), zero=zero, lean=self._lean)
        measured = visited.after(capacity.distance_cycles)
        m.d.comb += [
            self.found.distance.eq(distance),
            self.found.weight.eq(measured.weight),
            self.found.opens_class.eq(measured.opens_class),
        ]

        # An update takes one cycle for the gap to the target, two for its shift and one to add it.
        # Loading shares the registers after that, which the core's reset does not clear.
        shifted = sliced.after(3)
        moved = shifted.after()
        loading, loaded = self.write.en, delayed(m, layout(self.write.data))
        stored = Signal(layout, reset_less=True)
        shifts = delayed(m, 1 << command.shift[:2]), delayed(m, 1 << command.shift[2:])[:3]
        for n, gap in enumerate(self._gaps(m, list(sliced.weights))):
            total = self._moved(m, shifted.weights[n], gap, *shifts)
            self._saturate(m, stored.weights[n], total, loaded.weights[n])
        moved.put(mark=Mux(loading, self.write.data[-1], moved.slice_mark))
        moved.put(address=Mux(loading, self.write.addr, moved.place), stores=loading | moved.writes)
        m.d.sync += stored.opens_class.eq(moved.after().mark)
        saturated = moved.after(2)
        m.d.comb += [
            write.addr.eq(saturated.address[len(visit.bank) :]),
            write.data.eq(stored.as_value().replicate(capacity.plastic_banks)),
            write.en.eq(saturated.stores << saturated.address[: len(visit.bank)]),
        ]
        return m

    def _one_of(self, m: Module, options: list[Value], chosen: Value) -> Value:
        return one_of(m, options, chosen, lean=self._lean)

    def _gaps(self, m: Module, weights: list[Value]) -> list[Value]:
        """Each lane's target, with the dither, minus its weight. The gaps show in cycle t + 4."""
        dither, (active, negative) = self.progress.command.dither, self.teaching.post
        post = Cat(active & ~negative, negative, ~active)
        targets = [
            Cat(dither[:GUARD_BITS], self._one_of(m, [*both, dither[GUARD_BITS:]], post))
            for both in zip(self.operands.towards, self.operands.against, strict=True)
        ]
        extension = len(targets[0]) - len(weights[0])
        zero = delayed(m, ~self.orders.updating)
        gaps = side_by_side(
            operator.sub,
            [Cat(target, 1) for target in targets],
            [Cat(weight, weight[-1].replicate(extension), zero) for weight in weights],
            lean=self._lean,
        )
        return [delayed(m, gap[:-1].as_signed()) for gap in gaps]

    def _moved(self, m: Module, weight: Value, gap: Value, fine: Value, coarse: Value) -> Value:
        """weight ± gap / 2^shift, in cycle t + 7. The shift is split into two one-hot parts."""
        gap = self._one_of(m, [gap >> n for n in range(4)], fine)
        # The shift is never below the gain, so two more bits than a weight's are enough.
        total = Signal(signed(len(weight) + 2), reset_less=True)
        change = self._one_of(m, [(gap >> (4 * n))[: len(total)] for n in range(3)], coarse)
        away = self.orders.away
        m.d.sync += total.eq(weight + (change ^ away.as_signed()) + away)
        return total

    def _saturate(self, m: Module, stored: Value, total: Value, loaded: Value) -> None:
        """Clamp a new weight to the range for the layer's own window, or take a loaded one."""
        sign, loading, wide = total[-1], self.write.en, self.settings.wide.any()
        narrow, top = weight_limit(1).bit_length() - 1, len(stored) - 1
        excess = total ^ sign.as_signed()
        over = excess[top:].any() | ~wide & excess[narrow:top].any()
        clamped = delayed(m, over & ~loading)
        for part, extreme in (
            (slice(narrow), ~sign),
            (slice(narrow, top), sign ^ wide),
            (slice(top, top + 1), sign),
        ):
            # Two registered bits choose among four sources, which keeps each bit to one LUT.
            other = delayed(m, loading | over & extreme)
            value = Mux(other, loaded[part], delayed(m, total[part]))
            m.d.sync += stored[part].eq(Mux(clamped, other.as_signed(), value))
