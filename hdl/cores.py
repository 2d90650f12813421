"""From a capacity record to the core that it describes."""

from importlib import import_module

from amaranth.lib import wiring

from spikefold.program.capacity import Capacity


def make_core(capacity: Capacity) -> wiring.Component:
    """The core's members are those of :func:`spikefold.hdl.ports.core_ports`."""
    return import_module(f"spikefold.hdl.{capacity.core}").Core(capacity)
