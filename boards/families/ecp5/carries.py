"""Makes adders smaller, by moving LUTs into their carry cells and by ending their chains sooner.

Each half of a CCU2C is a whole LUT of four inputs, but Yosys gives it only the adder's two bits. So
a two-way multiplexer or a gate in front of an adder need not take a LUT of its own.

A half passes the carry on if its LUT gives 1. Otherwise its carry out is what the LUT would give
with the inputs C and D low.
"""

from collections.abc import Callable, Mapping
from itertools import permutations, product
from typing import Any

from spikefold.boards.families.ecp5.cells import lut_inputs
from spikefold.boards.netlist import HIGH, UNCONNECTED, Cell, Net, Netlist, net_at

_PINS = "ABCD"

Half = Callable[[Mapping[Net, int]], tuple[int, int]]
"""For the values of some nets: whether the half passes the carry on, and its carry out if not."""


def absorb_luts(module: dict[str, Any]) -> None:
    """Rewrite a module of a synthesised netlist in place."""
    netlist = Netlist(module)
    for name, lut in list(netlist.cells.items()):
        if lut["type"] != "LUT4" or (output := net_at(lut, "Z")) in netlist.ports:
            continue
        readers = sorted(netlist.readers[output])
        if not all(_is_operand(netlist.cells[reader], pin) for reader, pin in readers):
            continue
        halves = {
            (reader, pin[1]): _merged(netlist.cells[reader], pin[1], lut) for reader, pin in readers
        }
        if not all(halves.values()):
            continue
        netlist.remove(name)
        for (reader, half), merged in halves.items():
            assert merged is not None
            nets, table = merged
            carry = netlist.cells[reader]
            carry["parameters"][f"INIT{half}"] = f"{table:016b}"
            for pin, net in zip(_PINS, nets, strict=True):
                netlist.rewire(reader, pin + half, net_at(carry, pin + half), net)


def end_chains(module: dict[str, Any]) -> None:
    """Disconnect each carry out that nothing reads. nextpnr would spend two LUTs on it."""
    netlist = Netlist(module)
    for cell in netlist.cells.values():
        if cell["type"] == "CCU2C" and not netlist.is_read(net_at(cell, "COUT")):
            cell["connections"]["COUT"] = [UNCONNECTED]


def _is_operand(cell: Cell, pin: str) -> bool:
    return cell["type"] == "CCU2C" and pin != "CIN"


def _merged(carry: Cell, half: str, lut: Cell) -> tuple[tuple[Net, ...], int] | None:
    """The inputs and the table with which a half also does the work of this LUT, if it can."""
    output, own = net_at(lut, "Z"), [net_at(carry, pin + half) for pin in _PINS]
    table = carry["parameters"][f"INIT{half}"]
    nets: list[Net] = [n for n in dict.fromkeys(own + lut_inputs(lut)) if isinstance(n, int)]
    nets.remove(output)
    if len(nets) > len(_PINS):
        return None

    def behaviour(values: Mapping[Net, int]) -> tuple[int, int]:
        values = {**values, output: _looked_up(lut["parameters"]["INIT"], lut_inputs(lut), values)}
        return _looked_up(table, own, values), _looked_up(table, own[:2], values)

    for pins in permutations((nets + [HIGH] * len(_PINS))[: len(_PINS)]):
        if (merged := _table_for(behaviour, pins)) is not None:
            return pins, merged
    return None


def _table_for(behaviour: Half, pins: tuple[Net, ...]) -> int | None:
    """The table that gives a half this behaviour with these nets at its pins, if there is one."""
    nets = [net for net in pins if net != HIGH]
    rows: dict[int, int] = {}
    for bits in product((0, 1), repeat=len(nets)):
        values = dict(zip(nets, bits, strict=True))
        row, (passes, carries) = _row(list(pins), values), behaviour(values)
        needed = [(row, passes)] if passes else [(row, passes), (row % 4, carries)]
        if any(rows.setdefault(number, bit) != bit for number, bit in needed):
            return None
    return sum(bit << row for row, bit in rows.items())


def _looked_up(table: str, inputs: list[Net], values: Mapping[Net, int]) -> int:
    return int(table, 2) >> _row(inputs, values) & 1


def _row(inputs: list[Net], values: Mapping[Net, int]) -> int:
    return sum(values.get(net, net == HIGH) << place for place, net in enumerate(inputs))
