"""One bank's spikes, sorted by tick into linked lists.

Block RAM answers too late to choose its own next address. So each spike links to the spike two
places further on, and a list's head holds the first two. Each link also says whether the list goes
on for five more places, which is early enough to end a tick without waiting for a RAM.
"""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from spikefold.program.ttfs.capacity import LENGTH_BITS, TtfsCapacity
from spikefold.program.ttfs.parameters import DIGIT_BITS


def head_layout(capacity: TtfsCapacity) -> data.StructLayout:
    """``length`` counts 0 to 4 spikes as 0000, 0001, 0011, 0111 and 1111, and more as 1110."""
    index = capacity.list_index_bits
    return data.StructLayout({"first": index, "second": index, "length": LENGTH_BITS})


def _longer(length: Value) -> Value:
    """Decode a length, so that bit n says that the list holds more than n spikes."""
    return Cat(length[:2].any(), length[1:], length[3] & ~length[0])


def _lengthened(length: Value) -> Value:
    return Cat(~length[3], _longer(length)[:3])


class Heads(wiring.Component):
    """The head of the list for each tick, in one buffer. A buffer is being filled or being walked.

    ``push_tick`` and ``walk_tick`` come a cycle before the other signals. While the buffer is being
    filled, ``push`` puts ``index`` at the front of the list of ``push_tick``, and ``displaced`` is
    that list's old head. While ``walking``, ``head`` is the head of the list of ``walk_tick``, and
    ``clear`` empties that list.
    """

    def __init__(self, capacity: TtfsCapacity, tick_bits: int) -> None:
        self._lut_ram = capacity.lut_ram
        super().__init__(
            {
                "walking": In(1),
                "push_tick": In(tick_bits),
                "push": In(1),
                "index": In(capacity.list_index_bits),
                "displaced": Out(head_layout(capacity)),
                "walk_tick": In(tick_bits),
                "head": Out(head_layout(capacity)),
                "clear": In(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        ticks = 1 << len(self.push_tick)
        layout = self.head.shape()
        memory = Memory(shape=layout, depth=ticks, init=[]) if self._lut_ram else ram(layout, ticks)
        m.submodules.memory = memory
        write = memory.write_port()
        tick = Mux(self.walking, self.walk_tick, self.push_tick)
        if self._lut_ram:
            read = memory.read_port(domain="comb")
            m.d.comb += [read.addr.eq(write.addr), self.displaced.eq(read.data)]
        else:
            read = memory.read_port()
            collided = delayed(m, self.push & (self.push_tick == write.addr))
            forwarded = Mux(collided, delayed(m, write.data), read.data)
            m.d.comb += [read.addr.eq(tick), self.displaced.eq(forwarded)]
        m.d.comb += [
            self.head.eq(read.data),
            write.addr.eq(delayed(m, tick, init=ticks - 1)),
            write.en.eq(self.push | self.clear),
            write.data.first.eq(self.index),
            write.data.second.eq(self.displaced.first),
            write.data.length.eq(Mux(self.push, _lengthened(self.displaced.length), 0)),
        ]
        return m


def list_control(capacity: TtfsCapacity) -> wiring.Signature:
    """The signals with which the order stage controls all of its banks alike.

    ``queued`` and ``clear`` have a bit for each set of lists, numbered ``buffer · digits + digit``.
    """
    digits = len(capacity.digit_bits)
    return wiring.Signature(
        {
            "write_buffer": Out(range(capacity.buffers)),
            "filled": Out(capacity.buffers),
            "next_tick": Out(capacity.digit_bits[0]),
            "queued": Out(capacity.buffers * digits),  # One-hot: the lists to be walked next.
            "clear": Out(capacity.buffers * digits),
            "advance": Out(1),  # The present tick ends with this cycle.
            "from_head": Out(1),  # A tick's first two spikes come from the head.
            "read_buffer": Out(range(capacity.buffers)),
            "coarse": Out(1),
            "streams": Out(1),  # A spike of the highest tick also goes straight to the lanes.
        }
    )


class Lists(wiring.Component):
    """Adds one spike a cycle to one buffer's lists, while it reads one a cycle from another's.

    A spike comes in as ``time`` and ``index``, and its index goes out as ``walked`` with ``valid``.
    ``more`` says that this bank needs at least two more cycles for the present tick. A bit of
    ``queued_more`` is set if it will need at least two for the queued tick.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "control": In(list_control(capacity)),
                "time": In(capacity.time_bits),
                "index": In(capacity.list_index_bits),
                "valid": Out(1),
                "walked": Out(capacity.list_index_bits),
                "more": Out(1),
                "queued_more": Out(capacity.buffers * len(capacity.digit_bits)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, control = self._capacity, self.control
        digits = len(capacity.digit_bits)
        link_layout = data.StructLayout({"index": capacity.list_index_bits, "goes_on": 1})
        index = delayed(m, self.index)
        write_buffer = delayed(m, control.write_buffer)

        queued = Const(0, head_layout(capacity).size)
        links = []
        for digit, bits in enumerate(capacity.digit_bits):
            tick = self.time[digit * DIGIT_BITS :][:bits]
            buffers = [Heads(capacity, bits) for _ in range(capacity.buffers)]
            for buffer, heads in enumerate(buffers):
                m.submodules[f"heads{buffer}_{digit}"] = heads
                number = buffer * digits + digit
                pushing = tick.any() & (control.write_buffer == buffer)
                m.d.comb += [
                    heads.walking.eq(control.filled[buffer]),
                    heads.walk_tick.eq(control.next_tick),
                    heads.push_tick.eq(tick),
                    heads.push.eq(delayed(m, pushing, init=0)),
                    heads.index.eq(index),
                    heads.clear.eq(control.clear[number]),
                    self.queued_more[number].eq(control.queued[number] & heads.head.length[1]),
                ]
                queued |= Mux(control.queued[number], heads.head, 0)

            m.submodules[f"links{digit}"] = memory = ram(
                link_layout, capacity.buffers << capacity.list_index_bits
            )
            write, read = memory.write_port(), memory.read_port()
            displaced = [heads.displaced for heads in buffers]
            old = Array(Cat(h.second, _longer(h.length)[-1]) for h in displaced)[write_buffer]
            m.d.comb += [
                write.addr.eq(delayed(m, Cat(index, write_buffer))),
                write.data.eq(delayed(m, Cat(old))),
                write.en.eq(delayed(m, Cat(heads.push for heads in buffers).any(), init=0)),
                read.addr.eq(Cat(self.walked, control.read_buffer)),
            ]
            links.append(delayed(m, read.data))

        if capacity.plays_early:
            alone = Cat(self.index, Const(0, len(self.index)), self.time.all())
            queued |= Mux(control.streams, alone, 0)
        head = head_layout(capacity)(queued)
        link = link_layout(Mux(control.coarse, links[-1], links[0]))
        upcoming = Signal(capacity.list_index_bits, reset_less=True)
        second = delayed(m, head.second)
        longer = Signal.like(_longer(head.length))  # Counted from the present spike.
        three_more = Mux(control.from_head, longer[3], longer[2] & link.goes_on)
        with m.If(control.advance):
            m.d.sync += [upcoming.eq(head.first), longer.eq(_longer(head.length))]
        with m.Else():
            m.d.sync += [
                upcoming.eq(second),
                longer[:4].eq(Cat(longer[1:3], three_more, longer[4])),
            ]
        m.d.comb += [
            self.valid.eq(longer[0]),
            self.walked.eq(Mux(control.from_head, upcoming, link.index)),
            self.more.eq(longer[2]),
        ]
        return m
