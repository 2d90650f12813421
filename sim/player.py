"""The cocotb test that plays a script on a core. It runs inside the simulator, and judges no
numbers: it knows neither the network nor the kind of core."""

import faulthandler
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import cocotb

from spikefold.sim import clock
from spikefold.sim.driver import Answer, CoreDriver
from spikefold.sim.script import JOURNAL, Fault, Step
from spikefold.sim.simulator import parameters

_AFTERMATH = 8  # The cycles for which a waveform goes on after a fault.


@cocotb.test()
async def play(dut: Any) -> None:
    given = parameters()
    with Path(JOURNAL).open("w", buffering=1) as journal:
        player = _Player(CoreDriver(dut), journal, given["patience"])
        player.expect_progress(0)
        await player.core.start()
        for index, step in enumerate(given["steps"]):
            if not await player.play(index, Step(**step)):
                await clock.doze(dut.clk, _AFTERMATH)
                break
    faulthandler.cancel_dump_traceback_later()


class _Player:
    def __init__(self, core: CoreDriver, journal: TextIO, patience: float) -> None:
        self.core = core
        self._journal = journal
        self._patience = patience

    def expect_progress(self, cycles: int) -> None:
        """A combinational loop stops simulated time, so only a wall clock can end that run."""
        faulthandler.dump_traceback_later(self._patience * (1 + cycles / 1000), exit=True)

    async def play(self, index: int, step: Step) -> bool:
        """Whether the core behaved well enough to go on."""
        core, began = self.core, clock.cycle()
        packets = [bytes.fromhex(packet) for packet in step.program]
        samples = [bytes.fromhex(sample) for sample in step.samples]
        answers: list[Answer] = []

        def note(answer: Answer) -> None:
            answers.append(answer)
            self._write({"step": index} | vars(answer))
            self.expect_progress(step.bound)

        self.expect_progress(step.bound + sum(map(len, packets)))
        core.result.packets.clear()
        try:
            await core.load(packets, seed=step.seed)
            began = clock.cycle()
            if step.reset_at is not None:
                await core.interrupt(samples, round(step.reset_at * core.latency))
            await core.exchange(
                samples, outputs=step.outputs, bound=step.bound, seed=step.seed, on_answer=note
            )
        except clock.SignalError as error:
            done = len(answers)
            partial = [beat for packet in core.result.packets[done:] for beat in packet.beats]
            outputs = core.signed(partial) if done < len(samples) else None
            since = answers[-1].offered if answers else began
            fault = Fault(index, min(done, len(samples) - 1), outputs, since, str(error))
            self._write(asdict(fault))
            return False
        return True

    def _write(self, entry: dict[str, Any]) -> None:
        self._journal.write(json.dumps(entry) + "\n")
