"""The TTFS core and the plastic layer, joined."""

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
    """Runs plastic networks within ``capacity``, one sample at a time, and any of its TTFS core's::

        sample ─▶ gate ─▶ TTFS core ─▶ feed ─▶ synapses ─▶ scores ─▶ result
                   │                            ▲   ▲        │
                   └─▶ teacher ─────────────────┘ walker ◀─ control

    Its members are those of :func:`spikefold.hdl.ports.core_ports`. The program survives a reset,
    but one in mid-update leaves the plastic weights half changed.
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
        # Neither loader ever stalls, and each passes over the other's packets.
        wiring.connect(m, wiring.flipped(self.program), loader.program)
        _join(m, self.program, inner.program, "tdata", "tlast", "tvalid")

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
        for part in (feed, walker, synapses, scores):
            m.d.comb += [part.settings.eq(settings), part.command.eq(gate.command)]
            m.d.comb += part.updating.eq(control.updating)
        wiring.connect(m, wiring.flipped(self.sample), gate.sample)
        wiring.connect(m, gate.inner, inner.sample)
        wiring.connect(m, gate.teacher, teacher.given)
        wiring.connect(m, feed.signs, teacher.signs)
        wiring.connect(m, loader.write(Memory.SYNAPSES), synapses.write)
        _join(m, gate, control, "command", "begin", "stale", "taken")
        _join(m, gate, teacher, "command", "begin")
        _join(m, gate, feed, "begin")
        _join(m, gate, scores, "begin")
        _join(m, control, gate, "count")
        _join(m, control, walker, "start", "single", "prototype")
        _join(m, control, synapses, "writing", "away")
        _join(m, control, scores, "count", "judging", "reply")
        _join(m, feed, walker, "full", "final")
        _join(m, feed, synapses, "signals", "towards", "against")
        _join(m, walker, feed, "take")
        _join(m, walker, synapses, "step")
        _join(m, walker, scores, "step")
        _join(m, walker.step, teacher, "prototype")
        _join(m, teacher, synapses, "post")
        _join(m, teacher, scores, "right")
        _join(m, synapses, scores, "distance", "weight", "opens_class")
        _join(m, scores, control, "settled", "winner", "rival", "rose", "fell", "close")

        ours, theirs = scores.result, inner.result
        m.d.comb += [
            gate.settings.eq(settings),
            gate.answered.eq(delayed(m, ours.tvalid & ours.tready & ours.tlast)),
            feed.start.eq(control.feed),
            feed.inputs.valid.eq(gate.inputs.valid | theirs.tvalid & settings.plastic),
            feed.inputs.value.eq(Mux(settings.direct, gate.inputs.value, theirs.tdata)),
            ours.tready.eq(self.result.tready),
            theirs.tready.eq(self.result.tready | settings.plastic),
        ]
        for name in ("tdata", "tlast", "tvalid"):
            chosen = Mux(settings.plastic, getattr(ours, name), getattr(theirs, name))
            m.d.comb += getattr(self.result, name).eq(chosen)
        return m


def _join(m: Module, source: object, sink: object, *names: str) -> None:
    m.d.comb += [getattr(sink, name).eq(getattr(source, name)) for name in names]
