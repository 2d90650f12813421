"""A virtual board on a pseudo-terminal, where any serial program can open it."""

import os
import select
import tty
from contextlib import suppress
from typing import NoReturn

from spikefold.sim.virtual.pins import PinBoard

_MOST_QUEUED = 4096  # Beyond it a writer waits, as it would for a real line.


class Server:
    """``port`` is the terminal's path. Any rate that a program sets stands for the design's."""

    def __init__(self, board: PinBoard) -> None:
        self._board = board
        # Holding the programs' end too keeps the terminal there from one of them to the next.
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        self.port = os.ttyname(self._theirs)

    def serve(self) -> NoReturn:
        board = self._board
        while True:
            wait = None if board.idle else 0
            if board.queued < _MOST_QUEUED and select.select([self._ours], [], [], wait)[0]:
                with suppress(BlockingIOError):  # A program that opens the port flushes it.
                    board.write(os.read(self._ours, _MOST_QUEUED))
            if data := board.step():
                with suppress(BlockingIOError):  # What nobody reads is lost, as on a real line.
                    os.write(self._ours, data)

    def close(self) -> None:
        os.close(self._ours)
        os.close(self._theirs)
