"""The FPGA families. Each module here is one family, and lists its chips in ``PARTS``."""

import pkgutil
from importlib import import_module

from spikefold.boards.part import Part

PARTS: dict[str, Part] = {
    name: part
    for module in pkgutil.iter_modules(__path__)
    for name, part in import_module(f"{__name__}.{module.name}").PARTS.items()
}
"""Every known chip, by the name that a board's file gives it."""
