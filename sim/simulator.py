"""Building Verilog and running cocotb tests on it, on Icarus, Verilator or CXXRTL."""

import json
import logging
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from cocotb_tools.check_results import get_results
from cocotb_tools.config import libs_dir
from cocotb_tools.runner import Runner, Verilog, get_runner
from find_libpython import find_libpython

from spikefold.network.cache import CacheEntry
from spikefold.network.errors import OptionError, SpikefoldError, ToolError, VerificationError
from spikefold.sim import coverage
from spikefold.sim.compiled.compiler import find_compiler
from spikefold.sim.compiled.simulator import compile_simulator
from spikefold.sim.coverage import Coverage
from spikefold.sim.parameters import PARAMETERS_FILE, PARAMETERS_VARIABLE
from spikefold.sim.parameters import parameters as parameters  # Benches import it from here.

logger = logging.getLogger(__name__)

SIMULATORS = ("icarus", "verilator", "cxxrtl")

_SHOWN_LOG = 8000  # Characters.
_WAVEFORM = "waveform.vcd"
# A module that is added to the design, to record a waveform from a chosen time on.
_RECORDER = """\
module spikefold_recorder;
  reg recording = 0;
  reg [63:0] start;
  initial if (!$value$plusargs("record_from=%d", start)) start = 0;
  always @(negedge {top}.clk) if (!recording && $time >= start) begin
    recording = 1;
    $dumpfile("{waveform}");
    $dumpvars(0, {top});
  end
endmodule
`ifdef VERILATOR
bind {top} spikefold_recorder spikefold_recorder();
`endif
"""


@dataclass(frozen=True, kw_only=True)
class _Tool:
    """A simulator that cocotb's runner knows how to build for."""

    version_command: tuple[str, ...]
    oldest: tuple[int, int]
    """The oldest version that cocotb works with."""
    advice: str
    """How to install it."""
    product: str
    """The one file of a build that a run needs."""
    build_args: tuple[str, ...]
    recording_args: tuple[str, ...]
    run_args: tuple[str, ...]


_TOOLS = {
    "icarus": _Tool(
        version_command=("iverilog", "-V"),
        oldest=(11, 0),
        advice="Icarus 11 or later: `apt install iverilog` or `brew install icarus-verilog`",
        product="sim.vvp",
        # As SystemVerilog, initial values raise no event, which leaves `always @*` outputs at X.
        build_args=("-g2005",),
        recording_args=("-s", "spikefold_recorder"),
        run_args=("-n",),  # Ctrl-C ends the run, and opens no prompt.
    ),
    "verilator": _Tool(
        version_command=("verilator", "--version"),
        oldest=(5, 36),
        advice="Verilator 5.036 or later: `conda install -c conda-forge verilator`",
        product="{top}",
        build_args=(
            *("-Wno-fatal", "-Wno-lint", "--x-initial", "unique"),
            # With only the top module's signals open to cocotb, the rest can be optimised.
            *("--no-public-flat-rw", "--public-depth", "1"),
            # A C++ compiler's time grows faster than the length of a function.
            *("--output-split-cfuncs", "500"),
        ),
        recording_args=(),
        # Verilator has no X, so what was never written starts as seeded noise.
        run_args=("+verilator+rand+reset+2", "+verilator+seed+1"),
    ),
}


@dataclass(frozen=True)
class Outcome:
    """The results of a module's cocotb tests. If the simulator died, ``tests`` is 0."""

    tests: int
    failures: int
    log: Path
    waveform: Path | None
    coverage: Coverage
    """The corner cases that the tests' ``CoreBench``es hit."""

    @property
    def passed(self) -> bool:
        return self.tests > 0 and self.failures == 0

    def check(self) -> None:
        """Raise an ``AssertionError`` that ends in the log, unless tests ran and all passed."""
        __tracebackhide__ = True
        if not self.passed:
            log = self.log.read_text(errors="replace")[-_SHOWN_LOG:]
            raise AssertionError(f"{self.failures} of {self.tests} cocotb tests failed\n{log}")


def require_simulator(name: str) -> None:
    """Raise a ``ToolError`` that says what to install, unless the simulator can run."""
    if name not in SIMULATORS:
        raise OptionError(f"the simulator must be icarus, verilator or cxxrtl, not {name!r}.")
    if name == "cxxrtl":
        find_compiler()
    else:
        _release(_TOOLS[name])
    if "LIBPYTHON_LOC" not in os.environ and find_libpython() is None:
        raise ToolError(
            "cocotb needs this Python's shared library, and cannot find it. "
            "Install it (`apt install libpython3-dev`), or give its path in LIBPYTHON_LOC."
        )


def usable_simulators(names: Sequence[str]) -> list[str]:
    """Those that can run. If there is none, the first one's ``ToolError`` is raised."""
    usable, errors = [], []
    for name in names:
        try:
            require_simulator(name)
            usable.append(name)
        except ToolError as error:
            errors.append(error)
    if not usable:
        raise errors[0]
    return usable


def _release(tool: _Tool) -> str:
    program = tool.version_command[0]
    if shutil.which(program) is None:
        raise ToolError(f"{program} is not on PATH. Install {tool.advice}.")
    banner = subprocess.run(tool.version_command, capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)", banner)
    if found is None or tuple(map(int, found.groups())) < tool.oldest:
        problem = f"{found[0]} is too old for cocotb" if found else "does not state its version"
        raise ToolError(f"{program} {problem}. Install {tool.advice}.")
    return found[0]


def simulate(
    sources: Sequence[Path],
    top: str,
    test_module: str,
    *,
    workdir: Path,
    simulator: str = "icarus",
    parameters: Mapping[str, Any] | None = None,
    testcase: str | Sequence[str] | None = None,
    record_from: int | None = None,
) -> Outcome:
    """Run an importable module's cocotb tests, or those named, with ``workdir`` as their folder.

    The build is cached, and used again while the sources stay the same. ``parameters`` are
    JSON values. ``record_from`` is the time, in nanoseconds, at which a waveform starts.
    Sources that do not compile are a ``VerificationError``.
    """
    require_simulator(simulator)
    workdir = workdir.resolve()
    recording = record_from is not None
    workdir.mkdir(parents=True, exist_ok=True)
    log, results = workdir / "simulation.log", workdir / "results.xml"
    waveform, given = workdir / _WAVEFORM, workdir / PARAMETERS_FILE
    waveform.unlink(missing_ok=True)
    (workdir / coverage.FILE_NAME).unlink(missing_ok=True)
    given.write_text(json.dumps(dict(parameters or {})))

    # A CXXRTL build is a program that is started just as Verilator's is.
    kind = "verilator" if simulator == "cxxrtl" else simulator
    with _quiet_runner(kind) as runner, TemporaryDirectory(dir=workdir) as build:
        if simulator == "cxxrtl":
            compiled = compile_simulator(sources, top, _WAVEFORM)
        else:
            compiled = _compiled(runner, simulator, sources, top, workdir, recording)
        # The runner looks for the build under a fixed name.
        product = Path(build, _TOOLS[kind].product.format(top=top))
        shutil.copy(compiled, product)
        product.chmod(0o755)
        # Under pytest the runner exits on a failed test, and elsewhere it returns as if all were
        # well. So only the results file is believed.
        with suppress(SystemExit, RuntimeError):
            runner.test(
                test_module=test_module,
                hdl_toplevel=top,
                hdl_toplevel_lang="verilog",
                testcase=testcase,
                seed=0,
                build_dir=build,
                test_dir=workdir,
                results_xml=str(results),
                log_file=log,
                test_args=_TOOLS[kind].run_args,
                plusargs=[f"+record_from={record_from}"] if recording else [],
                extra_env={
                    PARAMETERS_VARIABLE: str(given),
                    # By default cocotb rewrites the assertions of every module that is imported.
                    "COCOTB_REWRITE_ASSERTION_FILES": f"{test_module.rpartition('.')[2]}.py",
                },
            )
    tests, failures = get_results(results) if results.is_file() else (0, 0)
    recorded = waveform if waveform.is_file() else None
    return Outcome(tests, failures, log, recorded, Coverage.read(workdir))


@contextmanager
def _quiet_runner(simulator: str) -> Iterator[Runner]:
    """A runner that logs nothing, and ignores environment variables meant for other benches."""
    theirs = re.compile(r"COCOTB_.*|SIM_CMD_.*|WAVES|GUI")
    kept = {name: value for name, value in os.environ.items() if not theirs.fullmatch(name)}
    # Icarus obeys the last waveform format that it is given, and the runner gives it one too.
    if simulator == "icarus":
        kept["SIM_CMD_SUFFIX"] = "-vcd"
    else:  # Verilator's own -Os takes far longer to compile.
        kept["MAKEFLAGS"] = "OPT_FAST=-O1 OPT_GLOBAL=-O1"
    with mock.patch.dict(os.environ, kept, clear=True):
        runner = get_runner(simulator)
        runner.log.setLevel(logging.CRITICAL)
        yield runner


def _compiled(
    runner: Runner,
    simulator: str,
    sources: Sequence[Path],
    top: str,
    workdir: Path,
    recording: bool,
) -> Path:
    """The one file that a run needs, from the cache or else built now."""
    tool = _TOOLS[simulator]
    texts = [(source.name, source.read_bytes()) for source in sources]
    if recording:
        texts.append(("recorder.v", _RECORDER.format(top=top, waveform=_WAVEFORM).encode()))
    log = workdir / "build.log"

    def build() -> bytes:
        logger.info("Compiling %s with %s", top, simulator)
        # Verilator builds with make, which cannot work in a folder that has a space in its path.
        with TemporaryDirectory(prefix="spikefold-") as scratch:
            copies = [Path(scratch, str(index), name) for index, (name, _) in enumerate(texts)]
            for copy, (_, text) in zip(copies, texts, strict=True):
                copy.parent.mkdir()
                copy.write_bytes(text)
            try:
                runner.build(
                    sources=[Verilog(copy) for copy in copies],
                    hdl_toplevel=top,
                    build_dir=scratch,
                    build_args=tool.build_args + (tool.recording_args if recording else ()),
                    timescale=("1ns", "1ns"),
                    # For Icarus the runner would add a recorder of its own, in SystemVerilog.
                    waves=recording and simulator == "verilator",
                    log_file=log,
                )
            except (RuntimeError, FileNotFoundError) as error:
                raise _build_failure(simulator, top, scratch, log) from error
            return Path(scratch, tool.product.format(top=top)).read_bytes()

    # A build refers to the simulator's and cocotb's libraries by their paths.
    installed = (shutil.which(tool.version_command[0]), _release(tool), libs_dir, version("cocotb"))
    recipe = (tool, installed, platform.platform(), top, texts)
    return CacheEntry("simulations", recipe).find_or_make(build)


def _build_failure(simulator: str, top: str, scratch: str, log: Path) -> SpikefoldError:
    if Path(scratch, "Vtop.mk").exists():  # Verilator got as far as writing its makefile.
        return ToolError(
            f"Verilator's C++ did not build. It needs make and a C++ compiler; see {log}."
        )
    complaint = log.read_text(errors="replace").partition("\n")[0]
    complaint = re.sub(rf"{re.escape(scratch)}/\d+/", "", complaint)
    return VerificationError(f"{simulator} cannot compile {top}: {complaint} (see {log}).")
