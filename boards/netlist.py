"""Reading and editing one module of the JSON netlist that Yosys writes."""

from collections import defaultdict
from itertools import count, takewhile
from typing import Any

Cell = dict[str, Any]
"""A cell's ``type``, ``parameters``, ``attributes``, ``port_directions`` and ``connections``."""

Net = int | str
"""A wire's number, or a constant."""

LOW, HIGH, UNCONNECTED = "0", "1", "x"


class Netlist:
    """A module's cells, with an index of the pins that read each net. Edits change the module."""

    def __init__(self, module: dict[str, Any]) -> None:
        self.cells: dict[str, Cell] = module["cells"]
        self.ports = {net for port in module["ports"].values() for net in port["bits"]}
        self.readers: dict[Net, set[tuple[str, str]]] = defaultdict(set)
        """Maps each net to the names of the cells and pins that it drives."""
        for name, cell in list(self.cells.items()):
            self.add(name, cell)
        named = (net for wire in module["netnames"].values() for net in wire["bits"])
        self.fresh_nets = count(1 + max(net for net in named if isinstance(net, int)))

    def is_read(self, net: Net) -> bool:
        return bool(self.readers[net]) or net in self.ports

    def add(self, name: str, cell: Cell) -> None:
        self.cells[name] = cell
        for pin, nets in cell["connections"].items():
            if cell["port_directions"][pin] != "output":
                for net in nets:
                    self.readers[net].add((name, pin))

    def connect(self, name: str, pin: str, net: Net) -> None:
        """Drive a one-bit input that was unconnected or constant."""
        self.cells[name]["connections"][pin] = [net]
        self.cells[name]["port_directions"][pin] = "input"
        self.readers[net].add((name, pin))

    def rewire(self, name: str, pin: str, old: Net, new: Net) -> None:
        connections = self.cells[name]["connections"]
        connections[pin] = [new if net == old else net for net in connections[pin]]
        self.readers[old].discard((name, pin))
        self.readers[new].add((name, pin))

    def remove(self, name: str) -> Cell:
        cell = self.cells.pop(name)
        for pin, nets in cell["connections"].items():
            for net in nets:
                self.readers[net].discard((name, pin))
        return cell

    def bypass(self, name: str, *, data: str) -> None:
        """Remove a flip-flop. What read its output ``Q`` now reads the net at its ``data`` pin."""
        flip_flop = self.remove(name)
        for reader, pin in list(self.readers[net_at(flip_flop, "Q")]):
            self.rewire(reader, pin, net_at(flip_flop, "Q"), net_at(flip_flop, data))


def is_inferred(block: Cell) -> bool:
    """Whether synthesis made this RAM or multiplier. One that the Verilog instantiates is not."""
    return any(source in block["attributes"].get("src", "") for source in ("dsp_map", "brams_map"))


def net_at(cell: Cell, pin: str) -> Net:
    (net,) = cell["connections"][pin]
    return net


def bus(cell: Cell, name: str) -> list[Net]:
    """The nets at the pins ``name0``, ``name1`` and so on."""
    pins = takewhile(cell["connections"].__contains__, (f"{name}{bit}" for bit in count()))
    return [net_at(cell, pin) for pin in pins]
