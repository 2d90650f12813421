"""Sweeps of widths, lanes, banks and placement seeds, and the front of what they give."""

from spikefold.sweep.points import Point
from spikefold.sweep.running import Sweep

__all__ = ["Point", "Sweep"]
