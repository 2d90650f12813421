"""Moves flip-flops into the output registers of the ECP5's RAM and multiplier blocks.

Yosys never uses those. Without its register a block RAM answers in 5.8 ns, which leaves little of
a cycle even for the wire to a flip-flop; with it, in 1 ns. Any LUTs on the way, such as the
multiplexer of a deep memory, end up behind the register. What the flip-flops drove sees the same
values in every cycle.
"""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from spikefold.boards.families.ecp5.cells import (
    LUT_INPUTS,
    Cell,
    Clocking,
    Net,
    Register,
    at_power_on,
    clocking_of,
    lut_inputs,
    net_at,
    unused_registers,
)


@dataclass
class _Cone:
    """Some registers, all the LUTs that they feed, and the flip-flops in which those end."""

    registers: list[Register]
    luts: set[str] = field(default_factory=set)
    flip_flops: set[str] = field(default_factory=set)
    nets: set[Net] = field(default_factory=set)


def absorb_registers(module: dict[str, Any]) -> None:
    """Rewrites a module of a synthesised netlist in place."""
    netlist = _Netlist(module)
    for register in dict.fromkeys(netlist.unused.values()):
        if register.outputs[0] in netlist.unused and (cone := netlist.cone(register)):
            netlist.retime(cone)


class _Netlist:
    def __init__(self, module: dict[str, Any]) -> None:
        self._cells: dict[str, Cell] = module["cells"]
        self._readers: dict[Net, set[tuple[str, str]]] = defaultdict(set)
        self._ports = {net for port in module["ports"].values() for net in port["bits"]}
        for name in self._cells:
            self._index(name)
        named = (net for wire in module["netnames"].values() for net in wire["bits"])
        self._fresh_nets = count(1 + max(net for net in named if isinstance(net, int)))
        registers = (
            register for block in self._cells.items() for register in unused_registers(*block)
        )
        self.unused = {net: register for register in registers for net in register.outputs}

    def cone(self, first: Register) -> _Cone | None:
        """``None`` unless every way from the register ends in a flip-flop that can move."""
        cone, waiting = _Cone([first]), list(first.outputs)
        while waiting:
            if (net := waiting.pop()) in self._ports:
                return None
            cone.nets.add(net)
            for name, pin in self._readers[net]:
                cell = self._cells[name]
                if (cell["type"], pin) == ("TRELLIS_FF", "DI"):
                    cone.flip_flops.add(name)
                elif cell["type"] not in LUT_INPUTS:
                    return None
                elif name not in cone.luts:
                    cone.luts.add(name)
                    waiting.append(net_at(cell, "Z"))
                    for other in map(self.unused.get, lut_inputs(cell)):
                        if other and other not in cone.registers:
                            cone.registers.append(other)
                            waiting += other.outputs
        return cone if self._can_move(cone) else None

    def _can_move(self, cone: _Cone) -> bool:
        flip_flops = [self._cells[name] for name in cone.flip_flops]
        clockings = set(map(clocking_of, flip_flops))
        clockings |= {register.clocking for register in cone.registers if register.clocking}
        luts = {net_at(self._cells[name], "Z"): self._cells[name] for name in cone.luts}
        return (
            bool(flip_flops)
            and len(clockings) == 1
            and None not in clockings
            and not any(net_at(cell, "Q") in self._ports for cell in flip_flops)
            and not any(at_power_on(net_at(cell, "DI"), luts) for cell in flip_flops)
        )

    def retime(self, cone: _Cone) -> None:
        pattern = self._cells[min(cone.flip_flops)]
        clocking = clocking_of(pattern)
        assert clocking is not None
        for register in cone.registers:
            self._use(register, clocking)

        # The LUTs' other inputs must come a cycle later too.
        delayed: dict[Net, Net] = {}
        for name in sorted(cone.luts):
            for pin in LUT_INPUTS[self._cells[name]["type"]]:
                net = net_at(self._cells[name], pin)
                if isinstance(net, int) and net not in cone.nets:
                    if net not in delayed:
                        delayed[net] = self._delay(net, pattern, f"{name}_{pin}_delayed")
                    self._rewire(name, pin, net, delayed[net])

        for name in sorted(cone.flip_flops):
            cell = self._cells.pop(name)
            for pin, (net,) in cell["connections"].items():
                self._readers[net].discard((name, pin))
            for reader, pin in list(self._readers[net_at(cell, "Q")]):
                self._rewire(reader, pin, net_at(cell, "Q"), net_at(cell, "DI"))

    def _use(self, register: Register, clocking: Clocking) -> None:
        block = self._cells[register.block]
        block["parameters"] |= register.parameters
        for pin, source in register.pins.items():
            block["connections"][pin] = [clocking._asdict().get(source, source)]
            block["port_directions"][pin] = "input"
        self._index(register.block)
        for net in register.outputs:
            del self.unused[net]

    def _delay(self, net: Net, pattern: Cell, name: str) -> Net:
        self._cells[name] = cell = deepcopy(pattern)
        cell["connections"] |= {"DI": [net], "Q": [next(self._fresh_nets)]}
        self._index(name)
        return net_at(cell, "Q")

    def _rewire(self, name: str, pin: str, old: Net, new: Net) -> None:
        connections = self._cells[name]["connections"]
        connections[pin] = [new if net == old else net for net in connections[pin]]
        self._readers[old].discard((name, pin))
        self._readers[new].add((name, pin))

    def _index(self, name: str) -> None:
        cell = self._cells[name]
        for pin, nets in cell["connections"].items():
            if cell["port_directions"][pin] != "output":
                for net in nets:
                    self._readers[net].add((name, pin))
