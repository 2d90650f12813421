"""What a host needs of whatever carries its bytes."""

from typing import Protocol


class Transport(Protocol):
    """A byte stream to a link. It may lose or damage bytes, but keeps their order.

    It keeps its own time, so that a simulated board is given cycles and not seconds. Its methods
    raise ``LinkError`` if it breaks.
    """

    name: str
    """What messages call it."""

    def write(self, data: bytes) -> None: ...

    def deadline(self, size: int, seconds: float) -> float:
        """When ``size`` bytes have surely crossed, and the board has had ``seconds`` more."""
        ...

    def read(self, deadline: float) -> bytes:
        """Wait for some bytes. There are none once the deadline has passed."""
        ...

    def close(self) -> None: ...
