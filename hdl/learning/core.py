"""The learning core as a whole: the TTFS core, the plastic layer's parts, and their wiring."""

from typing import TypeVar

from amaranth import Module, Mux, ResetInserter, Signal
from amaranth.lib import data, wiring

from spikefold.hdl import ttfs
from spikefold.hdl.counters import Counters
from spikefold.hdl.learning.control import Control, Teacher
from spikefold.hdl.learning.feed import Feed
from spikefold.hdl.learning.gate import Gate
from spikefold.hdl.learning.scores import Scores
from spikefold.hdl.learning.synapses import Synapses
from spikefold.hdl.learning.walker import Walker
from spikefold.hdl.loader import Loader
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import core_ports
from spikefold.program.learning.capacity import LearningCapacity, Memory

Part = TypeVar("Part", bound=wiring.Component)


class Core(wiring.Component):
    """Runs a plastic network one sample at a time, or any network that its TTFS core holds::

        sample ─▶ gate ─▶ TTFS core ─▶ feed ─▶ synapses ─▶ scores ─▶ result
                   │                            ▲   ▲        │
                   └─▶ teacher ─────────────────┘ walker ◀─ control

    Its members are those of :func:`spikefold.hdl.ports.core_ports`. The program survives a reset,
    but a reset during an update leaves the plastic weights half changed.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(core_ports(capacity.port_bits))

    def elaborate(self, platform: None) -> Module:
        m, capacity = Module(), self._capacity
        m.submodules.inner = inner = ttfs.Core(capacity.ttfs)
        m.submodules.loader = loader = Loader(
            port_bits=capacity.port_bits, memories=capacity.plastic_memories
        )
        m.submodules.counters = counters = Counters()
        counters.watch(m, self)
        m.d.comb += counters.abandon.eq(loader.busy)
        # Neither loader ever stalls, and each ignores the other's packets.
        wiring.connect(m, wiring.flipped(self.program), loader.program)
        m.d.comb += [
            inner.program.tdata.eq(self.program.tdata),
            inner.program.tlast.eq(self.program.tlast),
            inner.program.tvalid.eq(self.program.tvalid),
        ]

        settings = Signal(data.StructLayout(capacity.setting_fields), reset_less=True)
        with m.If(loader.write(Memory.SETTINGS).en):
            m.d.sync += settings.eq(loader.write(Memory.SETTINGS).data)

        def add(name: str, part: Part) -> Part:
            m.submodules[name] = ResetInserter(loader.busy)(part)
            return part

        gate, control = add("gate", Gate(capacity)), add("control", Control(capacity))
        teacher, feed = add("teacher", Teacher(capacity)), add("feed", Feed(capacity))
        walker, synapses = add("walker", Walker(capacity)), add("synapses", Synapses(capacity))
        scores = add("scores", Scores(capacity))
        datapath = (feed, walker, synapses, scores)
        for source, *sinks in (
            (wiring.flipped(self.sample), gate.sample),
            (loader.write(Memory.SYNAPSES), synapses.write),
            (gate.inner, inner.sample),
            (gate.teacher, teacher.given),
            (gate.progress, *(part.progress for part in (control, teacher, *datapath))),
            (control.orders, *(part.orders for part in (gate, *datapath))),
            (feed.signs, teacher.signs),
            (feed.handover, walker.feed),
            (feed.operands, synapses.operands),
            (walker.visit, teacher.visit, synapses.visit, scores.visit),
            (teacher.teaching, synapses.teaching, scores.teaching),
            (synapses.found, scores.found),
            (scores.ranking, control.ranking),
        ):
            wiring.connect(m, source, *sinks)

        ours, theirs = scores.result, inner.result
        m.d.comb += [
            *(part.settings.eq(settings) for part in (gate, *datapath)),
            gate.answered.eq(delayed(m, ours.tvalid & ours.tready & ours.tlast)),
            feed.inputs.valid.eq(gate.inputs.valid | theirs.tvalid & settings.plastic),
            feed.inputs.value.eq(Mux(settings.direct, gate.inputs.value, theirs.tdata)),
            ours.tready.eq(self.result.tready),
            theirs.tready.eq(self.result.tready | settings.plastic),
            self.result.tdata.eq(Mux(settings.plastic, ours.tdata, theirs.tdata)),
            self.result.tlast.eq(Mux(settings.plastic, ours.tlast, theirs.tlast)),
            self.result.tvalid.eq(Mux(settings.plastic, ours.tvalid, theirs.tvalid)),
        ]
        return m
