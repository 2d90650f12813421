"""Splits a sample into its command, its inputs and its teacher's values."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import one_of
from spikefold.hdl.pipeline import Stage
from spikefold.hdl.ports import AxiStream
from spikefold.program.learning.capacity import LearningCapacity


class Gate(wiring.Component):
    """Takes one sample of a plastic network, and takes the next only after ``answered``.

    The inputs go to the TTFS core through ``inner``, or are unpacked into ``inputs`` if the plastic
    layer is the only layer. A stale sample, whose number is not the core's count, is dropped. The
    samples of a network with no plastic layer pass straight to ``inner``.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "settings": In(data.StructLayout(capacity.setting_fields)),
                "orders": In(signatures.orders(capacity)),
                "answered": In(1),
                "sample": In(AxiStream(capacity.port_bits)),
                "inner": Out(AxiStream(capacity.port_bits)),
                "inputs": Out(signatures.values(capacity.signal_bits)),
                "teacher": Out(signatures.values(2)),
                "progress": Out(signatures.PROGRESS),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, settings, sample, progress = Module(), self.settings, self.sample, self.progress
        command, codes_per_beat = progress.command, self._capacity.codes_per_beat

        # With `ready` the gate takes a beat itself, and with `through` the TTFS core takes it.
        ready, through, unpacking, teaching = Signal(), Signal(), Signal(), Signal()
        beats_left = Signal.like(settings.beats_less_two, reset_less=True)
        last_input_beat = beats_left[-1]
        m.d.comb += [
            sample.tready.eq(ready | through & self.inner.tready),
            self.inner.tvalid.eq(sample.tvalid & through),
            self.inner.tdata.eq(sample.tdata),
            self.inner.tlast.eq(Mux(settings.plastic, last_input_beat, sample.tlast)),
        ]

        position = Signal(range(codes_per_beat))
        coming = unpacking & sample.tvalid
        with m.If(coming):
            m.d.sync += [position.eq(position + 1), ready.eq(position == codes_per_beat - 2)]
        self._unpack(m, position, valid=coming & ~progress.stale, teaching=teaching)

        def expect_a_command() -> None:
            m.d.sync += [ready.eq(1), progress.taken.eq(0), teaching.eq(0)]
            m.next = "take the command"

        m.d.sync += progress.begin.eq(0)
        with m.FSM():
            with m.State("start"):
                m.d.sync += through.eq(~settings.plastic)
                with m.If(settings.plastic):
                    expect_a_command()
            with m.State("take the command"):
                m.d.sync += [command.eq(sample.tdata), beats_left.eq(settings.beats_less_two)]
                with m.If(sample.tvalid):
                    m.d.sync += [ready.eq(0), progress.taken.eq(sample.tlast)]
                    m.next = "check the count"
            with m.State("check the count"):
                m.d.sync += progress.stale.eq(command.learn & (command.step != self.orders.count))
                m.d.sync += progress.begin.eq(1)
                m.next = "take the rest"
            with m.State("take the rest"):
                with m.If(progress.begin & ~progress.taken):
                    ours = settings.direct | progress.stale
                    m.d.sync += [unpacking.eq(ours), through.eq(~ours)]
                with m.If(sample.tvalid & sample.tready):
                    m.d.sync += beats_left.eq(beats_left - 1)
                    with m.If(last_input_beat):
                        m.d.sync += [through.eq(0), unpacking.eq(1), teaching.eq(1)]
                    with m.If(sample.tlast):
                        m.d.sync += [unpacking.eq(0), progress.taken.eq(1)]
                with m.If(self.answered):
                    m.d.sync += through.eq(0)
                    expect_a_command()
        return m

    def _unpack(self, m: Module, position: Value, *, valid: Value, teaching: Value) -> None:
        """Pick the beat's code at ``position``: first a quarter of the beat, and then the code."""
        capacity, lean = self._capacity, bool(self._capacity.ttfs.lut_ram)
        pairs = capacity.teacher_bits > capacity.code_bits  # Two one-bit codes make a value.
        offered = Stage(m, "unpacking").put(choice=1 << position[:-2])
        whole = position[0] if pairs else 1
        offered.put_flags(is_input=valid & ~teaching, is_teacher=valid & teaching & whole)
        quarters = list(data.ArrayLayout(capacity.port_bits // 4, 4)(self.sample.tdata))
        quarter = one_of(m, quarters, 1 << position[-2:], lean=lean)
        codes = list(data.ArrayLayout(capacity.code_bits, capacity.codes_per_beat // 4)(quarter))
        picked = offered.after(2).put(code=one_of(m, codes, offered.after().choice, lean=lean))
        m.d.comb += [
            self.inputs.value.eq(picked.code),
            self.inputs.valid.eq(picked.is_input),
            self.teacher.value.eq(Cat(picked.after().code, picked.code) if pairs else picked.code),
            self.teacher.valid.eq(picked.is_teacher),
        ]
