"""What can go wrong between a host and its board."""

from collections import Counter, defaultdict
from random import Random

import numpy as np

from spikefold.program.wire import END, ESCAPE
from spikefold.sim.virtual import PinBoard

DIRECTIONS = TO_BOARD, TO_HOST = "to the board", "to the host"


def garbage(random, most):
    """Half of it is bytes that mean something to a parser."""
    choices = (random.choice([END, ESCAPE, 0, random.randrange(64)]) for _ in range(most))
    return bytes(random.choice([byte, random.randrange(256)]) for byte in choices)


DAMAGE = {
    "flipped byte": lambda random, byte: bytes([byte[0] ^ 1 << random.randrange(8)]),
    "dropped byte": lambda random, byte: b"",
    "repeated byte": lambda random, byte: byte * random.choice([2, 2, 3, 40]),
    "garbage": lambda random, byte: garbage(random, random.choice([1, 2, 9, 300])) + byte,
}
"""What stands in the place of a byte."""

NOISE = ("glitch", "break")
"""A pin is inverted for up to two bits, or held low for up to five bytes."""


class Killed(BaseException):
    """The host's process ends here."""


class NoisyPins(PinBoard):
    """Each (kind, direction) in `armed` strikes the next traffic on that pin."""

    def __init__(self, folder):
        self.armed, self.faults, self._random = [], Counter(), Random(0)
        super().__init__(folder)

    def drive(self, rx):
        return self._disturb(super().drive(self._disturb(rx, TO_BOARD)), TO_HOST)

    def _disturb(self, levels, direction):
        for kind in NOISE:
            if (kind, direction) in self.armed and not levels.all():
                self.armed.remove((kind, direction))
                self.faults[kind] += 1
                start = self._random.choice(np.flatnonzero(levels == 0))
                bits = self._random.uniform(*(0.2, 2) if kind == "glitch" else (10, 50))
                struck = levels[start : start + round(bits * self.bit_cycles)]
                struck[:] = 1 - struck if kind == "glitch" else 0
        return levels


class FaultyLine:
    """A transport round a virtual board. It damages a share `rate` of the pieces that cross and
    the next for each (kind, direction) in `armed`, loses all while `unplugged`, and calls
    `events[n]` before it carries frame number n. `faults` counts the damage done."""

    name = "the line"

    def __init__(self, board, seed=0):
        self.board = board
        self.rate, self.armed, self.faults, self.unplugged = 0, [], Counter(), False
        self.events = defaultdict(list)
        self.frames, self.reads, self.most_in_flight, self._in_flight = 0, 0, 0, 0
        self._killing = False
        self._random = Random(seed)

    def after(self, frames, event):
        self.events[self.frames + frames].append(event)

    def unplug(self):
        self.unplugged = True

    def kill_host(self):
        """Part of the way through the next frame."""
        self._killing = True

    def _damage(self, data, direction):
        random = self._random
        kinds = [kind for kind in DAMAGE if (kind, direction) in self.armed]
        if kinds:
            self.armed.remove((kinds[0], direction))
        elif random.random() < self.rate:
            kinds = [random.choice(list(DAMAGE))]
        else:
            return data
        self.faults[kinds[0]] += 1
        at = random.choice([0, len(data) - 1, *random.choices(range(len(data)), k=4)])
        return data[:at] + DAMAGE[kinds[0]](random, data[at : at + 1]) + data[at + 1 :]

    def write(self, data):
        for event in self.events.pop(self.frames, ()):
            event()
        self.frames += 1
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        if self._killing:
            self._killing = False
            self.board.write(data[: self._random.randrange(len(data) + 1)])
            raise Killed
        if not self.unplugged:
            self.board.write(self._damage(data, TO_BOARD))

    def deadline(self, size, seconds):
        return self.board.deadline(size, seconds)

    def read(self, deadline):
        self.reads += 1
        while data := self.board.read(deadline):
            self._in_flight = max(0, self._in_flight - data.count(END))
            if not self.unplugged and (data := self._damage(data, TO_HOST)):
                return data
        return b""

    def close(self):
        self.board.close()
