"""Requests in, replies out, in order, over a line that may lose either."""

import logging
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from spikefold.host.transport import Transport
from spikefold.program import wire
from spikefold.program.identity import MAGIC, Identity
from spikefold.program.wire import Operation, Reply

logger = logging.getLogger(__name__)

OUTPUT = np.dtype("<i4")
"""Each integer in the reply to a run."""

_MOST_SENDS = 12  # Of one request.
_MOST_SILENCES = 3  # In a row.
_MOST_PATIENCE = 16  # Time-outs.
_IDENTITY_BYTES = 256  # More than any board sends.


class ContactLost(Exception):
    """Sending again will not help: the board must be claimed anew. The text says what it did."""


@dataclass(frozen=True)
class Request:
    operation: Operation
    transfers: Sequence[bytes]
    reply_bytes: int = 0
    """The length of the reply's body."""
    cycles: int = 0
    """More than the core can take over it."""


def run_requests(
    samples: Sequence[bytes], *, count: int, outputs: int, cycles: int
) -> Iterator[Request]:
    """Runs of up to ``count`` packed samples, each of which gives ``outputs`` within ``cycles``."""
    for start in range(0, len(samples), count):
        some = samples[start : start + count]
        yield Request(
            Operation.RUN, some, len(some) * outputs * OUTPUT.itemsize, len(some) * cycles
        )


@dataclass(eq=False)
class _Errand:
    """A request, and what has become of it so far."""

    request: Request
    sends: int = 0
    wire_bytes: int = 0
    reply: Reply | None = None


class Channel:
    """Keeps a board's slots full, and sends again whatever is lost. Each sending has a sequence
    number of its own, so a late reply is never taken for another."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._deframer = wire.Deframer()
        self._received: deque[Reply] = deque()
        self._sequences = cycle(range(wire.SEQUENCES))
        # In the order of sending. Those of an abandoned exchange still hold the board's slots.
        self._in_flight: dict[int, _Errand] = {}
        self._tag = 0
        self._heard = 0  # Bytes, intact or not.
        # A board on a pseudo-terminal is simulated, and slower than its clock says. Each late
        # reply adds one to the time-outs that it is given.
        self._overdue: set[int] = set()
        self._patience = 1

    def claim(self, attempts: int = _MOST_SENDS) -> Identity:
        """Reset the board, and give it a new tag: it then serves only this channel."""
        self._in_flight.clear()
        self._tag = secrets.choice(wire.TAGS)
        silences = 0
        for _ in range(attempts):
            heard = self._heard
            sequence = next(self._sequences)
            claim = wire.request(Operation.CLAIM, sequence=sequence, tag=self._tag)
            self._transport.write(wire.RESTART + claim)
            deadline = self._transport.deadline(_IDENTITY_BYTES, 0)
            while reply := self._receive(deadline):
                if reply.sequence == sequence and reply.body.startswith(MAGIC):
                    return Identity.parse(reply.body)
            # Even a damaged answer shows that it is worth asking again.
            if self._heard == heard:
                silences += 1
            if silences == _MOST_SILENCES:
                break
        raise ContactLost("does not answer")

    def exchange(self, requests: Iterable[Request], identity: Identity) -> Iterator[Reply]:
        """Each request's reply. Requests are drawn only a little ahead of the replies."""
        fresh = map(_Errand, requests)
        errands: deque[_Errand] = deque()
        slots, silences = identity.link.slots, 0
        while True:
            flying = set(self._in_flight.values())
            lost = deque(e for e in errands if e.reply is None and e not in flying)
            while len(self._in_flight) < slots:
                if lost:
                    self._send(lost.popleft(), identity)
                elif len(errands) < 4 * slots and (errand := next(fresh, None)):
                    errands.append(errand)
                    self._send(errand, identity)
                else:
                    break
            if errands and (reply := errands[0].reply):
                errands.popleft()
                yield reply
            elif not self._in_flight:
                return
            elif self._await_reply(identity, self._patience * 2**silences):
                silences = 0
            else:
                silences += 1
                if silences == _MOST_SILENCES:
                    raise ContactLost("has stopped answering")

    def _send(self, errand: _Errand, identity: Identity) -> None:
        if errand.sends == _MOST_SENDS:
            raise ContactLost("keeps losing a message")
        request, sequence = errand.request, next(self._sequences)
        port_bytes = identity.link.port_bytes
        frame = wire.request(
            request.operation,
            request.transfers,
            sequence=sequence,
            tag=self._tag,
            port_bytes=port_bytes,
        )
        errand.sends += 1
        self._overdue.discard(sequence)
        # Stuffing can double a reply, and the link takes time over the zeros that it expands.
        expanded = sum(port_bytes + len(transfer) for transfer in request.transfers)
        longest_reply = 2 * (request.reply_bytes + wire.REPLY_OVERHEAD)
        errand.wire_bytes = max(len(frame), expanded) + longest_reply
        self._in_flight[sequence] = errand
        self._transport.write(frame)

    def _await_reply(self, identity: Identity, timeouts: int) -> bool:
        """Settle the oldest requests in flight, as answered or lost. False if nothing came."""
        flying = self._in_flight
        size = sum(errand.wire_bytes for errand in flying.values())
        seconds = sum(errand.request.cycles for errand in flying.values()) / identity.clock_hz
        for reply in self._listen(size, seconds, timeouts):
            if reply.sequence in self._overdue:
                self._overdue.remove(reply.sequence)
                self._patience = min(self._patience + 1, _MOST_PATIENCE)
                return True
            if (errand := flying.get(reply.sequence)) is None:
                continue
            if reply.refused:
                raise ContactLost("keeps being reset or claimed by another program")
            if len(reply.body) != errand.request.reply_bytes:
                raise ContactLost("gives the wrong number of outputs")
            errand.reply = reply
            # A board answers in order, so those that were sent before it are lost.
            while flying.pop(next(iter(flying))) is not errand:
                logger.debug("%s lost a message", self._transport.name)
            return True
        logger.debug("%s timed out", self._transport.name)
        self._overdue |= flying.keys()
        flying.clear()
        return False

    def _listen(self, size: int, seconds: float, timeouts: int) -> Iterator[Reply]:
        for _ in range(timeouts):
            deadline = self._transport.deadline(size, seconds)
            while reply := self._receive(deadline):
                yield reply

    def _receive(self, deadline: float) -> Reply | None:
        while not self._received:
            if not (data := self._transport.read(deadline)):
                return None
            self._heard += len(data)
            self._received += map(Reply.parse, self._deframer.feed(data))
        return self._received.popleft()
