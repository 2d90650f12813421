"""Trainable torch layers."""

from spikefold.nn.folded import FoldedNet
from spikefold.nn.folded_reservoir import DelayReservoir

__all__ = ["DelayReservoir", "FoldedNet"]
