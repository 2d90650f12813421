"""What the player in the simulator is asked to do, and what it saw there.

The simulator is another process, so both cross over as JSON files.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from spikefold.sim.driver import Answer

JOURNAL = "journal.jsonl"
"""The player adds a line for each answer at once, so a crash loses none and progress shows."""


@dataclass(frozen=True, kw_only=True)
class PackedTrial:
    """A trial as bytes in hexadecimal: program packets to load, and then samples to run."""

    program: list[str]
    samples: list[str]
    outputs: int
    """The number of beats in each result."""
    bound: int
    """The cycles after which a sample counts as hung."""
    seed: int | None
    reset_at: float | None
    longest_wait: int | None
    """These three are as in ``Trial``."""
    reserve: float | None = None
    """The seconds before the deadline to leave for later trials.

    With None, the trial is run in full, and the deadline is put off by as long as that takes.
    """


@dataclass(frozen=True)
class Deadline:
    """The clock's limit on a run, for a machine that is slower than the plan assumed."""

    time: float
    """As ``time.time`` gives it, since the simulator is another process."""
    reserves: list[float | None]
    """One for each trial, as in ``PackedTrial``."""


@dataclass(frozen=True)
class Fault:
    """The misbehaviour that ended a run, such as a hang or an undefined value."""

    trial: int
    sample: int
    outputs: list[int] | None
    """The sample's outputs so far, or None if all of the trial's samples had been answered."""
    since: int
    """The cycle at which a waveform must start, to show the fault."""
    problem: str


@dataclass
class Journal:
    answers: list[list[Answer]] = field(default_factory=list)
    """A list for each trial."""
    fault: Fault | None = None
    untimed_seconds: float = 0
    """The time by which the deadline was put off."""


def read_journal(folder: Path, trials: int) -> Journal:
    journal = Journal([[] for _ in range(trials)])
    for entry in map(json.loads, (folder / JOURNAL).read_text().splitlines()):
        if "problem" in entry:
            journal.fault = Fault(**entry)
        elif "untimed_seconds" in entry:
            journal.untimed_seconds += entry["untimed_seconds"]
        else:
            trial = entry.pop("trial")
            journal.answers[trial].append(Answer(**entry))
    return journal
