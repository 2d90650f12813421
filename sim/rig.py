"""Running trials on a core's Verilog, from outside the simulator."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from threading import Event, Thread

import numpy as np

from spikefold.network.errors import ToolError, VerificationError
from spikefold.program.capacity import Capacity, core_for
from spikefold.program.image import HeldPackets, packets
from spikefold.sim.clock import PERIOD_NS
from spikefold.sim.scoreboard import Trial
from spikefold.sim.script import JOURNAL, Deadline, Journal, PackedTrial, read_journal
from spikefold.sim.simulator import Outcome, simulate

logger = logging.getLogger(__name__)

TOP = "spikefold_core"
PATIENCE = 60
"""The seconds that a simulator gets for each thousand cycles, before it counts as stuck."""

_PACKET_BYTES = 1024
_PROGRESS_SECONDS = 5


@dataclass(frozen=True)
class Rig:
    """A core in a simulator. Each run starts from power-up, so a run can be repeated exactly."""

    verilog: Path
    capacity: Capacity
    workdir: Path
    simulator: str
    top: str = TOP

    def run(self, trials: Sequence[Trial], deadline: Deadline | None = None) -> Journal:
        """The core's answers, with each sample's outputs put in the network's order.

        A ``deadline`` may cut trials short, or leave them out, but the first sample is always run.
        """
        script = list(self._packed(trials))
        if deadline:
            reserves = zip(script, deadline.reserves, strict=True)
            script = [replace(trial, reserve=reserve) for trial, reserve in reserves]
        with _progress(self.workdir / JOURNAL, sum(len(trial.codes) for trial in trials)):
            self._play(script, deadline=deadline.time if deadline else math.inf)
        journal = read_journal(self.workdir, len(trials))
        for number, trial in enumerate(trials):
            order = np.arange(trial.network.outputs)
            order = order[self.capacity.arrangement(trial.network).outputs].tolist()
            journal.answers[number] = [
                replace(answer, outputs=_in_order(answer.outputs, order))
                for answer in journal.answers[number]
            ]
            if (fault := journal.fault) and fault.trial == number and fault.outputs:
                journal.fault = replace(fault, outputs=_in_order(fault.outputs, order))
        return journal

    def record(self, trials: Sequence[Trial], since: int) -> Path | None:
        """Run the trials, and keep a waveform from just before the cycle ``since``."""
        return self._play(list(self._packed(trials)), max(since - 2, 0) * PERIOD_NS).waveform

    def _play(
        self,
        script: Sequence[PackedTrial],
        record_from: int | None = None,
        deadline: float = math.inf,
    ) -> Outcome:
        journal = self.workdir / JOURNAL
        journal.unlink(missing_ok=True)
        outcome = simulate(
            [self.verilog],
            self.top,
            "spikefold.sim.player",
            workdir=self.workdir,
            simulator=self.simulator,
            parameters={
                "trials": list(map(vars, script)),
                "patience": PATIENCE,
                "deadline": deadline,
            },
            record_from=record_from,
        )
        if not journal.exists():
            raise ToolError(f"cocotb did not start under {self.simulator}; see {outcome.log}.")
        if not outcome.passed:
            raise VerificationError(
                f"the simulation of {self.verilog} broke off, as it does on a missing port or a "
                f"combinational loop; see {outcome.log}."
            )
        return outcome

    def _packed(self, trials: Sequence[Trial]) -> Iterator[PackedTrial]:
        """To save time, a trial loads only the packets that differ from the previous trial's."""
        capacity = self.capacity
        limit = max(_PACKET_BYTES, capacity.longest_transfer)
        held = HeldPackets(capacity.port_bytes)
        for trial in trials:
            program = packets(capacity.compile(trial.network), capacity.port_bytes, limit)
            with held.sending(program) as missing:
                changed = [packet.hex() for packet in missing]
            packed = capacity.pack(capacity.arrangement(trial.network).place(trial.codes))
            yield PackedTrial(
                program=changed,
                samples=[sample.tobytes().hex() for sample in packed],
                outputs=trial.network.outputs,
                bound=core_for(capacity).cycle_bound(trial.network),
                seed=trial.seed,
                reset_at=trial.reset_at,
                longest_wait=trial.longest_wait,
            )


def _in_order(beats: list[int], order: list[int]) -> list[int]:
    """Sort a result's beats by neuron. Stop at the first neuron whose beat is missing."""
    return [beats[beat] for beat in takewhile(lambda beat: beat < len(beats), order)]


@contextmanager
def _progress(journal: Path, total: int) -> Iterator[None]:
    finished = Event()

    def follow() -> None:
        while not finished.wait(_PROGRESS_SECONDS):
            if journal.exists():
                done = journal.read_bytes().count(b'"left"')
                logger.info("Simulated %d of %d samples, made-up ones included", done, total)

    Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
