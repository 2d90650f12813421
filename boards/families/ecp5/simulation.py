"""Makes a synthesised ECP5 netlist ready for a simulator."""

import re
from importlib import resources
from typing import Any

from spikefold.boards.netlist import UNCONNECTED, Cell, bus, is_inferred
from spikefold.boards.part import yosys_library
from spikefold.network.errors import OptionError

# The pins and the parameters that each model in blocks.v has.
_PINS = {
    "DP16KD": "CLKA CEA OCEA WEA RSTA ADA DIA DOA CLKB CEB OCEB WEB RSTB ADB DIB DOB",
    "MULT18X18D": "CLK0 RST0 SIGNEDA SIGNEDB A B P",
}
_PARAMETERS = re.compile(r"(DATA_WIDTH|REGMODE|WRITEMODE)_.|RESETMODE|CLK.MUX|REG_OUTPUT_CLK")
_INITVAL_BITS = 320
_LOGIC = re.compile(
    r"^module (?:LUT[24]|PFUMX|L6MUX21|CCU2C|INV|TRELLIS_FF|TRELLIS_DPR16X4)\b.*?^endmodule\n",
    re.DOTALL | re.MULTILINE,
)
_SPECIFY = re.compile(r"\bspecify\b.*?\bendspecify\b", re.DOTALL)


def cell_models(netlist: dict[str, Any], top: str) -> str:
    """Yosys's models of the logic, and ours of the blocks, which are changed to fit them."""
    for name, cell in netlist["modules"][top]["cells"].items():
        if cell["type"] in _PINS:
            if not is_inferred(cell):
                raise OptionError(
                    f"the Verilog instantiates the {cell['type']} block {name}, and only blocks "
                    "that synthesis infers can be simulated. Describe it in plain Verilog."
                )
            _fit_to_model(cell)
        elif cell["connections"].get("COUT") == [UNCONNECTED]:
            del cell["connections"]["COUT"]
    for kind in _PINS:
        netlist["modules"].pop(kind, None)
    library = yosys_library("lattice/common_sim.vh") + yosys_library("lattice/ccu2c_sim.vh")
    blocks = resources.files(__package__).joinpath("blocks.v").read_text(encoding="utf-8")
    return _SPECIFY.sub("", "".join(_LOGIC.findall(library))) + blocks


def _fit_to_model(cell: Cell) -> None:
    connections = {
        pin: cell["connections"].get(pin) or bus(cell, pin) for pin in _PINS[cell["type"]].split()
    }
    cell["connections"] = {pin: nets for pin, nets in connections.items() if nets}
    del cell["port_directions"]
    given = cell["parameters"]
    cell["parameters"] = {name: given[name] for name in given if _PARAMETERS.fullmatch(name)}
    parts = sorted((name for name in given if name.startswith("INITVAL")), reverse=True)
    if "1" in (contents := "".join(given[name].zfill(_INITVAL_BITS) for name in parts)):
        cell["parameters"]["INITVAL"] = contents
