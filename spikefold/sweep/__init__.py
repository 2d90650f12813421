"""Sweeps of widths, lanes, banks and placement seeds, and the Pareto front of the results."""

from spikefold.sweep.points import Point, front_of
from spikefold.sweep.running import PAGE, Sweep

__all__ = ["PAGE", "Point", "Sweep", "front_of"]
