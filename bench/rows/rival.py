"""The multiply-accumulate rival

`bench/rival` is what the TTFS core should be held against: an ordinary engine that multiplies,
skips zeros, takes one layer after another and is programmed at run time. It runs the dense rows'
integer networks bit for bit, behind the same ports, link and top level, on the same chip and tools.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.measure import TITLES
from bench.rival.core import MacCore
from bench.rows.dense import network
from spikefold.boards.toolchain.flow import Flow
from spikefold.generation.target import Target
from spikefold.network import Network
from spikefold.program.chip import Resources
from spikefold.program.planner import plan

BOARD = "ulx3s-25f"
SEED = 1


@dataclass(frozen=True)
class _Entrant:
    shape: str
    fmax_mhz: float
    clock_mhz: float
    resources: Resources
    flip_flops: int
    runs: dict[str, measure.Run]

    def latency_us(self, name: str) -> float:
        return self.runs[name].latency_cycles / self.clock_mhz

    def figures(self, label: str) -> Iterator[Figure]:
        used, fmax = self.resources, f"timing allows {self.fmax_mhz:.1f}; {self.shape}"
        yield Figure(f"{label}: clock", self.clock_mhz, "MHz", note=fmax)
        rest = f"{self.flip_flops:,} flip-flops, {used.rams} RAMs, {used.dsps} DSPs"
        yield Figure(f"{label}: area", used.luts, "LUTs", note=rest)
        differences = sum(run.differences for run in self.runs.values())
        compared = f"of {sum(run.samples for run in self.runs.values()):,} samples"
        yield Figure(f"{label}: differences from golden", differences, at_most=0, note=compared)
        for name, run in self.runs.items():
            cycles = f"{run.latency_cycles:.1f} cycles, interval {run.interval_cycles:.1f}"
            yield Figure(f"{label}: {TITLES[name]}", self.latency_us(name), "µs", note=cycles)

    def over(self, other: "_Entrant", label: str) -> Iterator[Figure]:
        for name, run in self.runs.items():
            cycles = f"{run.latency_cycles / other.runs[name].latency_cycles:.2f}× in cycles"
            ratio = round(self.latency_us(name) / other.latency_us(name), 2)
            yield Figure(f"{label}: latency on {TITLES[name]}", ratio, "×", note=cycles)
        flip_flops = f"{self.flip_flops / other.flip_flops:.2f}× in flip-flops"
        ratio = round(self.resources.luts / other.resources.luts, 2)
        yield Figure(f"{label}: LUTs", ratio, "×", note=flip_flops)


def _measured(design: sf.Design) -> _Entrant:
    board, rtl, logs = design.board, design.folder / "rtl", design.folder / "build"
    logs.mkdir(exist_ok=True)
    placement = Flow(
        board=board,
        clock_mhz=design.manifest.clock_hz / 1e6,
        verilog={path.name: path.read_bytes() for path in sorted(rtl.glob("*.v"))},
        constraints=(rtl / board.part.constraints_file).read_bytes(),
    ).place(SEED, logs)
    clocks = board.part.pll.reachable(board.oscillator_mhz)
    log = (logs / f"place-{SEED}.log").read_text(encoding="utf-8")
    return _Entrant(
        shape=measure.shape_of(design),
        fmax_mhz=placement.fmax_mhz,
        clock_mhz=max(mhz for mhz in clocks if mhz <= placement.fmax_mhz),
        resources=placement.resources,
        flip_flops=int(re.findall(r"TRELLIS_FF: +(\d+)", log)[0]),
        runs={
            name: measure.run_on(design, network(name), measure.images(name), "verilator")
            for name in TITLES
        },
    )


def _networks() -> list[Network]:
    return [network(name) for name in TITLES]


@cache
def _ttfs() -> _Entrant:
    return _measured(measure.design("rival-ttfs", _networks(), BOARD))


def _against(dsps: int) -> Iterator[Figure]:
    target = Target.checked(board=BOARD, out=measure.WORK / f"rival-{dsps}")
    chip = replace(target.setup.chip, resources=replace(target.setup.chip.resources, dsps=dsps))
    planned = plan(_networks(), chip, lanes=64, banks=4, core=MacCore)
    rival = _measured(sf.Design(target.generate(_networks(), planned)))
    yield from rival.figures("rival")
    yield from _ttfs().figures("TTFS")
    yield from _ttfs().over(rival, "TTFS over rival")


def logic() -> Iterator[Figure]:
    """The rival with every one of its products in LUTs. Like the TTFS core, it has 64 lanes
    and 4 banks, so both read 256 weights a cycle from as many RAMs. Each whole board design is
    placed once, with the same seed and constraint, and its clock is the highest that the PLL makes
    within nextpnr's limit. Cycles are from the cores' counters, over both whole test sets. A ratio
    above 1 favours the rival.

    The rival takes fewer cycles: it multiplies while the sample arrives, and never waits for a
    tick's fullest bank. The TTFS core is smaller, because its lanes only add. In LUTs × time they
    are level.
    """
    return _against(dsps=0)


def dsps() -> Iterator[Figure]:
    """The same with all 28 DSP blocks, each of which does two products and their sum."""
    return _against(dsps=28)


ROWS = {"rival-logic": logic, "rival-dsps": dsps}
