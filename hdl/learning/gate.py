"""Where a sample is parted into its command, its inputs and its teacher."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import one_of
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import LEARN


class Gate(wiring.Component):
    """Takes one sample of a plastic network, and the next only after ``answered``. The samples of
    any other network pass straight to ``inner``.

    ``begin`` pulses once ``command`` and ``stale`` hold. A stale sample is one to learn from whose
    step is not ``count``, and it goes nowhere. ``taken`` is high from its last beat on.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "settings": In(data.StructLayout(capacity.setting_fields)),
                "count": In(LEARN["step"]),
                "answered": In(1),
                "sample": In(AxiStream(capacity.port_bits)),
                "inner": Out(AxiStream(capacity.port_bits)),
                "inputs": Out(signatures.values(capacity.signal_bits)),
                "teacher": Out(signatures.values(2)),
                "command": Out(signatures.COMMAND),
                "begin": Out(1),
                "stale": Out(1),
                "taken": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, settings, sample, command = (
            self._capacity,
            self.settings,
            self.sample,
            self.command,
        )

        # `ready` is this unit's own, and `through` hands the stream to the TTFS core.
        waiting, checking, unpacking, teaching, ready, through = (Signal() for _ in range(6))
        left = Signal.like(settings.beats_less_two, reset_less=True)
        last = left[-1]
        m.d.comb += [
            sample.tready.eq(ready | through & self.inner.tready),
            self.inner.tvalid.eq(sample.tvalid & through),
            self.inner.tdata.eq(sample.tdata),
            self.inner.tlast.eq(Mux(settings.plastic, last, sample.tlast)),
        ]
        awake = delayed(m, 1, init=0)
        with m.If(~awake | self.answered):
            m.d.sync += [signal.eq(settings.plastic) for signal in (waiting, ready)]
            m.d.sync += [through.eq(~settings.plastic), self.taken.eq(0), teaching.eq(0)]

        m.d.sync += [checking.eq(waiting & sample.tvalid), self.begin.eq(checking)]
        with m.If(waiting):
            m.d.sync += [command.eq(sample.tdata), left.eq(settings.beats_less_two)]
            with m.If(sample.tvalid):
                m.d.sync += [waiting.eq(0), ready.eq(0), self.taken.eq(sample.tlast)]
        with m.If(checking):
            m.d.sync += self.stale.eq(command.learn & (command.step != self.count))
        with m.If(self.begin & ~self.taken):
            ours = settings.direct | self.stale
            m.d.sync += [unpacking.eq(ours), through.eq(~ours)]

        slot = Signal(range(capacity.codes_per_beat))
        coming = unpacking & sample.tvalid
        with m.If(coming):
            m.d.sync += [slot.eq(slot + 1), ready.eq(slot == capacity.codes_per_beat - 2)]
        with m.If(sample.tvalid & sample.tready & settings.plastic & ~waiting):
            m.d.sync += left.eq(left - 1)
            with m.If(last):
                m.d.sync += [through.eq(0), unpacking.eq(1), teaching.eq(1)]
            with m.If(sample.tlast):
                m.d.sync += [unpacking.eq(0), self.taken.eq(1)]

        lean = bool(capacity.ttfs.lut_ram)
        quarters = list(data.ArrayLayout(capacity.port_bits // 4, 4)(sample.tdata))
        quarter = one_of(m, quarters, 1 << slot[-2:], lean=lean)
        codes = list(data.ArrayLayout(capacity.code_bits, capacity.codes_per_beat // 4)(quarter))
        code = one_of(m, codes, delayed(m, 1 << slot[:-2]), lean=lean)
        pairs = (
            capacity.teacher_bits > capacity.code_bits
        )  # Two one-bit codes make a teacher's value.
        wanted, whole = coming & ~self.stale, slot[0] if pairs else 1
        m.d.comb += [
            self.inputs.value.eq(code),
            self.inputs.valid.eq(delayed(m, wanted & ~teaching, 2, init=0)),
            self.teacher.value.eq(Cat(delayed(m, code), code) if pairs else code),
            self.teacher.valid.eq(delayed(m, wanted & teaching & whole, 2, init=0)),
        ]
        return m
