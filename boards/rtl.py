# amaranth: UnusedElaboratable=no
"""The files of a design's ``rtl/`` folder."""

from spikefold.boards.board import Board
from spikefold.boards.part import TOP
from spikefold.boards.pll import Pll
from spikefold.boards.top import Top
from spikefold.hdl.cores import make_core
from spikefold.hdl.link import Link, Uart
from spikefold.hdl.verilog import VerilogModule, to_verilog
from spikefold.program.capacity import Capacity
from spikefold.program.link import LinkCapacity

CORE, LINK = "spikefold_core", "spikefold_link"


def check_baud(pll: Pll, baud: int) -> None:
    """Refuse a rate that the UART cannot keep at this clock."""
    Uart(clock_hz=pll.output_hz, baud=baud)


def rtl_files(
    *, board: Board, pll: Pll, baud: int, capacity: Capacity, link: LinkCapacity
) -> dict[str, str]:
    """Three modules, each an instance in the next, and the pin constraints, by file name."""
    core = make_core(capacity)
    linked = Link(
        capacity=capacity,
        link=link,
        clock_hz=pll.output_hz,
        core=VerilogModule(CORE, core.signature),
    )
    top = Top(board=board, pll=pll, baud=baud, link=VerilogModule(LINK, linked.signature))
    constraints = board.part.constraints(board.pins.by_port, board.oscillator_mhz)
    return {
        "core.v": to_verilog(core, CORE),
        "link.v": to_verilog(linked, LINK),
        "top.v": to_verilog(top, TOP),
        board.part.constraints_file: constraints,
    }
