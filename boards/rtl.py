"""The files of a design's ``rtl/`` folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from amaranth.lib import wiring

from spikefold.boards.board import Board
from spikefold.boards.links import HostLink
from spikefold.boards.part import TOP
from spikefold.boards.pll import Pll
from spikefold.boards.top import Top
from spikefold.hdl.cores import make_core
from spikefold.hdl.link import Link
from spikefold.hdl.verilog import VerilogModule, to_verilog
from spikefold.network import Network
from spikefold.program.capacity import Capacity
from spikefold.program.chip import Chip
from spikefold.program.link import LinkCapacity
from spikefold.program.manifest import PREFIX

CORE, LINK = f"{PREFIX}_core", f"{PREFIX}_link"


def linked_core(
    capacity: Capacity, link: LinkCapacity, clock_hz: int, prefix: str
) -> tuple[wiring.Component, Link]:
    """A core, and a link that holds an instance of that core's Verilog module."""
    core = make_core(capacity)
    held = VerilogModule(f"{prefix}_core", core.signature)
    return core, Link(capacity=capacity, link=link, clock_hz=clock_hz, core=held)


@dataclass(frozen=True, kw_only=True)
class BoardSetup:
    """A board, with a clock that its PLL can make and a link whose rate that clock can keep."""

    prefix: ClassVar = PREFIX

    board: Board
    pll: Pll
    host_link: HostLink
    clock_chosen: bool
    """Whether the user set the clock."""

    def __post_init__(self) -> None:
        self.host_link.check_clock(self.clock_hz)

    @classmethod
    def checked(
        cls, board: Board, *, clock: float | None, link: str | None = None, **link_settings: Any
    ) -> Self:
        mhz = board.clock_mhz if clock is None else clock
        return cls(
            board=board,
            pll=board.part.solve_clock(board.oscillator_mhz, mhz, board.speed_grade),
            host_link=board.host_link(link, **link_settings),
            clock_chosen=clock is not None,
        )

    def clocked_at(self, mhz: float) -> Self:
        """With the clock that the planner gives a design, unless the user chose one."""
        if self.clock_chosen:
            return self
        board = self.board
        return replace(
            self, pll=board.part.solve_clock(board.oscillator_mhz, mhz, board.speed_grade)
        )

    @property
    def chip(self) -> Chip:
        return self.board.chip

    @property
    def clock_hz(self) -> int:
        return self.pll.output_hz

    def entries(self) -> dict[str, Any]:
        """What the manifest records about the board."""
        return self.board.entries()

    def files(
        self, networks: Mapping[str, Network], capacity: Capacity, link: LinkCapacity
    ) -> dict[str, str]:
        """The core, the link, the top level and the pin constraints, by their paths."""
        board, host_link = self.board, self.host_link
        core, linked = linked_core(capacity, link, self.clock_hz, self.prefix)
        held = VerilogModule(LINK, linked.signature)
        top = Top(board=board, pll=self.pll, host_link=host_link, link=held)
        constraints = board.part.constraints(
            board.pins.by_port(host_link),
            board.oscillator_mhz,
            host_link.ports(host_link.pulled_up),
        )
        return {
            "rtl/core.v": to_verilog(core, CORE),
            "rtl/link.v": to_verilog(linked, LINK),
            "rtl/top.v": to_verilog(top, TOP),
            f"rtl/{board.part.constraints_file}": constraints,
        }
