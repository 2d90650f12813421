"""From a capacity record to the core that it describes."""

from pkgutil import resolve_name

from amaranth.lib import wiring

from spikefold.program.capacity import Capacity, core_for


def make_core(capacity: Capacity) -> wiring.Component:
    """The core as an Amaranth component, with the ports of ``spikefold.hdl.ports.core_ports``."""
    return resolve_name(core_for(capacity).gateware)(capacity)
