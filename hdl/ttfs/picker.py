"""Picks the spikes out of several words of spike times, and skips the silent inputs."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.pipeline import delayed, lowest, one_hot_choice, without_lowest

PICK_CYCLES = 3
"""The cycles from taking words to showing their first spikes."""


class Picker(wiring.Component):
    """Takes ``words`` in each cycle in which ``advance`` is high, and gives the spikes of those
    that are ``wanted``, one for each bank in a cycle.

    That takes as many cycles as the fullest bank has spikes, and at least one. The first spikes
    show in ``times`` three cycles after their words are taken, and ``slots`` numbers the word that
    each came from. ``tag`` comes out with the spikes as ``picked_tag``. If ``last`` was high,
    ``close`` comes with the final ones. While ``hold`` is high, those cannot come two cycles later.
    In the cycle after ``pause``, no words are taken.
    """

    def __init__(self, *, words: int, banks: int, time_bits: int, tag: ShapeLike) -> None:
        word = data.ArrayLayout(time_bits, banks)
        super().__init__(
            {
                "words": In(data.ArrayLayout(word, words)),
                "wanted": In(words),
                "last": In(1),
                "tag": In(tag),
                "hold": In(1),
                "pause": In(1),
                "advance": Out(1, init=1),
                "times": Out(word),
                "slots": Out(data.ArrayLayout(words.bit_length() - 1, banks)),
                "picked_tag": Out(tag),
                "close": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, advance = Module(), self.advance
        words = delayed(m, self.words, 2, enable=advance)
        m.d.comb += self.picked_tag.eq(delayed(m, delayed(m, self.tag, 2, enable=advance)))
        last_next = delayed(m, self.last, init=0, enable=advance)
        last = delayed(m, last_next, init=0, enable=advance)
        m.d.sync += self.close.eq(advance & last)

        # `advance` stalls much logic, so it is worked out a cycle early and comes from a register.
        busy_next = [self.pause, self.hold & Mux(advance, last_next, last)]
        for bank in range(len(self.times)):
            spiking = Cat(word[bank].any() for word in self.words)
            fires = delayed(m, spiking & self.wanted, init=0, enable=advance)
            chosen, rest = Signal.like(fires), Signal.like(fires)
            pending = Mux(advance, fires, rest)
            m.d.sync += [rest.eq(without_lowest(pending)), chosen.eq(lowest(pending))]
            busy_next.append(Mux(advance, without_lowest(fires).any(), without_lowest(rest).any()))
            m.d.sync += [
                self.times[bank].eq(one_hot_choice(chosen, [word[bank] for word in words])),
                self.slots[bank].eq(one_hot_choice(chosen, range(len(chosen)))),
            ]
        m.d.sync += advance.eq(~Cat(busy_next).any())
        return m
