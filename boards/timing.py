"""Static timing analysis of a routed design, including the paths that nextpnr leaves out.

nextpnr knows every wire's delay, but its delays for several RAM and multiplier blocks are missing
or wrong. So its delays are read from the SDF file that it writes, the chip's module in
``families/`` corrects them cell by cell, and the slowest path of each clock is found again.
All times are in nanoseconds.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from spikefold.network.errors import ToolError

_CLOCK_PIN = re.compile(r"[RW]?CLK[AB0-3]?|CLOCK|WCK")
_SLOWEST = r"\(\S*:(\S+)\)"  # The last of (least:typical:most).
_CELL = re.compile(r'\(CELLTYPE "(.*)"\)\s+\(INSTANCE (.*)\)')
_WIRE = re.compile(rf"\(INTERCONNECT (\S+)/(\S+) (\S+)/(\S+) {_SLOWEST} {_SLOWEST}\)")
_PATH = re.compile(rf"\(IOPATH (\S+) (\S+) {_SLOWEST} {_SLOWEST}\)")
_SETUP = re.compile(rf"\(SETUPHOLD \(posedge (\S+)\) \((pos|neg)edge (\S+)\) {_SLOWEST} ")
_ESCAPE = re.compile(r"\\(.)")


@dataclass(eq=False)
class Cell:
    """A cell of the routed design, and the delays between those of its pins that are connected."""

    name: str
    kind: str
    parameters: dict[str, str] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    delays: dict[tuple[str, str], float] = field(default_factory=dict)
    """From an input or a clock pin, to an output."""
    setups: dict[tuple[str, str], float] = field(default_factory=dict)
    """How long an input must be steady before the edge at a clock pin."""
    falling: set[str] = field(default_factory=set)
    """The clock pins that act on a falling edge."""
    fastest_mhz: float | None = None
    """The block's own limit on its clock, however short the paths around it are."""

    @property
    def clocks(self) -> set[str]:
        return set(filter(_CLOCK_PIN.fullmatch, self.inputs))

    def number(self, parameter: str) -> int:
        """A numeric parameter, which is 0 if it is not given."""
        return int(self.parameters.get(parameter, "0"), 2)

    def add_route(
        self, pins: Iterable[str], stages: Sequence[tuple[float, bool]], outputs: Iterable[str]
    ) -> None:
        """Time a route through a block whose optional registers all run on its pin ``CLK``.

        Each stage is the delay of some logic, and whether a register follows that logic. Where
        routes share pins, the slowest counts.
        """
        between = [0.0]  # The delays before the first register, between two, and after the last.
        for delay, registered in stages:
            between[-1] += delay
            between += [0.0] * registered
        sources = list(pins)
        if len(between) > 1:
            for pin in sources:
                self.setups[pin, "CLK"] = max(self.setups.get((pin, "CLK"), 0), between[0])
            sources = ["CLK"]
        for ends in ((source, output) for output in outputs for source in sources):
            self.delays[ends] = max(self.delays.get(ends, 0), between[-1])


class Pin(NamedTuple):
    cell: Cell
    name: str

    def __str__(self) -> str:
        return f"{self.cell.name}/{self.name} ({self.cell.kind})"


class Limit(NamedTuple):
    """The fastest that a clock can run, and a description of what holds it there."""

    mhz: float
    cause: str


class RoutedDesign:
    """The cells and wires of nextpnr's ``--sdf`` file, with the parameters of its ``--write``."""

    def __init__(self, sdf: str, netlist: bytes) -> None:
        (self._module,) = json.loads(netlist)["modules"].values()
        _, wires, *sections = _ESCAPE.sub(r"\1", sdf).split("(CELL\n")
        self.cells = {cell.name: cell for cell in map(self._read_cell, sections)}
        self._wires: dict[Pin, tuple[Pin, float]] = {}  # Each input's driver, and the delay.
        for source, output, sink, pin, *delays in _WIRE.findall(wires):
            self.cells[source].outputs.add(output)
            self.cells[sink].inputs.add(pin)
            self._wires[Pin(self.cells[sink], pin)] = Pin(self.cells[source], output), _ns(*delays)
        self._net_names = {
            net["bits"][0]: name for name, net in self._module["netnames"].items() if net["bits"]
        }

    def _read_cell(self, text: str) -> Cell:
        ((kind, name),) = _CELL.findall(text)
        cell = Cell(name, kind, self._module["cells"][name]["parameters"])
        for source, output, *delays in _PATH.findall(text):
            cell.delays[source, output] = _ns(*delays)
        for pin, edge, clock, setup in _SETUP.findall(text):
            cell.setups[pin, clock] = _ns(setup)
            if edge == "neg":
                cell.falling.add(clock)
        return cell

    def limits(self, needs_no_delays: re.Pattern[str]) -> dict[str, Limit]:
        """The limit of each clock, by the name of its net.

        A signal that passes through a pin with no timing is a ``ToolError``, unless the kind of
        its cell matches ``needs_no_delays``. As in nextpnr, paths between clocks are not timed.
        """
        sources = self._sources()
        try:
            graph = {pin: [source for source, _ in edges] for pin, edges in sources.items()}
            order = [pin for pin in TopologicalSorter(graph).static_order() if pin in sources]
        except CycleError as error:
            raise ToolError(
                f"the design has a combinational loop through {error.args[1][0]}, so it cannot be "
                "timed. Put a register in the loop."
            ) from None
        found: dict[str, list[Limit]] = defaultdict(list)
        reached: set[Pin] = set()
        for (net, falling), clock_pins in self._clock_edges().items():
            arrivals = self._arrivals(clock_pins, order, sources)
            reached.update(arrivals)
            found[net] += self._slowest_path(net, falling, arrivals)
            found[net] += [
                Limit(cell.fastest_mhz, f"the limit of the {cell.kind} block {cell.name} itself")
                for cell, _ in clock_pins
                if cell.fastest_mhz
            ]
        for cell in self.cells.values():
            if not needs_no_delays.fullmatch(cell.kind):
                _check_timed(cell, {pin for pin in cell.inputs if Pin(cell, pin) in reached})
        return {net: min(limits) for net, limits in found.items() if limits}

    def _sources(self) -> dict[Pin, list[tuple[Pin, float]]]:
        """The pins that each pin follows, with the delays. A clock pin follows none."""
        sources = defaultdict(list)
        for pin, wire in self._wires.items():
            if not _CLOCK_PIN.fullmatch(pin.name):
                sources[pin].append(wire)
        for cell in self.cells.values():
            for (source, output), delay in cell.delays.items():
                sources[Pin(cell, output)].append((Pin(cell, source), delay))
        return sources

    def _clock_edges(self) -> dict[tuple[str, bool], list[Pin]]:
        """The clock pins of each net, in one group for rising edges and one for falling edges."""
        edges = defaultdict(list)
        for cell in self.cells.values():
            for name in cell.clocks:
                edges[self._net(Pin(cell, name)), name in cell.falling].append(Pin(cell, name))
        return edges

    def _net(self, pin: Pin) -> str:
        return self._net_names[self._module["cells"][pin.cell.name]["connections"][pin.name][0]]

    def _arrivals(
        self, clock_pins: list[Pin], order: list[Pin], sources: dict[Pin, list[tuple[Pin, float]]]
    ) -> dict[Pin, tuple[float, Pin | None]]:
        """When each pin last changes after an edge at these clock pins, and which pin causes it."""
        arrivals: dict[Pin, tuple[float, Pin | None]] = {
            pin: (self._wires[pin][1], None) for pin in clock_pins
        }
        for pin in order:
            for source, delay in sources[pin]:
                if source in arrivals:
                    time = arrivals[source][0] + delay
                    if pin not in arrivals or time > arrivals[pin][0]:
                        arrivals[pin] = time, source
        return arrivals

    def _slowest_path(
        self, net: str, falling: bool, arrivals: dict[Pin, tuple[float, Pin | None]]
    ) -> Iterator[Limit]:
        period, end = 0.0, None
        for cell in self.cells.values():
            for (name, clock_name), setup in cell.setups.items():
                pin, clock = Pin(cell, name), Pin(cell, clock_name)
                if pin in arrivals and clock in self._wires and self._net(clock) == net:
                    needed = arrivals[pin][0] + setup - self._wires[clock][1]
                    if (clock_name in cell.falling) != falling:
                        needed *= 2  # The path has only half of a cycle.
                    if needed > period:
                        period, end = needed, pin
        steps = []
        while end:
            steps.append(f"{arrivals[end][0]:8.2f}  {end}")
            end = arrivals[end][1]
        if steps:
            title = f"a path of {period:.2f} ns with its setup time, which reaches these pins at"
            yield Limit(1000 / period, "\n".join([title, *reversed(steps)]))


def _check_timed(cell: Cell, changing: set[str]) -> None:
    """Refuse a cell if one of its ``changing`` inputs, or one of its outputs, has no timing."""
    timed = {pin for pins in (*cell.delays, *cell.setups) for pin in pins}
    if changing and cell.outputs and (missing := (changing | cell.outputs) - timed - cell.clocks):
        raise ToolError(
            f"the timing of the pin {Pin(cell, min(missing))} is not known, so the design cannot "
            "be checked against its clock. Describe that block in plain Verilog for synthesis to "
            "map, or build the design with the chip maker's tools."
        )


def _ns(*picoseconds: str) -> float:
    return max(map(float, picoseconds)) / 1000
