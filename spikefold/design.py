"""A design folder, and the steps from its Verilog to a running board."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike
from pydantic import ValidationError

from spikefold.boards.bitstream import Build, BuildFolder
from spikefold.boards.board import Board
from spikefold.boards.programmer import program_board
from spikefold.network import Network, load
from spikefold.network.batches import Samples, gather
from spikefold.network.errors import DataError, FormatError, VerificationError
from spikefold.program.manifest import FILE_NAME, Manifest

if TYPE_CHECKING:
    from spikefold.sim.verification import Verification

logger = logging.getLogger(__name__)


class MismatchError(VerificationError):
    """The RTL ran and differed. ``results`` is what :meth:`Design.verify` would have returned."""

    def __init__(self, results: "dict[str, Verification]") -> None:
        failed = (f"{name}: {result}" for name, result in results.items() if result.mismatches)
        super().__init__("\n".join(failed))
        self.results = results


class Design:
    """A folder that ``generate`` made. Each step works on the Verilog that is in it now."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        Manifest.read(folder)

    def __repr__(self) -> str:
        return f"Design({str(self.folder)!r})"

    @property
    def manifest(self) -> Manifest:
        """Read each time, since the folder may have been generated again."""
        return Manifest.read(self.folder)

    @property
    def board(self) -> Board:
        try:
            return Board.model_validate(self.manifest.board)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise FormatError(
                f"{self.folder / FILE_NAME} has a board whose {key} this release cannot use. "
                "Upgrade spikefold, or make the design anew with `spikefold generate`."
            ) from error

    @property
    def networks(self) -> dict[str, Network]:
        """The networks that the core was planned for, by the names of their files."""
        return {Path(path).stem: load(self.folder / path) for path in self.manifest.networks}

    @property
    def build_folder(self) -> BuildFolder:
        return BuildFolder(
            self.folder / "build",
            rtl=self._rtl(),
            board=self.board,
            clock_hz=self.manifest.clock_hz,
        )

    def verify(self, x: Samples, *, simulator: str = "icarus") -> "dict[str, Verification]":
        """Compare the core with the golden model, for each network that takes the samples ``x``.

        Raises ``VerificationError`` on any difference.
        """
        from spikefold.sim.verification import (
            verify,
        )  # cocotb is slow to import, and only needed here.

        x, _ = gather(x)  # A loader may give other samples each time.
        results = {}
        for name, network in self._networks_for(x).items():
            results[name] = verify(
                self._rtl() / "core.v",
                self.manifest.capacity,
                network,
                x,
                workdir=self.folder / "verify" / name,
                simulator=simulator,
            )
        if any(result.mismatches for result in results.values()):
            raise MismatchError(results)
        return results

    def build(self, seed: int | None = None) -> Build:
        """Make the bitstream, or raise ``ToolError`` unless it meets timing.

        With no ``seed``, a current bitstream is kept, and otherwise a few seeds are tried.
        """
        return self.build_folder.build(seed)

    def flash(self, *, persist: bool = False) -> bool:
        """Load the current bitstream. Returns whether it went to the board's flash memory."""
        return program_board(self.board, self.build_folder.current().bitstream, persist=persist)

    def _rtl(self) -> Path:
        rtl = self.folder / "rtl"
        for name in ("core.v", "link.v", "top.v"):
            if not (rtl / name).is_file():
                raise FormatError(f"{rtl / name} is missing. `spikefold generate` writes it anew.")
        return rtl

    def _networks_for(self, x: ArrayLike) -> dict[str, Network]:
        networks, refusals = {}, {}
        for name, network in self.networks.items():
            try:
                network.encoding.encode(x)
                networks[name] = network
            except DataError as error:
                refusals[name] = error
        if not networks:
            raise next(iter(refusals.values()))
        for name, refusal in refusals.items():
            logger.warning("%s is not verified: %s", name, refusal)
        return networks
