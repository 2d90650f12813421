"""The shifter with which a lane of either kind scales a branch's weights."""

from amaranth import Mux, Value

from spikefold.network.conv import SHIFTS


def shifted(value: Value, shift: Value) -> Value:
    """``value << SHIFTS[shift]``."""
    none, some, most = (value << places for places in SHIFTS)
    return Mux(shift[1], most, Mux(shift[0], some, none))
