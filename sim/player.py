"""The cocotb test that plays packed trials on a core, and records its answers in a journal.

It runs inside the simulator, and knows neither the network nor the kind of core. The scoreboard
checks the answers' values afterwards.
"""

import faulthandler
import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import cocotb

from spikefold.sim import clock
from spikefold.sim.driver import Answer, CoreDriver
from spikefold.sim.parameters import parameters
from spikefold.sim.script import JOURNAL, Fault, PackedTrial

_CYCLES_AFTER_FAULT = 8  # So that a waveform shows what followed.


@cocotb.test()
async def play(dut: Any) -> None:
    given = parameters()
    with Path(JOURNAL).open("w", buffering=1) as journal:
        player = _Player(CoreDriver(dut), journal, given["patience"], given["deadline"])
        player.expect_progress(0)
        await player.core.start()
        for index, trial in enumerate(given["trials"]):
            if index and time.time() > player.deadline:
                break
            if not await player.play(index, PackedTrial(**trial)):
                await clock.doze(dut.clk, _CYCLES_AFTER_FAULT)
                break
    faulthandler.cancel_dump_traceback_later()


class _Player:
    def __init__(self, core: CoreDriver, journal: TextIO, patience: float, deadline: float) -> None:
        self.core = core
        self.deadline = deadline
        self._journal = journal
        self._patience = patience

    def expect_progress(self, cycles: int) -> None:
        """End the process unless this is called again in the wall time that ``cycles`` may take.

        A combinational loop stops simulated time, so no timeout in cycles would catch it.
        """
        faulthandler.dump_traceback_later(self._patience * (1 + cycles / 1000), exit=True)

    async def play(self, index: int, trial: PackedTrial) -> bool:
        """Play one trial. Returns False after a fault, which ends the run."""
        core, began = self.core, clock.cycle()
        packets = [bytes.fromhex(packet) for packet in trial.program]
        samples = [bytes.fromhex(sample) for sample in trial.samples]
        answers: list[Answer] = []

        def note(answer: Answer) -> None:
            answers.append(answer)
            self._write({"trial": index} | vars(answer))
            self.expect_progress(trial.bound)

        def in_time() -> bool:
            if trial.reserve is None or trial.reset_at is not None:
                return True
            return time.time() + trial.reserve < self.deadline

        self.expect_progress(trial.bound + sum(map(len, packets)))
        core.result.packets.clear()
        try:
            await core.load(packets, seed=trial.seed)
            began, started = clock.cycle(), time.time()
            if trial.reset_at is not None:
                await core.interrupt(samples, round(trial.reset_at * core.latency))
            await core.exchange(
                samples,
                outputs=trial.outputs,
                bound=trial.bound,
                seed=trial.seed,
                longest_wait=trial.longest_wait,
                on_answer=note,
                go_on=in_time,
            )
        except clock.SignalError as error:
            done = len(answers)
            offered = max(len(core.sample.packets), 1) if answers else len(samples)
            partial = [beat for packet in core.result.packets[done:] for beat in packet.beats]
            outputs = core.signed(partial) if done < offered else None
            since = answers[-1].offered if answers else began
            fault = Fault(index, min(done, offered - 1), outputs, since, str(error))
            self._write(asdict(fault))
            return False
        if trial.reserve is None:
            untimed = time.time() - started
            self.deadline += untimed
            self._write({"untimed_seconds": untimed})
        return True

    def _write(self, entry: dict[str, Any]) -> None:
        self._journal.write(json.dumps(entry) + "\n")
