"""What is asked of the simulator, and what it saw. Both cross between processes as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spikefold.sim.driver import Answer

JOURNAL = "journal.jsonl"
"""A line for each answer as it comes, so that progress can be followed and a crash loses none."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """Load these packets, and then exchange these samples. Both are in hexadecimal."""

    program: list[str]
    samples: list[str]
    outputs: int
    bound: int
    seed: int | None
    """Of the stalls, if there are any."""
    reset_at: float | None
    """First abandon the same samples with a reset, at this share of the latest latency."""


@dataclass(frozen=True)
class Fault:
    """The misbehaviour that ended a run."""

    step: int
    sample: int
    outputs: list[int] | None
    """Those of the sample that had come, or None if the fault came after the step's answers."""
    since: int
    """A cycle from which a waveform shows it."""
    problem: str


@dataclass
class Journal:
    answers: list[list[Answer]] = field(default_factory=list)
    """For each step."""
    fault: Fault | None = None


def read_journal(folder: Path, steps: Sequence[Step]) -> Journal:
    journal = Journal([[] for _ in steps])
    for entry in map(json.loads, (folder / JOURNAL).read_text().splitlines()):
        if "problem" in entry:
            journal.fault = Fault(**entry)
        else:
            step = entry.pop("step")
            journal.answers[step].append(Answer(**entry))
    return journal
