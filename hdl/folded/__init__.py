"""The folded core: one neuron and its delay loops."""

from spikefold.hdl.folded.core import Core

__all__ = ["Core"]
