"""Neurons with a state: the arithmetic of :mod:`spikefold.network.membrane`."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ttfs import signatures
from spikefold.network.neurons import RESETS
from spikefold.network.widths import DECAY_BITS, FRACTION_BITS, MEMBRANE_BITS
from spikefold.program.ttfs.capacity import MEMBRANE_CYCLES, TtfsCapacity

_TO_CHARGES, _TO_MEMBRANE = 2, 3  # Cycles from `valid` to the charges, and to a Membrane's inputs.
_TO_KEPT = 7  # Cycles from a Membrane's inputs to `kept`.
_HALF = MEMBRANE_BITS // 2  # Each half's product fits one multiplier block on any chip.


class Membrane(wiring.Component):
    """One time step of one neuron.

    ``level`` is the membrane after it has charged (H). It and ``fires`` follow the inputs by three
    cycles. ``kept`` is the membrane after its reset and its leak (U), and follows them by seven.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        state = signed(MEMBRANE_BITS)
        super().__init__(
            {
                "charge": In(signed(capacity.charge_bits)),
                "before": In(state),
                "threshold": In(capacity.neuron_fields["slope"]),
                "decay": In(capacity.neuron_fields["decay"]),
                "reset": In(range(len(RESETS))),
                "strict": In(1),
                "level": Out(state),
                "fires": Out(1),
                "kept": Out(state),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        total = delayed(m, (self.charge << FRACTION_BITS) + self.before)
        above = total[MEMBRANE_BITS - 1 :]
        extreme = Cat((~total[-1]).replicate(MEMBRANE_BITS - 1), total[-1])
        level = delayed(m, Mux(above.all() | ~above.any(), total[:MEMBRANE_BITS], extreme))
        level = level.as_signed()

        threshold = delayed(m, self.threshold, 2)
        least = Cat(delayed(m, self.strict, 2), Const(0, FRACTION_BITS - 1), threshold)
        excess = delayed(m, level - (threshold << FRACTION_BITS))
        m.d.comb += [self.fires.eq(delayed(m, level >= least)), self.level.eq(delayed(m, level))]

        reset = delayed(m, self.reset, 3)
        hard, soft, late = (self.fires & (reset == RESETS.index(n)) for n in RESETS[1:])
        after = delayed(m, Mux(hard, 0, Mux(soft, excess, self.level))[:MEMBRANE_BITS])
        decay = delayed(m, self.decay, 4)
        low = delayed(m, after[:_HALF] * decay)
        high = delayed(m, after[_HALF:].as_signed() * decay)
        halves = delayed(m, ((high << _HALF) + low) >> (DECAY_BITS - 1))
        owed = delayed(m, Mux(late, delayed(m, threshold), 0), 2)
        # One addend serves both the half that rounds and the threshold that a late reset subtracts.
        addend = delayed(m, (-owed << (FRACTION_BITS + 1)) | 1)
        m.d.comb += self.kept.eq(delayed(m, (halves + addend) >> 1))
        return m


class Membranes(wiring.Component):
    """A membrane for each bank, and the memory that keeps their values between time steps.

    ``fresh`` marks a sample's first time step, and ``rewind`` a time step's last group of neurons.
    These two, ``valid`` and ``tile`` come two cycles before ``charges`` and ``neurons``, and the
    outputs come ``MEMBRANE_CYCLES`` after those. A spike leaves as a charge of 1 with a slope of 1.
    A tile with no membranes passes through unchanged.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        charges = data.ArrayLayout(signed(capacity.charge_bits), capacity.banks)
        super().__init__(
            {
                **{flag: In(1) for flag in ("valid", "fresh", "rewind")},
                "tile": In(data.StructLayout(capacity.tile_fields)),
                "charges": In(charges),
                "neurons": In(signatures.neuron_row(capacity)),
                "next_charges": Out(charges),
                "next_slopes": Out(
                    data.ArrayLayout(capacity.neuron_fields["slope"], capacity.banks)
                ),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, tile = self._capacity, self.tile
        rows = max(capacity.membrane_rows, 2)
        layout = data.ArrayLayout(signed(MEMBRANE_BITS), capacity.banks)
        row, leaking = Signal(range(rows)), self.valid & tile.leaks
        m.d.sync += row.eq(Mux(self.rewind, 0, row + leaking))
        written = delayed(m, row, _TO_MEMBRANE + _TO_KEPT)
        writing = delayed(m, leaking, _TO_MEMBRANE + _TO_KEPT, init=0)
        kept, stored = Signal(layout), []
        for low in range(0, layout.size, capacity.membrane_row_bits):
            m.submodules[f"memory{low}"] = memory = ram(capacity.membrane_row_bits, rows)
            write, read = memory.write_port(), memory.read_port()
            m.d.comb += [read.addr.eq(row), write.addr.eq(written), write.en.eq(writing)]
            m.d.comb += write.data.eq(kept.as_value()[low:])
            stored.append(read.data)
        remembers = delayed(m, leaking & ~self.fresh, _TO_CHARGES, init=0)
        # The RAMs may lie far apart on the chip, so the wires from them get a cycle of their own.
        before = layout(delayed(m, Mux(remembers, delayed(m, Cat(stored)), 0)))
        charges, neurons = delayed(m, self.charges), delayed(m, self.neurons)

        reset, strict = (delayed(m, field, _TO_MEMBRANE) for field in (tile.reset, tile.strict))
        wait = MEMBRANE_CYCLES - 2
        leaks = delayed(m, tile.leaks, _TO_MEMBRANE + wait)
        spiking = delayed(m, tile.window.any(), _TO_MEMBRANE + wait)
        for bank, neuron in enumerate(neurons):
            m.submodules[f"membrane{bank}"] = membrane = Membrane(capacity)
            own = Mux(spiking, membrane.fires, membrane.level)
            charge = Mux(leaks, own, delayed(m, charges[bank], wait))
            slope = Mux(leaks, 1, delayed(m, neuron.slope, wait))
            m.d.comb += [
                membrane.charge.eq(charges[bank]),
                membrane.before.eq(before[bank]),
                membrane.threshold.eq(neuron.slope),
                membrane.decay.eq(neuron.decay),
                membrane.reset.eq(reset),
                membrane.strict.eq(strict),
                kept[bank].eq(membrane.kept),
                self.next_charges[bank].eq(delayed(m, charge)),
                self.next_slopes[bank].eq(delayed(m, slope)),
            ]
        return m
