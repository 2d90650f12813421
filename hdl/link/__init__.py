"""The gateware between a host's bytes and any core."""

from spikefold.hdl.link.shell import Link

__all__ = ["Link"]
