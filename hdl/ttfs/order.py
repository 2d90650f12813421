"""The order stage: takes spikes in any order, and gives them in the order of their ticks."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import Stage, delayed
from spikefold.hdl.ttfs import signatures
from spikefold.hdl.ttfs.balancer import Balancer
from spikefold.hdl.ttfs.lists import Lists, list_control
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.hdl.ttfs.ticks import Ticks
from spikefold.program.ttfs.capacity import BALANCE_CYCLES, TtfsCapacity


def _take_turns(m: Module, buffers: int, queue: Value, done: Value) -> Value:
    """The number of the buffer in use, which moves on when ``done``.

    If ``queue`` has a bit, intake and fire each go round their own half of the buffers.
    """
    turns = [Signal(range(buffers >> len(queue)), name="turn") for _ in range(1 << len(queue))]
    for number, turn in enumerate(turns):
        with m.If(done & (queue == number)):
            m.d.sync += turn.eq(turn + 1)
    return Cat(Mux(queue.any(), turns[-1], turns[0]), queue)


def _is_buffers_last(play: data.View) -> Value:
    """Whether no later play reads this one's buffer."""
    return play.drop & ~play.coarse.any()


class Order(wiring.Component):
    """Sorts a patch's spikes into a buffer, and then plays them once for each ``Play`` descriptor.

    The descriptors come in on ``windows``. Two ticks are in progress at once: the *queued* one,
    whose lists' heads are being read, and the *playing* one. That lasts until its fullest bank has
    no more spikes. The lanes' first work comes ``order_cycles + 3`` after ``spikes.close``. A play
    that fires a tile does not end until ``release`` has pulsed for the tile before.

    After a reset, the stage takes a cycle for each tick to empty its lists. Once it also has a
    descriptor, ``admit`` pulses to ask for a sample, and again whenever a descriptor says so.
    ``freed`` pulses when a buffer may be filled again. If intake has buffers of its own, it pulses
    only for those.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "spikes": In(signatures.spikes(capacity)),
                "windows": In(descriptors(capacity.play_fields)),
                "step": Out(signatures.step(capacity)),
                "release": In(1),
                "admit": Out(1),
                "freed": Out(1),
            }
        )
        self._control = list_control(capacity).create()
        self._ticks = Ticks(capacity)
        self._banks = [Lists(capacity) for _ in range(capacity.banks)]
        self._advance = Signal(init=1, name="advance")  # The playing tick ends with this cycle.

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.ticks = self._ticks
        for number, bank in enumerate(self._banks):
            m.submodules[f"bank{number}"] = bank
            wiring.connect(m, self._control, bank.control)
        self._play(m, self._queue(m, self._file(m)))
        return m

    def _file(self, m: Module) -> Value:
        """Give the spikes to the lists. Returns a bit for each buffer, which pulses as it fills."""
        capacity, spikes, ticks = self._capacity, self.spikes, self._ticks
        buffer = _take_turns(m, capacity.buffers, spikes.inner, spikes.close)
        arrived = Stage(m, "filing").put_flags(buffer=buffer, close=spikes.close)
        m.d.comb += [
            ticks.times.eq(spikes.times),
            ticks.write_buffer.eq(buffer),
            ticks.close.eq(spikes.close),
            self._control.write_buffer.eq(arrived.after(BALANCE_CYCLES * capacity.paired).buffer),
        ]
        for number, group in enumerate(capacity.bank_groups):
            times = [spikes.times[bank] for bank in group]
            indices = [spikes.indices[bank] for bank in group]
            if capacity.paired:
                m.submodules[f"balancer{number}"] = balancer = Balancer(capacity)
                m.d.comb += [
                    balancer.times.eq(Cat(times)),
                    balancer.indices.eq(Cat(indices)),
                    balancer.close.eq(spikes.close),
                ]
                times, indices = list(balancer.balanced_times), list(balancer.balanced_indices)
            for bank, time, index in zip(group, times, indices, strict=True):
                m.d.comb += [self._banks[bank].time.eq(time), self._banks[bank].index.eq(index)]
        filed = arrived.after(capacity.order_cycles)
        return filed.close << filed.buffer

    def _queue(self, m: Module, fills: Value) -> Stage:
        """Queue each window's ticks in turn. Returns the stage that holds the queued tick."""
        capacity, control, ticks = self._capacity, self._control, self._ticks
        offered, buffers, digits = self.windows.payload, capacity.buffers, len(capacity.digit_bits)
        advance = self._advance
        begins = Signal()  # The offered window's first tick is queued in the next cycle.
        ends = Signal()  # The queued tick is its window's last.
        vacant, streamed = Signal(), Signal()
        buffer = _take_turns(m, buffers, offered.inner, begins & _is_buffers_last(offered))
        filled = Signal(buffers, init=(1 << buffers) - 1)
        lists = Cat(
            (buffer == number) & (offered.coarse == digit)
            for number in range(buffers)
            for digit in range(digits)
        )
        # This follows the offered descriptor until its window begins, and then holds it.
        taking = Stage(m, "taking", enable=ticks.moves & ~ticks.goes_on)
        taken = taking.put(play=offered, buffer=buffer, lists=lists).after(1)

        may_stream, swept = self._may_stream(m, begins, streamed), Signal()
        with m.FSM(name="queue") as state:
            with m.State("sweeping"):
                m.d.comb += [ticks.goes_on.eq(1), swept.eq((ticks.tick == 0) & self.windows.valid)]
                with m.If(swept):
                    m.next = "waiting"
            with m.State("waiting"):
                # Unless the lanes can clear their slopes as they add, they need an idle cycle.
                m.d.comb += vacant.eq(advance | capacity.gated_adders)
                with m.If(begins):
                    m.next = "queued"
                with m.Elif(may_stream):
                    m.next = "streaming"
            with m.State("streaming"):
                m.d.comb += [vacant.eq(1), control.streams.eq(1)]
                with m.If(begins):
                    m.next = "queued"
            with m.State("queued"):
                m.d.comb += [
                    ticks.goes_on.eq(~ends),
                    vacant.eq(advance & ends & capacity.gated_adders),
                ]
                with m.If(advance & ends & ~begins):
                    m.next = "waiting"

        queued = state.ongoing("queued")
        # The sequencer hears of a beginning a cycle later, which keeps it off this slow path.
        m.d.sync += self.windows.ready.eq(begins)
        is_offered = self.windows.valid & ~self.windows.ready
        m.d.comb += [
            begins.eq(vacant & is_offered & filled.bit_select(buffer, 1)),
            ticks.moves.eq(advance | ~queued),
            ticks.read_buffer.eq(buffer),
            ticks.coarse.eq(offered.coarse),
            control.next_tick.eq(ticks.next_tick),
            control.filled.eq(filled),
        ]
        dropping = Signal(len(lists), init=(1 << len(lists)) - 1)
        m.d.comb += control.clear.eq(Mux(advance, dropping, 0))
        with m.If(begins):
            m.d.sync += [
                # The first tick's lists are passed over if the lanes have had those spikes.
                control.queued.eq(Mux(control.streams & streamed, 0, lists)),
                dropping.eq(Mux(offered.drop, lists, 0)),
                ends.eq(ticks.next_is_last),
            ]
        with m.Elif(advance & ends | swept):
            m.d.sync += [control.queued.eq(0), dropping.eq(0), ends.eq(0)]
        with m.Elif(advance & queued):
            m.d.sync += [control.queued.eq(taken.lists), ends.eq(ticks.next_is_last)]

        retires = ends & _is_buffers_last(taken.play)
        emptied = Cat(advance & retires & (taken.buffer == number) for number in range(buffers))
        admits = begins & offered.admit.any()
        if capacity.gated_adders:  # The window before may still be walking the sample's buffer.
            owed = Signal()
            m.d.sync += owed.eq(admits | owed & ~advance)
            admits = owed & advance
        m.d.sync += [
            filled.eq(Mux(swept, 0, filled & ~emptied | fills)),
            self.admit.eq(swept | admits),
        ]
        stage = Stage(m, "playing", enable=advance).put(play=taken.play, buffer=taken.buffer)
        return stage.put(doubled=ticks.doubled).put_flags(
            busy=queued | control.streams,
            ticks=queued,
            ends=ends,
            fires=ends & taken.play.fire,
            frees=retires & ~taken.play.inner.any(),
        )

    def _may_stream(self, m: Module, begins: Value, seen: Signal) -> Value:
        """Whether the lanes can take the spikes of a sample's first tick as they arrive.

        They must be idle before any such spike has been ``seen``.
        """
        if not self._capacity.plays_early:
            return Const(0)
        arrives, is_first_play = Cat(bank.time.all() for bank in self._banks).any(), Signal(init=1)
        m.d.sync += seen.eq(seen & ~self.admit | arrives)
        with m.If(begins):
            m.d.sync += is_first_play.eq(self.windows.payload.last)
        return is_first_play & self.windows.valid & self.step.idle & ~seen & ~arrives

    def _play(self, m: Module, queued: Stage) -> None:
        """Give the playing tick's spikes to the lanes, and decide when it ends."""
        control, step, advance, playing = self._control, self.step, self._advance, queued.after(1)
        may_fire = Signal(init=1)
        held = Mux(advance, queued.fires, playing.fires) & (~may_fire | step.fire)
        # The heads answer late in the cycle, so they pass through one flat tree and nothing else.
        queued_more = Cat(bank.queued_more for bank in self._banks).any()
        playing_more = Cat(bank.more for bank in self._banks).any()
        m.d.sync += [
            advance.eq(~(advance & queued_more) & ~(~advance & playing_more | held)),
            may_fire.eq(self.release | may_fire & ~step.fire),
            control.from_head.eq(advance | delayed(m, advance)),
            step.opens.eq(advance & (playing.ends | ~playing.busy)),
            self.freed.eq(advance & playing.frees),
        ]
        m.d.comb += [
            control.advance.eq(advance),
            control.read_buffer.eq(playing.buffer),
            control.coarse.eq(playing.play.coarse),
            step.weight_row.eq(playing.play.weight_row),
            step.shift.eq(playing.play.shift),
            step.coarse.eq(playing.play.coarse),
            step.doubled.eq(playing.doubled),
            step.tick.eq(advance & playing.ticks),
            step.fire.eq(advance & playing.fires),
            step.idle.eq(~playing.busy),
        ]
        for number, bank in enumerate(self._banks):
            m.d.comb += [
                step.valid[number].eq(bank.valid),
                Cat(step.indices[number], step.owners[number:][: self._capacity.paired]).eq(
                    bank.walked
                ),
            ]
