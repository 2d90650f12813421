"""From the sample stream to the inputs that are not zero."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.pipeline import Stage, without_lowest
from spikefold.hdl.ports import AxiStream
from spikefold.program.folded.capacity import FoldedCapacity


class Intake(wiring.Component):
    """Takes one sample after ``admit``, and passes on each input that is not zero.

    The first and the last input are passed on even if they are zero. The gaps then add up to the
    length of a sample, and even a blank sample lasts for a slot. The first entry's gap is 1.

    The codes are scanned in groups of ``scanned``. A group takes one cycle for each of its entries,
    and at least one cycle.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "sample": In(AxiStream(capacity.port_bits)),
                "admit": In(1),
                "o": Out(signatures.entries(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, sample, size = self._capacity, self.sample, self._capacity.scanned
        groups = capacity.codes_per_beat // size
        beat = data.ArrayLayout(data.ArrayLayout(capacity.code_bits, size), groups)

        # The sender holds a beat until it is taken, so the beat needs no register here.
        advance, admitted, first = Signal(init=1), Signal(), Signal(init=1)
        group = Signal(range(groups))
        scanning = admitted & sample.tvalid
        ends_beat = group == groups - 1
        ends_sample = scanning & ends_beat & sample.tlast
        m.d.comb += sample.tready.eq(advance & admitted & ends_beat)
        with m.If(self.admit):
            m.d.sync += admitted.eq(1)
        with m.Elif(advance & ends_sample):
            m.d.sync += admitted.eq(0)

        codes = Signal(data.ArrayLayout(capacity.time_bits, size), reset_less=True)
        held, held_first, held_last = Signal(), Signal(), Signal()
        with m.If(advance):
            m.d.sync += [
                codes.eq(Cat(code[: capacity.time_bits] for code in beat(sample.tdata)[group])),
                held.eq(scanning),
                held_first.eq(scanning & first),
                held_last.eq(ends_sample),
            ]
            with m.If(scanning):
                m.d.sync += [group.eq(group + 1), first.eq(0)]
        forced = held_first | held_last << (size - 1)
        kept = Cat(held & code.any() for code in codes) | forced

        if size == 1:
            self._emit(m, valid=kept, last=held_last, code=codes[0], place=Const(0, 0), leaves=held)
        else:
            self._pick(m, advance, codes=codes, kept=kept, held=held, last=held_last)
        return m

    def _pick(
        self, m: Module, advance: Signal, *, codes: data.View, kept: Value, held: Value, last: Value
    ) -> None:
        """Pass on a group's entries one by one. ``advance`` is high in the group's last cycle."""
        size = self._capacity.scanned
        waiting = Signal(codes.shape(), reset_less=True)
        pending, picking, picking_last = Signal(size), Signal(), Signal()
        with m.If(advance):
            m.d.sync += [waiting.eq(codes), picking.eq(held), picking_last.eq(last)]
        rest = without_lowest(pending)
        m.d.sync += [
            pending.eq(Mux(advance, kept, rest)),
            advance.eq(~Mux(advance, without_lowest(kept).any(), without_lowest(rest).any())),
        ]
        code, place = Signal(self._capacity.time_bits), Signal(range(size))
        for index in reversed(range(size)):
            with m.If(pending[index]):
                m.d.comb += [code.eq(waiting[index]), place.eq(index)]
        self._emit(
            m,
            valid=pending.any(),
            last=advance & picking_last,
            code=code,
            place=place,
            leaves=advance & picking,
        )

    def _emit(
        self, m: Module, *, valid: Value, last: Value, code: Value, place: Value, leaves: Value
    ) -> None:
        """Work out the gap of the entry at ``place``. ``leaves`` marks its group's last cycle."""
        size = self._capacity.scanned
        picked = Stage(m, "pipeline").put_flags(valid=valid, last=last, leaves=leaves)
        held = picked.put(code=code, place=place).after()
        # The distance from the last entry to the start of this group.
        behind = Signal(self._capacity.entry_fields["gap"], init=1)
        with m.If(held.valid):
            m.d.sync += behind.eq(1 if size == 1 else Mux(held.leaves, size, 0) - held.place)
        with m.Elif(held.leaves):
            m.d.sync += behind.eq(behind + size)
        done = held.put(gap=behind + held.place).after(int(size > 1))
        m.d.comb += [
            self.o.valid.eq(done.valid),
            self.o.last.eq(done.last),
            self.o.entry.gap.eq(done.gap),
            self.o.entry.code.eq(done.code),
        ]
