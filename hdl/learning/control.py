"""The passes that a command takes, and the teacher that steers them."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import LEARN

_JUDGING_CYCLES = 4


class Control(wiring.Component):
    """Starts each pass, and has the result sent once the sample is ``taken``.

    ============  ==========================================================
    inference     a scan of all the prototypes
    competitive   that scan, and an update of the winner, and of its rival
    Hebbian       an update of all; with no teacher, first a pass for signs
    ============  ==========================================================

    ``count`` is the samples learned from since the last reset or program packet.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        events = ("begin", "stale", "taken", "settled", "rose", "fell", "close")
        orders = ("start", "feed", "updating", "single", "writing", "away", "judging", "reply")
        super().__init__(
            dict.fromkeys(events, In(1))
            | dict.fromkeys(orders, Out(1))
            | dict.fromkeys(("winner", "rival"), In(range(capacity.prototypes)))
            | {
                "command": In(signatures.COMMAND),
                "prototype": Out(range(capacity.prototypes)),
                "count": Out(LEARN["step"]),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, command = Module(), self.command
        hebbian = command.learn & ~command.competes
        lvq = command.competes & command.taught & ~command.differential
        judged = delayed(m, self.settled, _JUDGING_CYCLES, init=0)
        m.d.comb += self.feed.eq(self.start & ~command.read)
        m.d.sync += [self.start.eq(0), self.reply.eq(0)]

        def update(prototype: object, *, away: object = 0, writing: object = 1) -> None:
            m.d.sync += [self.start.eq(1), self.updating.eq(1), self.single.eq(command.competes)]
            m.d.sync += [self.prototype.eq(prototype), self.away.eq(away), self.writing.eq(writing)]

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [s.eq(0) for s in (self.updating, self.writing, self.prototype)]
                with m.If(self.begin):
                    m.next = "wait for the teacher"
            with m.State("wait for the teacher"):
                with m.If(self.stale):
                    m.next = "finish"
                with m.Elif(~command.taught | self.taken & ~hebbian):
                    m.d.sync += [self.start.eq(1), self.single.eq(hebbian)]
                    m.next = "scan"
                with m.Elif(self.taken):
                    m.next = "update all"
            with m.State("scan"), m.If(self.settled):
                with m.If(hebbian):
                    m.next = "update all"
                with m.Elif(command.learn):
                    m.d.sync += self.judging.eq(1)
                    m.next = "judge"
                with m.Else():
                    m.next = "finish"
            with m.State("update all"):
                update(0, writing=~command.first)
                m.next = "last update"
            with m.State("judge"), m.If(judged):
                m.d.sync += self.judging.eq(0)
                with m.If(command.first | lvq & ~self.close):
                    m.next = "count"
                with m.Elif(lvq):
                    update(self.winner)
                    m.next = "first update"
                with m.Else():
                    changed = self.rose | self.fell
                    away = command.differential & self.fell
                    update(self.winner, away=away, writing=~command.differential | changed)
                    m.next = "last update"
            with m.State("first update"), m.If(self.settled):
                update(self.rival, away=1)
                m.next = "last update"
            with m.State("last update"), m.If(self.settled):
                m.next = "count"
            with m.State("count"):
                m.d.sync += self.count.eq(self.count + 1)
                m.next = "finish"
            with m.State("finish"), m.If(self.taken):
                m.d.sync += self.reply.eq(1)
                m.next = "idle"
        return m


class Teacher(wiring.Component):
    """Holds −1, 0 or 1 for each prototype: what was ``given``, or else the inputs' ``signs``.

    ``post`` and ``right`` follow ``prototype`` by two cycles.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._prototypes = capacity.prototypes
        super().__init__(
            dict.fromkeys(("given", "signs"), In(signatures.values(2)))
            | {
                "command": In(signatures.COMMAND),
                "begin": In(1),
                "prototype": In(range(capacity.prototypes)),
                "post": Out(2),
                "right": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, command = Module(), self.command
        m.submodules.memory = memory = ram(2, self._prototypes, style=None)
        write, read = memory.write_port(), memory.read_port()
        filled = Signal(range(2 * self._prototypes), reset_less=True)
        m.d.comb += [
            write.addr.eq(filled),
            write.data.eq(Mux(command.taught, self.given.value, self.signs.value)),
            write.en.eq(Mux(command.taught, self.given.valid, self.signs.valid) & ~filled[-1]),
            read.addr.eq(self.prototype),
        ]
        m.d.sync += [
            filled.eq(Mux(self.begin, 0, filled + write.en)),
            self.post.eq(Mux(command.competes, 1, read.data)),
            self.right.eq(~command.taught | (read.data == 1)),
        ]
        return m
