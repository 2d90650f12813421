"""The plastic weights: their memory, their distance from a sample, and their update."""

import operator

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import city_block, one_of, side_by_side
from spikefold.hdl.loader import row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.network.plastic import GUARD_BITS, weight_limit
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity, Memory
from spikefold.program.learning.commands import READ


class Synapses(wiring.Component):
    """For a ``step`` in cycle t, the feed's registers and ``post``, the neuron's signal, are read
    in t + 2. ``distance``, ``opens_class`` and the ``weight`` that a read asks for show
    ``distance_cycles`` after t. With ``writing``, the step's slice is moved towards its target, or
    ``away``, and stored in t + 9.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity, self._lean = capacity, bool(capacity.ttfs.lut_ram)
        targets = data.ArrayLayout(signatures.target_shape(capacity), UPDATE_LANES)
        super().__init__(
            signatures.context(capacity)
            | dict.fromkeys(("towards", "against"), In(targets))
            | dict.fromkeys(("writing", "away"), In(1))
            | {
                "write": In(row_write(*capacity.plastic_memories[Memory.SYNAPSES])),
                "step": In(signatures.step(capacity)),
                "signals": In(data.ArrayLayout(signed(capacity.signal_bits + 1), capacity.chunk)),
                "post": In(2),
                "distance": Out(range(capacity.chunk << (capacity.signal_bits + 1))),
                "weight": Out(signed(capacity.synapse_bits)),
                "opens_class": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, step = Module(), self._capacity, self.step
        lanes = data.ArrayLayout(signed(capacity.synapse_bits), UPDATE_LANES)
        layout = data.StructLayout({"weights": lanes, "opens_class": 1})
        rows = data.ArrayLayout(layout, capacity.plastic_banks)
        m.submodules.memory = memory = ram(rows, capacity.plastic_rows)
        write, read = memory.write_port(granularity=1), memory.read_port()

        m.d.comb += read.addr.eq(step.row)
        row = delayed(m, read.data)  # Block RAM is slow to answer, so register it before any logic.
        banks = [bank.as_value() for bank in row]
        chosen = layout(self._one_of(m, banks, delayed(m, 1 << step.bank, 2)))
        lane = delayed(m, 1 << data.StructLayout(READ)(self.command).lane[:3])
        weight = self._one_of(m, list(chosen.weights), lane)
        zero = delayed(m, self.updating)  # No distance is wanted during an update.
        ticks = [weight[GUARD_BITS:] for bank in row for weight in bank.weights]
        m.d.comb += [
            self.distance.eq(city_block(m, ticks, list(self.signals), zero=zero, lean=self._lean)),
            self.weight.eq(delayed(m, weight, capacity.distance_cycles - 4)),
            self.opens_class.eq(delayed(m, row[0].opens_class, capacity.distance_cycles - 2)),
        ]

        # Loading shares the registers in front of the write port, which outlast the core's reset.
        loading, loaded = self.write.en, delayed(m, layout(self.write.data))
        stored = Signal(layout, reset_less=True)
        shift = self.command.shift
        shifts = delayed(m, 1 << shift[:2]), delayed(m, 1 << shift[2:])[:3]
        gaps = self._gaps(m, list(chosen.weights))
        for n, weight in enumerate(chosen.weights):
            moved = self._moved(m, weight, gaps[n], *shifts)
            self._saturate(m, stored.weights[n], moved, loaded.weights[n])
        opens_class = Mux(loading, self.write.data[-1], delayed(m, chosen.opens_class, 4))
        m.d.sync += stored.opens_class.eq(delayed(m, opens_class))
        updated = delayed(m, Cat(step.bank, step.row), 7)
        place = delayed(m, Mux(loading, self.write.addr, updated), 2)
        storing = delayed(m, loading | delayed(m, step.valid & self.writing, 7, init=0), 2)
        m.d.comb += [
            write.addr.eq(place[len(step.bank) :]),
            write.data.eq(stored.as_value().replicate(capacity.plastic_banks)),
            write.en.eq(storing << place[: len(step.bank)]),
        ]
        return m

    def _one_of(self, m: Module, options: list[Value], chosen: Value) -> Value:
        return one_of(m, options, chosen, lean=self._lean)

    def _gaps(self, m: Module, weights: list[Value]) -> list[Value]:
        """Each lane's target, with the dither, less its weight. They show in t + 4."""
        dither, (active, negative) = self.command.dither, self.post
        post = Cat(active & ~negative, negative, ~active)
        targets = [
            Cat(dither[:GUARD_BITS], self._one_of(m, [*both, dither[GUARD_BITS:]], post))
            for both in zip(self.towards, self.against, strict=True)
        ]
        extension = len(targets[0]) - len(weights[0])
        zero = delayed(m, ~self.updating)
        gaps = side_by_side(
            operator.sub,
            [Cat(target, 1) for target in targets],
            [Cat(weight, weight[-1].replicate(extension), zero) for weight in weights],
            lean=self._lean,
        )
        return [delayed(m, gap[:-1].as_signed()) for gap in gaps]

    def _moved(self, m: Module, weight: Value, gap: Value, fine: Value, coarse: Value) -> Value:
        """m ± gap / 2^shift, which shows in t + 7."""
        gap = self._one_of(m, [gap >> n for n in range(4)], fine)
        # The shift is never below the gain, so two more bits than a weight's are enough.
        total = Signal(signed(len(weight) + 2), reset_less=True)
        change = self._one_of(m, [(gap >> (4 * n))[: len(total)] for n in range(3)], coarse)
        m.d.sync += total.eq(delayed(m, weight, 3) + (change ^ self.away.as_signed()) + self.away)
        return total

    def _saturate(self, m: Module, stored: Value, total: Value, loaded: Value) -> None:
        """A layer with a narrower window than the core's saturates where it would on its own."""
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
