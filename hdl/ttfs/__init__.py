"""The time-to-first-spike core."""

from spikefold.hdl.ttfs.core import Core

__all__ = ["Core"]
