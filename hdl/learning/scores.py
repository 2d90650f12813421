"""From distances to winners, and to the result stream."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import ReadPort
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import exceeds
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import AxiStream
from spikefold.network.laws import MARGIN_SHIFT
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import LEARN


class Scores(wiring.Component):
    """Sums each prototype's chunks in a memory, and ranks the sums in the last chunk.

    The memory's halves take turns with ``count``, so the other has the last update's scores.
    Inference leaves each class's best at its start, and a read the weights. ``settled`` pulses when
    a pass has left the pipelines. Four cycles of ``judging`` then give ``rose`` and ``fell``, of
    the winner's score, and ``close``, of the rival's. ``reply`` sends the result.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            signatures.context(capacity)
            | dict.fromkeys(("begin", "opens_class", "right", "judging", "reply"), In(1))
            | dict.fromkeys(("settled", "rose", "fell", "close"), Out(1))
            | dict.fromkeys(("winner", "rival"), Out(range(capacity.prototypes)))
            | {
                "count": In(LEARN["step"]),
                "step": In(signatures.step(capacity)),
                "distance": In(range(capacity.chunk << (capacity.signal_bits + 1))),
                "weight": In(signed(capacity.synapse_bits)),
                "result": Out(AxiStream(OUTPUT_BITS)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, command = Module(), self._capacity, self.command
        score = signed(capacity.score_bits)
        m.submodules.memory = memory = ram(score, 2 * capacity.prototypes)
        write, read = memory.write_port(), memory.read_port()

        # Cycle 0 is that of the step's distance. `right` comes two cycles after the step.
        fetching = delayed(m, self.step, capacity.distance_cycles - 2)
        ranking = delayed(m, fetching, 3)
        valid = delayed(m, self.step.valid & ~self.updating, capacity.distance_cycles + 1, init=0)
        m.d.comb += self.settled.eq(
            delayed(m, self.step.ends, capacity.distance_cycles + 2, init=0)
        )
        total, best, second = (Signal(score, reset_less=True) for _ in range(3))
        stored = delayed(m, read.data, enable=read.en)
        partial = Mux(delayed(m, fetching.first_chunk & ~self.judging, 2), 0, stored)
        m.d.sync += total.eq(partial - self.distance)

        infers = delayed(m, ~command.learn & ~command.read)
        restarts = delayed(m, self.opens_class & infers)
        ranks = valid & ranking.last_chunk
        right = delayed(m, self.right, capacity.distance_cycles - 1)
        label, rivalled = Signal.like(self.winner, reset_less=True), Signal(reset_less=True)
        with m.If(ranks & right & (restarts | exceeds(total, best))):
            m.d.sync += [best.eq(total), self.winner.eq(ranking.prototype)]
        with m.If(ranks & ~right & exceeds(total, second)):
            m.d.sync += [second.eq(total), self.rival.eq(ranking.prototype), rivalled.eq(1)]
        with m.If(ranks & restarts):
            m.d.sync += label.eq(label + 1)
        least = -1 << (capacity.score_bits - 1)
        with m.If(self.begin):
            m.d.sync += [best.eq(least), second.eq(least), label.eq(-1), rivalled.eq(0)]

        classes = delayed(m, ranks & infers)
        kept = delayed(m, Mux(command.read, delayed(m, self.weight), total))
        m.d.comb += [
            write.addr.eq(Cat(Mux(classes, label, delayed(m, ranking.prototype)), self.count[0])),
            write.data.eq(Mux(classes, best, kept)),
            write.en.eq(delayed(m, valid, init=0)),
        ]

        margin = delayed(m, best + (best >> MARGIN_SHIFT))
        m.d.sync += [
            self.rose.eq(exceeds(best, stored)),
            self.fell.eq(exceeds(stored, best)),
            self.close.eq(exceeds(second, margin) & rivalled),
        ]
        index, sending = self._send(m, read, stored)
        place = Mux(sending, index, Mux(self.judging, self.winner, fetching.prototype))
        m.d.comb += read.addr.eq(Cat(place, self.count[0] ^ self.judging))
        return m

    def _send(self, m: Module, read: ReadPort, stored: Value) -> tuple[Signal, Signal]:
        """After learning, the result is the count. Otherwise it is the memory's first rows."""
        command, settings, result = self.command, self.settings, self.result
        index, sending, holding, last = Signal.like(self.winner), Signal(), Signal(), Signal()
        end = delayed(m, Mux(command.read, settings.last_prototype, settings.last_class))
        final = command.learn | (index == end)
        moves = ~result.tvalid | result.tready
        value = Mux(result.tvalid, Mux(command.learn, self.count, stored), 0)
        m.d.comb += [read.en.eq(moves), result.tdata.eq(value)]
        with m.If(moves):
            m.d.sync += [
                holding.eq(sending),
                last.eq(final),
                result.tvalid.eq(holding),
                result.tlast.eq(holding & last),
            ]
            with m.If(sending):
                m.d.sync += [index.eq(Mux(final, 0, index + 1)), sending.eq(~final)]
        with m.If(self.reply):
            m.d.sync += sending.eq(1)
        return index, sending
