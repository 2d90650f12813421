"""The gateware between a serial line and any core."""

from spikefold.hdl.link.shell import Link, link_ports
from spikefold.hdl.link.uart import Uart

__all__ = ["Link", "Uart", "link_ports"]
