"""Where a core's results wait, and how a reply is put together."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import COUNTER_BITS, AxiStream
from spikefold.program.capacity import OUTPUT_BITS
from spikefold.program.identity import Identity
from spikefold.program.link import MOST_SAMPLES

_WORD_BYTES = OUTPUT_BITS // 8


class Replier(wiring.Component):
    """On ``begin``, sends ``status``, the identity if ``claimed``, any results, and ``counters``.
    Then it pulses ``answered``.

    Results are collected until the core has finished each sample that was ``fed``, or until the
    buffer is full, and only then sent: the core waits for the line in the second case alone.
    """

    def __init__(self, identity: Identity) -> None:
        self._identity = bytes(identity)
        self._words = identity.link.result_words
        super().__init__(
            {
                "begin": In(1),
                "status": In(8),
                "claimed": In(1),
                "feeding": In(1),
                "fed": In(1),
                "result": In(AxiStream(OUTPUT_BITS)),
                "counters": In(2 * COUNTER_BITS),
                "o": Out(stream.Signature(8)),
                "answered": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, result = Module(), self.result
        m.submodules.memory = memory = ram(8, self._words * _WORD_BYTES)

        stored = Signal(range(2 * self._words))
        full = stored[-1]
        storing = result.tvalid & ~full
        m.d.comb += result.tready.eq(~full)
        for lane in range(_WORD_BYTES):  # Synthesis merges these into one wide port.
            write = memory.write_port()
            m.d.comb += [
                write.addr.eq(Cat(Const(lane, range(_WORD_BYTES)), stored[:-1])),
                write.data.eq(result.tdata.word_select(lane, 8)),
                write.en.eq(storing),
            ]
        with m.If(storing):
            m.d.sync += stored.eq(stored + 1)

        inside = Signal(range(MOST_SAMPLES + 1))
        entered, left, feeding, finished = (Signal() for _ in range(4))
        m.d.sync += [
            entered.eq(self.fed),
            left.eq(storing & result.tlast),
            inside.eq(inside + Cat(entered ^ left, (left & ~entered).replicate(len(inside) - 1))),
            feeding.eq(self.feeding),
            finished.eq(~self.feeding & ~feeding & (inside == 0)),
        ]

        # The reply's parts, one flip-flop each. In every part, `index` counts the bytes sent.
        in_status, in_identity, collecting, in_results, in_counters = parts = [
            Signal(name=name)
            for name in ("in_status", "in_identity", "collecting", "in_results", "in_counters")
        ]
        longest = max(len(self._identity), self._words * _WORD_BYTES)
        index = Signal(range(longest + 1))
        identity_index = index[: len(self._identity).bit_length()]
        final = Signal(reset_less=True)

        # A byte, or the news that its part is over, takes two cycles to follow `index`.
        settling, over = Signal(2), Signal()
        taken = self.o.valid & self.o.ready
        ends = (
            in_status & index[0]
            | in_identity & (~self.claimed | (identity_index == len(self._identity)))
            | in_results & (index[2:] == stored)
            | in_counters & index[3]
        )
        ended = Signal(reset_less=True)
        m.d.sync += [
            ended.eq(ends | collecting & (finished | full)),
            settling.eq(Cat(self.begin | taken | over & ~in_counters, settling)),
            over.eq(settling[-1] & ended),
            self.answered.eq(over & in_counters),
        ]
        with m.If(settling[-1] & ~ended & collecting):
            m.d.sync += settling[0].eq(1)
        with m.If(settling[-1] & ~ended & ~collecting):
            m.d.sync += self.o.valid.eq(1)
        with m.If(taken):
            m.d.sync += [self.o.valid.eq(0), index.eq(index + 1)]
        with m.If(collecting):
            m.d.sync += final.eq(finished)
        with m.If(over):
            again = in_results & ~final
            m.d.sync += [
                index.eq(0),
                Cat(parts).eq(
                    Cat(0, in_status, in_identity | again, collecting, in_results & final)
                ),
            ]
            with m.If(in_results):
                m.d.sync += stored.eq(0)
        with m.If(self.begin):
            m.d.sync += in_status.eq(1)

        # These two are zero outside their own parts, which costs a flip-flop's reset and no LUT.
        read = memory.read_port()
        identity = Const(int.from_bytes(self._identity, "little"), 8 * len(self._identity))
        from_identity = delayed(m, Mux(in_identity, identity.word_select(identity_index, 8), 0))
        from_counters = delayed(m, Mux(in_counters, self.counters.word_select(index[:3], 8), 0))
        byte = Mux(in_results, delayed(m, read.data), from_identity | from_counters)
        m.d.comb += [read.addr.eq(index), self.o.payload.eq(Mux(in_status, self.status, byte))]
        return m
