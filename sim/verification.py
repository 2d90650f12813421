"""Verifying a core's Verilog against the golden model."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import ArrayLike

from spikefold.network import Network
from spikefold.network.errors import DataError, FormatError, OutputError
from spikefold.program.capacity import Capacity
from spikefold.sim.driver import cycle_totals
from spikefold.sim.rig import TOP, Rig
from spikefold.sim.scoreboard import Finding, Mismatch, Trial, score
from spikefold.sim.script import JOURNAL
from spikefold.sim.simulator import PARAMETERS_FILE, require_simulator
from spikefold.sim.stimulus import Codes, corner_cases, random_codes

logger = logging.getLogger(__name__)

_STALLED_SAMPLES = 4
_READ_BACK_SAMPLES = 2
_RESETS = {  # When the reset comes, as a share of the sample's latency.
    "after a reset early in a sample": 0.1,
    "after a reset late in a sample": 0.65,
    "after a reset with a result waiting": 1.2,
}


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The verdict of :func:`verify`."""

    simulator: str
    samples: int
    """How many of the user's samples had their outputs compared."""
    mismatches: int
    """How many samples of any phase were wrong, plus one if a fault ended the run."""
    first: Mismatch | None
    waveform: Path | None
    latency_cycles: float | None
    """The mean over the samples compared, which ran back to back."""
    interval_cycles: float | None
    """None with fewer than two samples."""
    subject: str = "RTL"
    """What was simulated: ``"RTL"`` or ``"netlist"``."""

    def __str__(self) -> str:
        compared = f"{_counted(self.samples, 'sample', 'samples')} on {self.simulator}"
        if self.first is not None:
            count = _counted(self.mismatches, "mismatch", "mismatches")
            return (
                f"The {self.subject} differs from the golden model: {count} after {compared}. "
                f"The first is {self.first}. Its waveform, which holds the sample, is "
                f"{self.waveform}."
            )
        interval = f", interval {self.interval_cycles:,.1f}" if self.interval_cycles else ""
        return (
            f"The {self.subject} equals the golden model on {compared}, and with stalls, on corner "
            "cases, after resets and in every layer. "
            f"Latency {self.latency_cycles:,.1f} cycles{interval}."
        )


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def verify(
    verilog: Path,
    capacity: Capacity,
    network: Network,
    x: ArrayLike,
    *,
    workdir: Path,
    simulator: str = "icarus",
    top: str = TOP,
) -> Verification:
    """Run ``x``, and then harsher trials, on the module ``top`` in ``verilog``.

    A core that answers wrongly, drives X, hangs or breaks AXI gives a result with mismatches.
    Verilog that cannot be simulated at all is a ``VerificationError``. The logs stay in
    ``workdir``, and so does a mismatch's waveform, the only file there that holds a sample.
    """
    require_simulator(simulator)
    if not verilog.is_file():
        raise FormatError(f"there is no file {verilog}. `spikefold generate` writes it.")
    capacity.check(network)
    codes = np.concatenate(list(network.chunks(x)))
    if not len(codes):
        raise DataError("the data holds no samples. Verification needs at least one.")
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        lock = FileLock(workdir / "lock").acquire()
    except OSError as error:
        raise OutputError(f"cannot work in {workdir}: {error.strerror}.") from error

    with lock, ExitStack() as cleanup:
        for name in (PARAMETERS_FILE, JOURNAL):  # They hold the samples and their outputs.
            cleanup.callback((workdir / name).unlink, missing_ok=True)
        logger.info("Verifying %d samples on %s", len(codes), simulator)
        rig, trials = Rig(verilog, capacity, workdir, simulator, top), _trials(network, codes)
        journal = rig.run(trials)
        findings = list(score(trials, journal))
        first, waveform = _locate(rig, trials, findings[0]) if findings else (None, None)
    if not findings:
        assert [len(answers) for answers in journal.answers] == [len(t.codes) for t in trials]
    samples = len(journal.answers[0])
    latency, interval = cycle_totals(journal.answers[0])
    return Verification(
        simulator=simulator,
        samples=samples,
        mismatches=len(findings),
        first=first,
        waveform=waveform,
        latency_cycles=latency / samples if samples else None,
        interval_cycles=interval / (samples - 1) if samples > 1 else None,
    )


def _trials(network: Network, codes: Codes) -> list[Trial]:
    corners = corner_cases(network.encoding)
    names, corner_codes = list(corners), np.stack(list(corners.values()))
    # A reset is timed by the latency of the previous trial's first sample, so the trials with a
    # reset begin with that same sample.
    interrupted = np.concatenate([corner_codes[:1], random_codes(network.encoding, 1)])
    stalled = np.concatenate([codes[:_STALLED_SAMPLES], interrupted])
    made_up = [names[0], "half of the inputs firing at random"]
    stalled_names = [*[None] * (len(stalled) - len(made_up)), *made_up]
    return [
        Trial("back to back", network, codes),
        Trial("with stalls", network, stalled, stalled_names, seed=1),
        Trial("corner cases", network, corner_codes, names),
        *(Trial(name, network, interrupted, made_up, reset_at=at) for name, at in _RESETS.items()),
        *(
            Trial("read back", network.until(node.name), codes[:_READ_BACK_SAMPLES], seed=seed)
            for seed, node in enumerate(network.nodes[:-1])
        ),
    ]


def _locate(rig: Rig, trials: Sequence[Trial], finding: Finding) -> tuple[Mismatch, Path | None]:
    """Find the first wrong layer, and record a waveform of it.

    The wrong sample is run alone, on the network cut after each layer in turn. A fault that needs
    stalls, a reset or earlier samples does not show that way. It is then reported where it was
    first seen, and the whole run up to there is repeated for the waveform.
    """
    seen, trial = finding.mismatch, trials[finding.trial]
    logger.info("Reading the layers back, and recording a waveform")
    codes = trial.codes[seen.sample : seen.sample + 1]
    alone = [Trial(trial.phase, trial.network.until(n.name), codes) for n in trial.network.nodes]
    if (located := next(score(alone, rig.run(alone)), None)) is None:
        # The next few samples were already entering the core, so the repeat needs them too.
        cut = replace(trial, codes=trial.codes[: seen.sample + _STALLED_SAMPLES])
        return seen, rig.record([*trials[: finding.trial], cut], finding.since)
    waveform = rig.record(alone[: located.trial + 1], located.since)
    return replace(located.mismatch, sample=seen.sample, stimulus=seen.stimulus), waveform
