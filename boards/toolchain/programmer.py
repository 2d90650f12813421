"""Putting a bitstream on a board, with openFPGALoader."""

import logging
import shutil
import subprocess
from pathlib import Path

from spikefold.boards.board import Board
from spikefold.network.errors import OptionError, ToolError

logger = logging.getLogger(__name__)


def program_board(board: Board, bitstream: Path, *, persist: bool) -> bool:
    """Configure the FPGA. Returns whether the bitstream will outlast a power cycle."""
    if not board.openfpgaloader:
        raise OptionError(
            f"the file of the board {board.name} has no `openfpgaloader` name. "
            f"Add one and generate again, or load {bitstream} with the board's own tool."
        )
    program = shutil.which("openFPGALoader")
    if not program:
        raise ToolError(
            "openFPGALoader is not on PATH. "
            "Install it with `apt install openfpgaloader` or `brew install openfpgaloader`."
        )
    if board.part.loads_flash_only and not persist:
        logger.warning("%s starts only from its flash, so this persists", board.name)
        persist = True
    logger.info("Writing %s to the %s of %s", bitstream, "flash" if persist else "FPGA", board.name)
    memory = "--write-flash" if persist else "--write-sram"
    done = subprocess.run(
        [program, "--board", board.openfpgaloader, memory, bitstream.absolute()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    # It exits with 0 when an iCE40 fails to start, and only prints FAIL.
    if done.returncode or "FAIL" in done.stdout.split():
        said = "; ".join(line.strip() for line in done.stdout.strip().splitlines()[-2:])
        raise ToolError(
            f"openFPGALoader could not program {board.name} ({said}). Check that the board is "
            "plugged in, that no program has its serial port open, and that you may use the USB "
            "device: on Linux, install openFPGALoader's udev rules."
        )
    return persist
