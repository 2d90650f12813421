"""From the sample stream to the inputs that are not zero."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import delayed, without_lowest
from spikefold.hdl.ports import AxiStream
from spikefold.program.folded.capacity import FoldedCapacity


def entries(capacity: FoldedCapacity) -> wiring.Signature:
    """The inputs of a sample that take part. ``last`` is high only with ``valid``."""
    return wiring.Signature(
        {"valid": Out(1), "last": Out(1), "entry": Out(data.StructLayout(capacity.entry_fields))}
    )


class Intake(wiring.Component):
    """Takes one sample after ``admit``, and passes on each input that is not zero.

    The first and the last are passed on whatever they are: then the gaps add up to the length of a
    sample, and even a blank one lasts for a slot. The first entry's gap is 1.

    It scans ``scanned`` codes at a time. They take a cycle for each entry, and at least one.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "sample": In(AxiStream(capacity.port_bits)),
                "admit": In(1),
                "o": Out(entries(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, sample, size = self._capacity, self.sample, self._capacity.scanned
        groups = capacity.codes_per_beat // size
        beat = data.ArrayLayout(data.ArrayLayout(capacity.code_bits, size), groups)

        # The sender holds a beat until it is taken, so it is scanned where it stands.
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
        """Take a group's entries one by one. ``advance`` is worked out a cycle ahead."""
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
        """``place`` is the entry's in its group, and ``leaves`` marks the group's last cycle."""
        size = self._capacity.scanned
        valid, last, leaves = (delayed(m, flag, init=0) for flag in (valid, last, leaves))
        code, place = delayed(m, code), delayed(m, place)
        behind = Signal(
            self._capacity.entry_fields["gap"], init=1
        )  # From last entry to this group.
        with m.If(valid):
            m.d.sync += behind.eq(1 if size == 1 else Mux(leaves, size, 0) - place)
        with m.Elif(leaves):
            m.d.sync += behind.eq(behind + size)
        stages = int(size > 1)
        m.d.comb += [
            self.o.valid.eq(delayed(m, valid, stages, init=0)),
            self.o.last.eq(delayed(m, last, stages, init=0)),
            self.o.entry.gap.eq(delayed(m, behind + place, stages)),
            self.o.entry.code.eq(delayed(m, code, stages)),
        ]
