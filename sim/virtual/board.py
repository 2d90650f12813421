"""The virtual board at its byte streams: a compiled link and core, as a transport."""

import ctypes
import weakref
from os import PathLike
from pathlib import Path

from spikefold.generation.opening import open_design
from spikefold.host import Device
from spikefold.network.errors import LinkError
from spikefold.program.manifest import Manifest
from spikefold.program.wire import END
from spikefold.sim.virtual.compiler import compile_board, load_library

_CYCLES_A_BYTE = 4
_SLACK_CYCLES = 1000
_CYCLES_A_CALL = 20_000  # Python sees Ctrl-C only between calls.


class _Progress(ctypes.Structure):
    """The struct ``Progress`` of shim.cc."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("taken", "given", "cycles"))


def _open_library(path: Path) -> ctypes.CDLL:
    library = load_library(path)
    pointer, buffer = ctypes.c_void_p, (ctypes.c_char_p, ctypes.c_uint64)
    library.board_create.restype = pointer
    library.board_destroy.argtypes = (pointer,)
    library.board_destroy.restype = None
    library.board_run.argtypes = (pointer, *buffer, *buffer, ctypes.c_uint8, ctypes.c_uint64)
    library.board_run.restype = _Progress
    return library


class VirtualBoard:
    """The design in ``folder``, attached at its link's byte streams, where a byte can cross in
    each cycle. It is clocked only while the host waits, and ``cycles`` is its time."""

    def __init__(self, folder: str | PathLike[str], simulator: str | None = None) -> None:
        self.name = f"sim:{folder}"
        self.cycles = 0
        folder = open_design(folder).folder
        self._clock_hz = Manifest.read(folder).clock_hz
        self._library = _open_library(compile_board(folder, simulator))
        self._input = bytearray()
        self._output = ctypes.create_string_buffer(4096)
        self._power_on()

    def _power_on(self) -> None:
        self._model = self._library.board_create()
        self._power_off = weakref.finalize(self, self._library.board_destroy, self._model)

    def power_cycle(self) -> None:
        """Lose all state, the memories' contents included."""
        self._power_off()
        self._power_on()

    def write(self, data: bytes) -> None:
        self._input += data

    def deadline(self, size: int, seconds: float) -> float:
        return self.cycles + size * _CYCLES_A_BYTE + seconds * self._clock_hz + _SLACK_CYCLES

    def read(self, deadline: float) -> bytes:
        if not self._power_off.alive:
            raise LinkError(f"{self.name} is closed. Connect again.")
        while (cycles := min(int(deadline) - self.cycles, _CYCLES_A_CALL)) > 0:
            offered, output = bytes(self._input[:cycles]), self._output
            # Stopping at a frame's end lets the host refill that request buffer at once.
            done = self._library.board_run(
                self._model, offered, len(offered), output, len(output), END, cycles
            )
            del self._input[: done.taken]
            self.cycles += done.cycles
            if done.given:
                return ctypes.string_at(output, done.given)
        return b""

    def close(self) -> None:
        self._power_off()


def open_virtual(folder: str | PathLike[str], simulator: str | None = None) -> Device:
    """Connect to a design's virtual board. The first use of a design compiles it."""
    return Device(VirtualBoard(folder, simulator))
