"""Decides what the learning core does for each sample, and holds the teacher's values.

A *prototype* is one plastic neuron's weights. A *pass* goes once through the sample's inputs, to
find each prototype's distance from them or to update weights. ``signatures.py`` has the signals.
"""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.learning.capacity import LearningCapacity

_JUDGING_CYCLES = 4  # From the last distance until ``close``, ``rose`` and ``fell`` are valid.


class Control(wiring.Component):
    """Starts each pass that a command needs, and then has the result sent.

    ============  ===========================================================
    inference     a scan of all the prototypes
    competitive   that scan, and then an update of the nearest prototype
    Hebbian       an update of all; with no teacher, the signs are read first
    ============  ===========================================================

    Competitive learning from labels is learning vector quantization (LVQ). If the nearest prototype
    of the sample's class and the nearest of any other, its rival, are about equally close, the
    first moves towards the sample and the rival moves away.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        super().__init__(
            {
                "progress": In(signatures.PROGRESS),
                "ranking": In(signatures.ranking(capacity)),
                "orders": Out(signatures.orders(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, progress, ranking, orders = Module(), self.progress, self.ranking, self.orders
        command = progress.command
        hebbian = command.learn & ~command.competes
        lvq = command.competes & command.taught & ~command.differential
        judged = delayed(m, ranking.settled, _JUDGING_CYCLES, init=0)
        m.d.sync += [orders.start.eq(0), orders.reply.eq(0)]

        def update(prototype: object, *, away: object = 0, writing: object = 1) -> None:
            m.d.sync += [
                orders.start.eq(1),
                orders.updating.eq(1),
                orders.single.eq(command.competes),
            ]
            m.d.sync += [
                orders.prototype.eq(prototype),
                orders.away.eq(away),
                orders.writing.eq(writing),
            ]

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [orders.updating.eq(0), orders.writing.eq(0), orders.prototype.eq(0)]
                with m.If(progress.begin):
                    m.next = "wait for the teacher"
            with m.State("wait for the teacher"):
                with m.If(progress.stale):
                    m.next = "finish"
                with m.Elif(~command.taught | progress.taken & ~hebbian):
                    m.d.sync += [orders.start.eq(1), orders.single.eq(hebbian)]
                    m.next = "scan"
                with m.Elif(progress.taken):
                    m.next = "update all"
            with m.State("scan"), m.If(ranking.settled):
                with m.If(hebbian):
                    m.next = "update all"
                with m.Elif(command.learn):
                    m.d.sync += orders.judging.eq(1)
                    m.next = "judge"
                with m.Else():
                    m.next = "finish"
            with m.State("update all"):
                # A differential law needs an earlier sample, so the first one changes nothing.
                update(0, writing=~command.first)
                m.next = "last update"
            with m.State("judge"), m.If(judged):
                m.d.sync += orders.judging.eq(0)
                with m.If(command.first | lvq & ~ranking.close):
                    m.next = "count"
                with m.Elif(lvq):
                    update(ranking.winner)
                    m.next = "first update"
                with m.Else():
                    changed = ranking.rose | ranking.fell
                    away = command.differential & ranking.fell
                    update(ranking.winner, away=away, writing=~command.differential | changed)
                    m.next = "last update"
            with m.State("first update"), m.If(ranking.settled):
                update(ranking.rival, away=1)
                m.next = "last update"
            with m.State("last update"), m.If(ranking.settled):
                m.next = "count"
            with m.State("count"):
                m.d.sync += orders.count.eq(orders.count + 1)
                m.next = "finish"
            with m.State("finish"), m.If(progress.taken):
                m.d.sync += orders.reply.eq(1)
                m.next = "idle"
        return m


class Teacher(wiring.Component):
    """Holds −1, 0 or 1 for each prototype.

    The values are ``given`` with the sample. With no teacher, prototype n learns to recall input n,
    so its value is that input's sign, from ``signs``.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._prototypes = capacity.prototypes
        super().__init__(
            {
                "progress": In(signatures.PROGRESS),
                "given": In(signatures.values(2)),
                "signs": In(signatures.values(2)),
                "visit": In(signatures.visits(capacity)),
                "teaching": Out(signatures.TEACHING),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, command = Module(), self.progress.command
        m.submodules.memory = memory = ram(2, self._prototypes, style=None)
        write, read = memory.write_port(), memory.read_port()
        filled = Signal(range(2 * self._prototypes), reset_less=True)
        m.d.comb += [
            write.addr.eq(filled),
            write.data.eq(Mux(command.taught, self.given.value, self.signs.value)),
            write.en.eq(Mux(command.taught, self.given.valid, self.signs.valid) & ~filled[-1]),
            read.addr.eq(self.visit.prototype),
        ]
        m.d.sync += [
            filled.eq(Mux(self.progress.begin, 0, filled + write.en)),
            self.teaching.post.eq(Mux(command.competes, 1, read.data)),
            self.teaching.right.eq(~command.taught | (read.data == 1)),
        ]
        return m
