"""Verifying a long network

`spikefold verify` with no option but `--data`, on MLPerf Tiny's keyword spotter for `ulx3s-85f`
with `--goal latency`. Nothing is cached, so the times include compiling the simulator.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench import measure
from bench.figure import Figure
from bench.recipes.published import MODELS, converted
from spikefold.sim import TIME_LIMIT


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def default_run(*, hidden: str | None) -> Iterator[Figure]:
    """The simulator is `verify`'s own choice, among those that the row leaves it."""
    design = measure.design("verify-kws", converted("kws"), "ulx3s-85f", goal="latency")
    with tempfile.TemporaryDirectory() as folder:
        np.save(data := Path(folder, "x.npy"), MODELS["kws"].test.x[:100])
        if hidden:  # A program that states no version cannot be used.
            Path(folder, hidden).write_text("#!/bin/sh\n")
            Path(folder, hidden).chmod(0o755)
        env = os.environ | {"SPIKEFOLD_CACHE": folder, "PATH": f"{folder}:{os.environ['PATH']}"}
        line = [sys.executable, "-m", "spikefold", "verify", str(design.folder), "--json"]
        line += ["--data", str(data)]
        wall, processor = time.perf_counter(), _processor_seconds()
        done = subprocess.run(line, env=env, check=True, stdout=subprocess.PIPE)
        wall, processor = time.perf_counter() - wall, _processor_seconds() - processor
    (result,) = json.loads(done.stdout)["networks"].values()
    size = f"{design.manifest.estimate.luts:,} LUTs by the planner"
    note = f"on {result['simulator']}; {result['latency_cycles']:,.0f} cycles a sample, {size}"
    yield Figure("wall time", round(wall), "s", at_most=TIME_LIMIT, note=note)
    note = f"its estimate for leaving nothing out is {result['seconds_for_all']} s"
    yield Figure("processor time", round(processor), "s", note=note)
    yield Figure("samples compared", result["samples"], at_least=1, note="of 100")
    note = "; ".join(result["left_out"])
    note += " (the clock cut it short, as the machine was busy)" * result["stopped_by_clock"]
    yield Figure("parts left out", len(result["left_out"]), note=note)


ROWS = {
    "verify-with-verilator": partial(default_run, hidden=None),
    "verify-without-verilator": partial(default_run, hidden="verilator"),
}
