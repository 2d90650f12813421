"""What the top level and the toolchain need to know about one FPGA."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

from spikefold.boards.pll import Pll
from spikefold.program.chip import Family, Resources

TOP = "spikefold_top"
NETLIST = "netlist.json"
OSCILLATOR = "oscillator"

Command = tuple[str, ...]
"""A tool's name, and its arguments."""


@dataclass(frozen=True, kw_only=True)
class Part(ABC):
    """A subclass is a family and its open flow, and an instance is one chip of it."""

    family: ClassVar[Family]
    pll: ClassVar[type[Pll]]
    speed_grades: ClassVar[tuple[int, ...]]
    reset_us: ClassVar[float]
    """How long reset must last once the PLL has locked."""
    cells: ClassVar[Mapping[str, str]]
    """nextpnr's name for each of :class:`Resources`' fields that the family has."""
    constraints_file: ClassVar[str]
    bitstream_file: ClassVar[str]
    synthesis: ClassVar[str]
    """The Yosys command, without its top module and its output."""
    packing: ClassVar[Command]
    """From what place-and-route wrote to ``bitstream_file``."""
    loads_flash_only: ClassVar[bool]
    """Whether openFPGALoader can only configure it through its flash memory."""
    cell_models: ClassVar[str | None] = None
    """Verilog in Yosys's library, if it can simulate every cell that synthesis uses."""

    nextpnr_flag: str
    packages: tuple[str, ...]
    resources: Resources

    @abstractmethod
    def constraints(
        self, pins: Mapping[str, str], oscillator_mhz: float, pulled_up: Collection[str] = ()
    ) -> str:
        """The text of ``constraints_file``, given the package pin of each port, and the ports
        that need a pull-up."""

    @abstractmethod
    def placement(self, package: str, speed_grade: int | None) -> Command:
        """nextpnr and the arguments that are this family's own."""

    def refined(self, netlist: bytes) -> bytes:
        """What Yosys made, with whatever it does not do for this family."""
        return netlist

    def used(self, counts: Mapping[str, int]) -> Resources:
        """What a design takes, given nextpnr's count of each kind of cell."""
        return Resources(**{field: counts[cell] for field, cell in self.cells.items()})

    def clock_constraint(self, netlist: bytes, oscillator_mhz: float) -> Command:
        """More arguments for a nextpnr that cannot derive the clock from the PLL's dividers."""
        return ()
