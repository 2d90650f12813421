"""The learning core: the TTFS core, with a plastic layer behind it."""

from spikefold.hdl.learning.core import Core

__all__ = ["Core"]
