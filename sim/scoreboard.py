"""Comparing a core's answers with the golden model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikefold.network import Network
from spikefold.network.node import Integers
from spikefold.sim.script import Journal
from spikefold.sim.stimulus import Codes

_CHUNK = 256


@dataclass(frozen=True, eq=False)
class Trial:
    """Some samples to run back to back on a network, and the conditions to run them under."""

    phase: str
    network: Network
    codes: Codes
    names: Sequence[str | None] | None = None
    """A description of each made-up sample. None marks a user's sample, known by its index."""
    seed: int | None = None
    """The seed of the random stalls, or None for no stalls."""
    reset_at: float | None = None
    """If set, the samples are first run and cut off by a reset, at this share of the latency."""
    longest_wait: int | None = None
    """If set, the most cycles for which the bench holds up a result, or waits for stray beats."""

    def first(self, samples: int) -> "Trial":
        return replace(self, codes=self.codes[:samples])

    def expected(self) -> Integers:
        last = self.network.nodes[-1].name
        chunks = np.split(self.codes, range(_CHUNK, len(self.codes), _CHUNK))
        return np.concatenate([self.network.evaluate(chunk)[last] for chunk in chunks])


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """A place where the RTL differs from the golden model."""

    phase: str
    sample: int
    """The sample's index in the user's data or, for a made-up sample, in its phase."""
    stimulus: str | None
    """The description of a made-up sample, or None for one of the user's."""
    layer: str
    neuron: int | None
    """None if the outputs were right, and the fault is in ``problem`` alone."""
    expected: int | None
    got: int | None
    """None if the core gave no value, or an undefined one."""
    problem: str | None = None
    """What went wrong, if it was more than a wrong number."""

    def __str__(self) -> str:
        sample = f"sample {self.sample}" if self.stimulus is None else self.stimulus
        text = f"{sample} ({self.phase}), layer {self.layer!r}"
        if self.neuron is not None:
            got = "nothing" if self.got is None else self.got
            text += f", neuron {self.neuron}: expected {self.expected}, got {got}"
        return f"{text}: {self.problem}" if self.problem else text


@dataclass(frozen=True)
class Finding:
    """A mismatch, and where to find it in the run."""

    mismatch: Mismatch
    trial: int
    since: int
    """The cycle at which a waveform must start, to show the mismatch."""


def mismatches(trial: Trial, outputs: Sequence[list[int]]) -> Iterator[Mismatch]:
    """A mismatch for each wrong sample.

    ``outputs`` has a row for each sample that was answered, in the network's order of neurons.
    """
    for sample, (got, wanted) in enumerate(zip(outputs, trial.expected(), strict=False)):
        if got != wanted.tolist():
            yield _compare(trial, sample, wanted, got)


def score(trials: Sequence[Trial], journal: Journal) -> Iterator[Finding]:
    """Find each wrong sample, in the order of the run, and any fault that ended the run."""
    for index, (trial, answers) in enumerate(zip(trials, journal.answers, strict=True)):
        for mismatch in mismatches(trial, [answer.outputs for answer in answers]):
            yield Finding(mismatch, index, answers[mismatch.sample].offered)
        if (fault := journal.fault) and fault.trial == index:
            wanted = trial.expected()[fault.sample]
            outputs = wanted.tolist() if fault.outputs is None else fault.outputs
            mismatch = _compare(trial, fault.sample, wanted, outputs, fault.problem)
            yield Finding(mismatch, index, fault.since)


def _compare(
    trial: Trial, sample: int, expected: Integers, got: list[int], problem: str | None = None
) -> Mismatch:
    received = dict(enumerate(got))  # After a fault, the last outputs may be missing.
    neuron = next((n for n, value in enumerate(expected) if received.get(n) != value), None)
    return Mismatch(
        phase=trial.phase,
        sample=sample,
        stimulus=None if trial.names is None else trial.names[sample],
        layer=trial.network.nodes[-1].name,
        neuron=neuron,
        expected=None if neuron is None else int(expected[neuron]),
        got=None if neuron is None else received.get(neuron),
        problem=problem,
    )
