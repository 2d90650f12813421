"""The interface between a ``Device`` and whatever carries its bytes."""

from typing import Protocol


class Transport(Protocol):
    """A byte stream to a board. It may lose or damage bytes, but keeps their order.

    It keeps its own time, so that a simulated board is given cycles and not seconds. Its methods
    raise ``LinkError`` if it breaks.
    """

    name: str
    """The board's name in error messages, such as its port."""

    def write(self, data: bytes) -> None: ...

    def deadline(self, size: int, seconds: float) -> float:
        """The time by which ``size`` bytes will surely have crossed, and the board will have had
        ``seconds`` more to compute. It is on the transport's own clock, for :meth:`read`."""
        ...

    def read(self, deadline: float) -> bytes:
        """Wait for some bytes. Returns none if the deadline passes first."""
        ...

    def close(self) -> None: ...
