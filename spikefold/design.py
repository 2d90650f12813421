"""A design folder, and the steps from its Verilog to a running board."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike
from pydantic import ValidationError

from spikefold.boards.board import Board
from spikefold.boards.export import GENERIC
from spikefold.boards.toolchain.bitstream import Build, BuildFolder, retire_bitstreams
from spikefold.boards.toolchain.flow import simulated_netlist
from spikefold.boards.toolchain.programmer import program_board
from spikefold.network import Network, load
from spikefold.network.batches import Samples, gather
from spikefold.network.errors import (
    DataError,
    FormatError,
    OptionError,
    SpikefoldError,
    ToolError,
    VerificationError,
)
from spikefold.network.files import write_atomically
from spikefold.program.manifest import FILE_NAME, Manifest
from spikefold.report import refresh_report

if TYPE_CHECKING:
    from spikefold.sim.verification import Verification

logger = logging.getLogger(__name__)


class MismatchError(VerificationError):
    """The RTL ran and differed. ``results`` is what :meth:`Design.verify` would have returned."""

    def __init__(self, results: "dict[str, Verification]") -> None:
        failed = (f"{name}: {result}" for name, result in results.items() if result.mismatches)
        super().__init__("\n".join(failed))
        self.results = results


@contextmanager
def _folder_kept_on_failure() -> Iterator[Path]:
    """A private temporary folder. It stays if an error may name a log or a waveform in it."""
    folder, failed = Path(tempfile.mkdtemp(prefix="spikefold-verify-")), False
    try:
        yield folder
    except (VerificationError, ToolError):
        failed = True
        raise
    finally:
        if not failed:
            shutil.rmtree(folder, ignore_errors=True)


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
        if self.manifest.is_generic:
            raise OptionError(
                f"{self.folder} is {GENERIC} Verilog, with no chip and no pins. Add its rtl/core.v "
                "to your own FPGA project, or generate it with a board's name or YAML file."
            )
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
            board=self.board,
            rtl=self._rtl("core.v", "link.v", "top.v"),
            clock_hz=self.manifest.clock_hz,
        )

    def retire_stale_bitstreams(self) -> None:
        if self.manifest.is_generic:
            retire_bitstreams(self.folder / "build")
        else:
            self.build_folder.retire_stale()

    def remove_stored_samples(self) -> None:
        """Delete the copies of the user's samples that ``verify`` of release 0.1.0 left here."""
        stored = []
        if (samples := self.folder / "verify/samples.npy").is_file():
            stored += [self.folder / "build/report.html", samples]  # The report pictures one.
        for script in self.folder.glob("verify/**/parameters.json"):
            if script.read_bytes().startswith(b'{"steps": [{"program": '):
                stored += [script.with_name(name) for name in ("journal.jsonl", "waveform.vcd")]
                stored.append(script)
        with suppress(OSError):  # The folder may be read-only.
            for path in stored:
                path.unlink(missing_ok=True)
            if stored:
                logger.warning("removed the samples that an earlier verify left in %s", self.folder)

    def verify(
        self, x: Samples, *, simulator: str = "icarus", netlist: bool = False, rewrite: bool = True
    ) -> "dict[str, Verification]":
        """Compare the core with the golden model, for each network that takes the samples ``x``.

        With ``netlist``, the core is first synthesised and rewritten as by :meth:`build`.
        Raises ``VerificationError`` on any difference. The simulator works in a private
        temporary folder, because its files hold the samples, and a design may be handed on.
        """
        # cocotb is slow to import, and only needed here.
        from spikefold.sim.simulator import require_simulator
        from spikefold.sim.verification import verify

        if not (netlist or rewrite):
            raise OptionError("--no-rewrite is only for --netlist: the RTL is never rewritten.")
        x, _ = gather(x)  # A loader may give other samples each time.
        networks, top = self._networks_for(x, "verified"), f"{self.manifest.prefix}_core"
        require_simulator(simulator)
        verilog = self._netlist(top, rewrite) if netlist else self._rtl("core.v") / "core.v"
        self.remove_stored_samples()
        results = {}
        with _folder_kept_on_failure() as private:
            for name, network in networks.items():
                result = verify(
                    verilog,
                    self.manifest.capacity,
                    network,
                    x,
                    workdir=private / name,
                    simulator=simulator,
                    top=top,
                )
                results[name] = replace(result, subject="netlist") if netlist else result
            if any(result.mismatches for result in results.values()):
                raise MismatchError(results)
        return results

    def build(
        self, seed: int | None = None, *, x: Samples | None = None, rewrite: bool = True
    ) -> Build:
        """Make the bitstream and its report, or raise ``ToolError`` unless it meets timing.

        With no ``seed``, a current bitstream is kept, and otherwise a few seeds are tried. The
        report shows the samples ``x``, or else made-up ones. With ``rewrite=False``, the netlist
        is placed just as Yosys made it.
        """
        folder, samples = self.build_folder, None if x is None else gather(x)[0]
        if samples is not None:
            self._networks_for(samples, "shown on this data")
        self.remove_stored_samples()
        build = folder.build(seed, rewrite=rewrite)
        try:
            refresh_report(self, build, samples)
        except SpikefoldError as error:
            build.report.unlink(missing_ok=True)
            logger.warning("the bitstream is good, but it has no report: %s", error)
        return build

    def flash(self, *, persist: bool = False) -> bool:
        """Load the current bitstream. Returns whether it went to the board's flash memory."""
        return program_board(self.board, self.build_folder.current().bitstream, persist=persist)

    def _netlist(self, top: str, rewrite: bool) -> Path:
        if self.manifest.is_generic or not self.board.part.has_cell_models:
            raise OptionError(
                f"there are no models of the cells of {self.manifest.board['name']}, so its "
                "netlist cannot be simulated. Verify the RTL, without --netlist."
            )
        self.board.part.check_rewrite(rewrite)
        path = self.folder / "verify" / "netlist.v"
        path.parent.mkdir(exist_ok=True)
        core = (self._rtl("core.v") / "core.v").read_bytes()
        log = path.with_name("synthesis.log")
        write_atomically(path, simulated_netlist(self.board.part, core, top, log, rewrite=rewrite))
        return path

    def _rtl(self, *needed: str) -> Path:
        """The folder of the Verilog, once it is seen to hold these files."""
        rtl = self.folder / "rtl"
        for name in needed:
            if not (rtl / name).is_file():
                raise FormatError(f"{rtl / name} is missing. `spikefold generate` writes it anew.")
        return rtl

    def _networks_for(self, x: ArrayLike, use: str) -> dict[str, Network]:
        """Those that take the samples. A note says of each other one that it is not ``use``."""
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
            logger.warning("%s is not %s: %s", name, use, refusal)
        return networks
