"""From distances to winners, and to the result stream."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.memory import ReadPort
from amaranth.lib.wiring import In, Out

from spikefold.hdl.learning import signatures
from spikefold.hdl.learning.arithmetic import exceeds
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import Stage, delayed
from spikefold.hdl.ports import AxiStream
from spikefold.network.laws import MARGIN_SHIFT
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.learning.capacity import LearningCapacity


class Scores(wiring.Component):
    """Adds up each prototype's distances into its score, and ranks the scores in the last chunk.

    The scores are kept in a memory. Its two halves take turns, so the other half still holds the
    scores of the last sample that was learned. The result is sent from the first rows of the
    memory: inference leaves each class's best score there, and a read command leaves the weights.
    """

    def __init__(self, capacity: LearningCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            signatures.context(capacity)
            | {
                "visit": In(signatures.visits(capacity)),
                "teaching": In(signatures.TEACHING),
                "found": In(signatures.findings(capacity)),
                "ranking": Out(signatures.ranking(capacity)),
                "result": Out(AxiStream(OUTPUT_BITS)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, command = Module(), self._capacity, self.progress.command
        visit, orders, ranking = self.visit, self.orders, self.ranking
        score = signed(capacity.score_bits)
        m.submodules.memory = memory = ram(score, 2 * capacity.prototypes)
        write, read = memory.write_port(), memory.read_port()

        visited = Stage(m, "pipeline").put(prototype=visit.prototype)
        visited.put(first_chunk=visit.first_chunk, last_chunk=visit.last_chunk)
        visited.put_flags(valid=visit.valid & ~orders.updating, ends=visit.ends)
        visited.after(2).put(right=self.teaching.right)
        # The partial score takes two cycles to fetch, and must meet the chunk's distance.
        fetching = visited.after(capacity.distance_cycles - 2)
        measured = fetching.put(from_zero=fetching.first_chunk & ~orders.judging).after(2)
        total, best, second = (Signal(score, reset_less=True) for _ in range(3))
        stored = delayed(m, read.data, enable=read.en)
        m.d.sync += total.eq(Mux(measured.from_zero, 0, stored) - self.found.distance)

        infers = delayed(m, ~command.learn & ~command.read)
        measured.put(weight=self.found.weight, new_class=self.found.opens_class & infers)
        summed = measured.after()
        ranks = summed.valid & summed.last_chunk
        label, rivalled = Signal.like(ranking.winner, reset_less=True), Signal(reset_less=True)
        with m.If(ranks & summed.right & (summed.new_class | exceeds(total, best))):
            m.d.sync += [best.eq(total), ranking.winner.eq(summed.prototype)]
        with m.If(ranks & ~summed.right & exceeds(total, second)):
            m.d.sync += [second.eq(total), ranking.rival.eq(summed.prototype), rivalled.eq(1)]
        with m.If(ranks & summed.new_class):
            m.d.sync += label.eq(label + 1)
        least = -1 << (capacity.score_bits - 1)
        with m.If(self.progress.begin):
            m.d.sync += [best.eq(least), second.eq(least), label.eq(-1), rivalled.eq(0)]

        summed.put(by_class=ranks & infers, value=Mux(command.read, summed.weight, total))
        ranked = summed.after()
        m.d.comb += [
            write.addr.eq(Cat(Mux(ranked.by_class, label, ranked.prototype), orders.count[0])),
            write.data.eq(Mux(ranked.by_class, best, ranked.value)),
            write.en.eq(ranked.valid),
            ranking.settled.eq(ranked.ends),
        ]

        margin = delayed(m, best + (best >> MARGIN_SHIFT))
        m.d.sync += [
            ranking.rose.eq(exceeds(best, stored)),
            ranking.fell.eq(exceeds(stored, best)),
            ranking.close.eq(exceeds(second, margin) & rivalled),
        ]
        index, sending = self._send(m, read, stored)
        place = Mux(sending, index, Mux(orders.judging, ranking.winner, fetching.prototype))
        m.d.comb += read.addr.eq(Cat(place, orders.count[0] ^ orders.judging))
        return m

    def _send(self, m: Module, read: ReadPort, stored: Value) -> tuple[Signal, Signal]:
        """Send the count after learning, or else the memory's first rows.

        Returns the row to read, and whether the sender needs the read port.
        """
        command, settings, result = self.progress.command, self.settings, self.result
        index, sending, holding, last = (
            Signal.like(self.ranking.winner),
            Signal(),
            Signal(),
            Signal(),
        )
        end = delayed(m, Mux(command.read, settings.last_prototype, settings.last_class))
        final = command.learn | (index == end)
        moves = ~result.tvalid | result.tready
        value = Mux(result.tvalid, Mux(command.learn, self.orders.count, stored), 0)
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
        with m.If(self.orders.reply):
            m.d.sync += sending.eq(1)
        return index, sending
