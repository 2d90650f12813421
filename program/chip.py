"""One FPGA as the planner sees it: its family, and how much it has of each resource."""

from dataclasses import dataclass

from spikefold.program.families import ECP5, Family

__all__ = ["ECP5", "Chip", "Resources"]


@dataclass(frozen=True)
class Resources:
    """An amount of each thing that runs out. ``luts`` are nextpnr's LUT4s or logic cells."""

    luts: int = 0
    rams: int = 0
    sprams: int = 0
    dsps: int = 0

    @property
    def is_large(self) -> bool:
        """Whether a design spans so much of a chip that its wires need a slower clock."""
        return self.luts > 14_000 or self.rams > 128

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.luts + other.luts,
            self.rams + other.rams,
            self.sprams + other.sprams,
            self.dsps + other.dsps,
        )


@dataclass(frozen=True)
class Chip:
    """The FPGA on a board. ``name`` is the board's, as the user knows it."""

    name: str
    family: Family
    resources: Resources
