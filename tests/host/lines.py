"""What can go wrong between a host and its board."""

from random import Random

from spikefold.program.wire import END


class FaultyLine:
    """A transport round a virtual board. It damages a share `rate` of the pieces that cross,
    loses all while `unplugged`, and calls `events[n]` before it carries frame number n."""

    name = "the line"

    def __init__(self, board):
        self.board = board
        self.rate, self.faults, self.unplugged = 0, 0, False
        self.events, self.frames, self.most_in_flight, self._in_flight = {}, 0, 0, 0
        self._random = Random(0)

    def after(self, frames, event):
        self.events[self.frames + frames] = event

    def unplug(self):
        self.unplugged = True

    def _damage(self, data):
        random = self._random
        if not data or random.random() >= self.rate:
            return data
        self.faults += 1
        at = random.choice([0, len(data) - 1, *random.choices(range(len(data)), k=4)])
        byte = data[at : at + 1]
        flipped = bytes([byte[0] ^ 1 << random.randrange(8)])
        change = random.choice([b"", 2 * byte, flipped, random.randbytes(9)])
        return data[:at] + change + data[at + 1 :]

    def write(self, data):
        if event := self.events.pop(self.frames, None):
            event()
        self.frames += 1
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        if not self.unplugged:
            self.board.write(self._damage(data))

    def deadline(self, size, seconds):
        return self.board.deadline(size, seconds)

    def read(self, deadline):
        while data := self.board.read(deadline):
            self._in_flight = max(0, self._in_flight - data.count(END))
            if not self.unplugged and (data := self._damage(data)):
                return data
        return b""

    def close(self):
        self.board.close()
