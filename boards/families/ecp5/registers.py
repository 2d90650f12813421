"""Moves flip-flops into the output registers of the ECP5's RAM and multiplier blocks.

Yosys never uses those registers. A block RAM answers in 1 ns with its register and in 5.8 ns
without, which leaves little of a cycle even for the wire to a flip-flop. Any LUTs between a block
and its flip-flops, such as the multiplexer of a deep memory, end up behind the register. The logic
that the flip-flops drove sees the same values in every cycle.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from spikefold.boards.families.ecp5.cells import (
    LUT_INPUTS,
    Clocking,
    Register,
    at_power_on,
    clocking_of,
    lut_inputs,
    unused_registers,
)
from spikefold.boards.netlist import LOW, Cell, Net, Netlist, bus, is_inferred, net_at


@dataclass
class _Cone:
    """Some blocks' registers, all the LUTs that they feed, and the flip-flops behind the LUTs."""

    registers: list[Register]
    luts: set[str] = field(default_factory=set)
    flip_flops: set[str] = field(default_factory=set)
    nets: set[Net] = field(default_factory=set)


def absorb_registers(module: dict[str, Any]) -> None:
    """Rewrite a module of a synthesised netlist in place."""
    netlist = _Retimer(module)
    for register in dict.fromkeys(netlist.unused.values()):
        if register.outputs[0] in netlist.unused and (cone := netlist.cone(register)):
            netlist.retime(cone)


def use_fastest_write_modes(module: dict[str, Any]) -> None:
    """Put each RAM port that only reads, or only writes, in the NORMAL write mode.

    The mode says what a port shows while that same port writes, so it cannot matter to such a
    port. Yosys picks READBEFOREWRITE for some, which lowers the RAM's top clock by a quarter.
    """
    netlist = Netlist(module)
    for cell in module["cells"].values():
        if cell["type"] == "DP16KD" and is_inferred(cell):
            for port in "AB":
                mode = f"WRITEMODE_{port}"
                writes = net_at(cell, f"WE{port}") != LOW
                reads = any(map(netlist.is_read, bus(cell, f"DO{port}")))
                if mode in cell["parameters"] and not (reads and writes):
                    cell["parameters"][mode] = "NORMAL"


class _Retimer(Netlist):
    """``unused`` gives, for each output of a block, the unused register that could hold it."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__(module)
        registers = (
            register for block in self.cells.items() for register in unused_registers(*block)
        )
        self.unused = {net: register for register in registers for net in register.outputs}

    def cone(self, first: Register) -> _Cone | None:
        """The logic behind a register, if every path from it ends in a flip-flop that can move."""
        cone, waiting = _Cone([first]), list(first.outputs)
        while waiting:
            if (net := waiting.pop()) in self.ports:
                return None
            cone.nets.add(net)
            for name, pin in self.readers[net]:
                cell = self.cells[name]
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
        flip_flops = [self.cells[name] for name in cone.flip_flops]
        clockings = set(map(clocking_of, flip_flops))
        if len(clockings) != 1 or not (clocking := clockings.pop()):
            return False
        luts = {net_at(self.cells[name], "Z"): self.cells[name] for name in cone.luts}
        return (
            all(register.clock in (None, clocking.clock) for register in cone.registers)
            and all(register.enable == clocking.enable for register in cone.registers)
            and not any(net_at(cell, "Q") in self.ports for cell in flip_flops)
            and not any(at_power_on(net_at(cell, "DI"), luts) for cell in flip_flops)
        )

    def retime(self, cone: _Cone) -> None:
        pattern = self.cells[min(cone.flip_flops)]
        clocking = clocking_of(pattern)
        assert clocking is not None
        for register in cone.registers:
            self._use(register, clocking)

        # The blocks' outputs now come a cycle later, so the LUTs' other inputs must too.
        delayed: dict[Net, Net] = {}
        for name in sorted(cone.luts):
            for pin in LUT_INPUTS[self.cells[name]["type"]]:
                net = net_at(self.cells[name], pin)
                if isinstance(net, int) and net not in cone.nets:
                    if net not in delayed:
                        delayed[net] = self._delay(net, pattern, f"{name}_{pin}_delayed")
                    self.rewire(name, pin, net, delayed[net])

        for name in sorted(cone.flip_flops):
            self.bypass(name, data="DI")

    def _use(self, register: Register, clocking: Clocking) -> None:
        self.cells[register.block]["parameters"] |= register.parameters
        for pin, source in register.pins.items():
            self.connect(register.block, pin, clocking._asdict().get(source, source))
        for net in register.outputs:
            del self.unused[net]

    def _delay(self, net: Net, pattern: Cell, name: str) -> Net:
        cell = deepcopy(pattern)
        cell["connections"] |= {"DI": [net], "Q": [next(self.fresh_nets)]}
        self.add(name, cell)
        return net_at(cell, "Q")
