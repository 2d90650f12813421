"""For a core with no spike memory: merges the input's spikes and fire's for the order stage."""

from amaranth import Cat, Const, EnableInserter, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.ports import AxiStream
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.intake import Intake
from spikefold.program.ttfs.capacity import TtfsCapacity


class Feed(wiring.Component):
    """Takes one time step's inputs, a frame, for each pulse of ``admit``. The program gives that
    pulse only when fire has no more spikes to send, so the two sources never meet.

    If the capacity ``has_intake_buffers``, it instead takes a frame whenever one of those buffers
    is free, and pauses intake in the cycles in which fire sends. ``admit`` then comes only once,
    after a reset, and each pulse of ``freed`` gives a buffer back.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "sample": In(AxiStream(capacity.port_bits)),
                "words": In(signatures.words(capacity)),
                "spikes": Out(signatures.spikes(capacity)),
                "admit": In(1),
                "freed": In(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, sample, inner = self._capacity, self.sample, self.words
        intake, outer_turn = (
            Intake(capacity),
            ~inner.valid if capacity.has_intake_buffers else Const(1),
        )
        m.submodules.intake = EnableInserter(outer_turn)(intake)
        wiring.connect(m, wiring.flipped(sample), intake.sample)

        room = Signal(
            2 if capacity.has_intake_buffers else 1
        )  # A bit for each frame that may come.
        m.d.comb += intake.admitted.eq(room[0] & outer_turn)
        taken, freed = (
            sample.tvalid & sample.tready & sample.tlast,
            self.freed & capacity.has_intake_buffers,
        )
        with m.If(self.admit):
            m.d.sync += room.eq(-1)
        with m.Elif(taken != freed):
            m.d.sync += room.eq(Mux(taken, room >> 1, room << 1 | 1))

        outer = intake.spikes
        m.d.comb += self.spikes.inner.eq(inner.valid)
        for merged, ours, theirs in (
            (self.spikes.times, outer.times, inner.times),
            (self.spikes.indices, outer.indices, inner.address.replicate(capacity.banks)),
            (self.spikes.close, outer.close, inner.close),
        ):
            # An idle source gives zeros, so an OR merges two that are never active together.
            both = Cat(ours) | Cat(theirs)
            m.d.comb += merged.eq(
                Mux(outer_turn, Cat(ours), Cat(theirs)) if capacity.has_intake_buffers else both
            )
        return m
