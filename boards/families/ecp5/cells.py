"""The ECP5's LUTs, flip-flops and blocks, as they stand in a netlist from Yosys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spikefold.boards.netlist import HIGH, LOW, Cell, Net, bus, is_inferred, net_at

_WIDEST_PORT = 36
LUT_INPUTS = {
    "LUT4": ("A", "B", "C", "D"),
    "PFUMX": ("BLUT", "ALUT", "C0"),  # PFUMX and L6MUX21 select by their last input.
    "L6MUX21": ("D0", "D1", "SD"),
}


class Clocking(NamedTuple):
    clock: Net
    enable: Net


@dataclass(frozen=True, eq=False)
class Register:
    """The unused output register of a RAM or multiplier block."""

    block: str
    outputs: list[Net]
    clock: Net | None
    """The clock that the register must have, or ``None`` if any will do."""
    enable: Net
    """The enable that the register must have."""
    parameters: dict[str, str]
    """The block's parameters that turn the register on."""
    pins: dict[str, str]
    """The block's pins to drive then, each by the ``clock``, the ``enable`` or a constant."""


def unused_registers(name: str, cell: Cell) -> Iterator[Register]:
    """The output registers of a block that Yosys inferred, which leaves them all unused."""
    parameters = cell["parameters"]
    if cell["type"] == "MULT18X18D" and is_inferred(cell):
        # nextpnr does not select a second enable within a DSP block, so the register gets none.
        pins = {"CLK0": "clock", "CE0": HIGH, "RST0": LOW}
        yield Register(name, bus(cell, "P"), None, HIGH, {"REG_OUTPUT_CLK": "CLK0"}, pins)
    if cell["type"] == "DP16KD" and is_inferred(cell):
        # At its widest the block has one read port, B, which has the output pins of both.
        widest = any(int(parameters[f"DATA_WIDTH_{port}"], 2) == _WIDEST_PORT for port in "AB")
        for port, halves in [("B", "AB")] if widest else [("A", "A"), ("B", "B")]:
            if net_at(cell, f"RST{port}") == LOW and parameters[f"CLK{port}MUX"] != "INV":
                yield Register(
                    name,
                    outputs=[net for half in halves for net in bus(cell, f"DO{half}")],
                    clock=net_at(cell, f"CLK{port}"),
                    # If the read and the register share an enable, it does not matter which of
                    # the two enable pins gates which.
                    enable=net_at(cell, f"CE{port}"),
                    parameters={f"REGMODE_{half}": "OUTREG" for half in halves},
                    pins={f"OCE{half}": "enable" for half in halves},
                )


def clocking_of(flip_flop: Cell) -> Clocking | None:
    """A flip-flop's clock and enable, if it takes a rising edge, starts at 0 and has no reset."""
    modes = {name: value.strip() for name, value in flip_flop["parameters"].items()}
    plain = (modes["CLKMUX"], modes["LSRMUX"], modes["REGSET"]) == ("CLK", "LSR", "RESET")
    if not plain or net_at(flip_flop, "LSR") != LOW or modes["CEMUX"] not in (HIGH, "CE"):
        return None
    enable = net_at(flip_flop, "CE") if modes["CEMUX"] == "CE" else HIGH
    return Clocking(net_at(flip_flop, "CLK"), enable)


def at_power_on(net: Net, luts: dict[Net, Cell]) -> int:
    """A net's value while every register in front of these LUTs holds 0."""
    if net not in luts:
        return int(net == HIGH)
    lut = luts[net]
    values = [at_power_on(source, luts) for source in lut_inputs(lut)]
    if lut["type"] != "LUT4":
        return values[values[-1]]
    row = sum(value << place for place, value in enumerate(values))
    return int(lut["parameters"]["INIT"], 2) >> row & 1


def lut_inputs(lut: Cell) -> list[Net]:
    return [net_at(lut, pin) for pin in LUT_INPUTS[lut["type"]]]
