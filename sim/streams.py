"""AXI4-Stream drivers for cocotb. They sleep while the design keeps them waiting.

A stream is the four signals ``<name>_tdata``, ``_tlast``, ``_tvalid`` and ``_tready``. Call the
coroutines on a rising edge of ``clk``; they return on one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from random import Random
from typing import Any

from cocotb.triggers import RisingEdge

from spikefold.sim.clock import SignalError, cycle, doze, read

LONGEST_STALL = 12
SIGNALS = ("tdata", "tlast", "tvalid", "tready")


def random_stalls(seed: int) -> Iterator[int]:
    """The cycles to stall before each beat. Bursts with no stall mix with short and long stalls."""
    random = Random(seed)
    while True:
        yield from repeat(0, random.choice((0, 0, 0, 1, 2, 6)))
        yield random.choice((1, 1, 1, 2, 3, LONGEST_STALL))


def _to_beats(packet: bytes, beat_bytes: int) -> list[int]:
    """A packet's bytes as little-endian beats."""
    starts = range(0, len(packet), beat_bytes)
    return [int.from_bytes(packet[start : start + beat_bytes], "little") for start in starts]


@dataclass
class Packet:
    """The beats of a packet that have crossed, and the cycles in which they did."""

    beats: list[int] = field(default_factory=list)
    offered: int = 0
    first: int = 0
    last: int = 0

    def add(self, beat: int) -> None:
        self.last = cycle()
        if not self.beats:
            self.first = self.last
        self.beats.append(beat)


class _Stream:
    def __init__(self, dut: Any, name: str) -> None:
        self.name = name
        self.packets: list[Packet] = []
        """Every packet that has begun to cross. The last may be unfinished."""
        self.stalls: Iterator[int] = repeat(0)
        """The cycles to stall before each beat."""
        self._clk = dut.clk
        self._edge = RisingEdge(dut.clk)
        self._data, self._last, self._valid, self._ready = (
            getattr(dut, f"{name}_{signal}") for signal in SIGNALS
        )
        self.beat_bytes = len(self._data) // 8

    async def _edge_with(self, signal: Any) -> None:
        """Wait for the next rising edge at which ``signal`` is high."""
        await self._edge
        while not read(signal):
            await signal.value_change
            await self._edge


class Source(_Stream):
    """Sends packets into a design. Between beats it drives noise, which must be ignored."""

    def __init__(self, dut: Any, name: str) -> None:
        super().__init__(dut, name)
        self._noise = Random(0)
        self.idle()

    def idle(self) -> None:
        self._valid.value = 0
        self._data.value = self._noise.getrandbits(8 * self.beat_bytes)
        self._last.value = self._noise.getrandbits(1)

    async def send(self, packets: Iterable[bytes]) -> None:
        """Send packets back to back, apart from the pauses that ``stalls`` asks for."""
        for content in packets:
            beats = _to_beats(content, self.beat_bytes)
            self.packets.append(packet := Packet())
            for index, beat in enumerate(beats):
                if stall := next(self.stalls):
                    self.idle()
                    await doze(self._clk, stall)
                if stall or index == 0:
                    self._valid.value = 1
                if stall or index in (0, len(beats) - 1):
                    self._last.value = int(index == len(beats) - 1)
                if index == 0:
                    packet.offered = cycle() + 1
                self._data.value = beat
                await self._edge_with(self._ready)
                packet.add(beat)
        self.idle()


class Sink(_Stream):
    """Takes packets from a design, and raises ``SignalError`` if it breaks a rule of AXI.

    A stalled beat is refused until it has been offered for that many cycles, so a design that
    waits for ``tready`` before it raises ``tvalid`` hangs.
    """

    def __init__(self, dut: Any, name: str) -> None:
        super().__init__(dut, name)
        self.idle()

    def idle(self) -> None:
        self._ready.value = 0

    async def receive(self, length: int) -> Packet:
        """Take one packet, which must have ``tlast`` on beat number ``length`` and on no other."""
        self.packets.append(packet := Packet())
        for count in range(1, length + 1):
            stall = next(self.stalls)
            if stall or count == 1:  # Each beat leaves it high, and a write takes time.
                self._ready.value = int(not stall)
            await self._edge_with(self._valid)
            beat, last = offer = self._offer()
            if count == 1:
                packet.offered = cycle()
            if stall:
                await self._refuse(offer, until=cycle() + stall)
            if last != (count == length):
                raise SignalError(f"{self.name}_tlast is {last} on beat {count} of {length}")
            packet.add(beat)
        self.idle()
        return packet

    async def expect_silence(self, cycles: int) -> None:
        """Check that the design offers no further beat for so many cycles."""
        end = cycle() + cycles
        await self._edge
        while not read(self._valid):
            if cycle() >= end:
                return
            await doze(self._clk, end - cycle(), self._valid)
        raise SignalError(f"{self.name}_tvalid is high with no beat due")

    def _offer(self) -> tuple[int, int]:
        return read(self._data), read(self._last)

    async def _refuse(self, offer: tuple[int, int], until: int) -> None:
        """Stall a beat until that cycle, and check that the design holds it steady meanwhile."""
        while (left := until - cycle()) > 0:
            if left == 1:
                self._ready.value = 1
            await doze(self._clk, left - 1, self._valid, self._data, self._last)
            if not read(self._valid) or self._offer() != offer:
                raise SignalError(f"{self.name} changed or withdrew a beat while it was stalled")
