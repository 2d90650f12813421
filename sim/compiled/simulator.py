"""A simulator for cocotb that needs only a C++ compiler: a CXXRTL model behind ``vpi.cc``."""

import logging
import platform
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path

from cocotb_tools.config import libs_dir

from spikefold.network.cache import CacheEntry
from spikefold.sim.compiled.compiler import build
from spikefold.sim.compiled.models import Cxxrtl

logger = logging.getLogger(__name__)


def compile_simulator(sources: Sequence[Path], top: str, waveform: str) -> Path:
    """The program, from the cache or else built now. It can record to the file ``waveform``."""
    files = {f"{index}.v": source.read_bytes() for index, source in enumerate(sources)}
    model = Cxxrtl.of(list(files), top, renamed="top", for_bench=True)
    ours = resources.files(__package__)
    files |= {name: ours.joinpath(name).read_bytes() for name in ("vpi.cc", "vpi.h")}
    arguments = (
        *("-O1", "-fno-exceptions", f'-DTOP="{top}"', f'-DWAVEFORM="{waveform}"', "vpi.cc"),
        # cocotb's library for Verilator expects just what vpi.cc offers.
        *(f"-L{libs_dir}", f"-Wl,-rpath,{libs_dir}", "-lcocotbvpi_verilator"),
    )

    def make() -> bytes:
        logger.info("Compiling %s with cxxrtl", top)
        return build(files, model, arguments)

    installed = (model.version(), metadata.version("cocotb"), platform.platform())
    return CacheEntry("simulations", (files, model, arguments, installed)).find_or_make(make)
