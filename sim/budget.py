"""Choosing a simulator, and how much of each trial to run, within a time limit."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

from spikefold.network.errors import OptionError
from spikefold.sim import TIME_LIMIT
from spikefold.sim.effort import Speed, Workload
from spikefold.sim.scoreboard import Trial
from spikefold.sim.simulator import SIMULATORS, usable_simulators
from spikefold.sim.trials import CORNER_CASES, READ_BACK

_PLANNED_SHARE = 2 / 3  # The rest is for errors of the estimate, so that the clock seldom decides.
_FEW_SAMPLES = 3
_SOME_SAMPLES = 8


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What the user asked of a verification."""

    simulator: str | None = None
    time_limit: float = TIME_LIMIT
    every_sample: bool = True
    """Whether all of the user's samples must be run. Their time then comes on top of the limit."""

    def __post_init__(self) -> None:
        if not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise OptionError(
                f"the time limit must be a number of seconds above 0, or inf for none, not "
                f"{self.time_limit!r}."
            )

    def simulators(self, *, netlist: bool = False) -> list[str]:
        """Those to choose from. If none can run, a ``ToolError`` says what to install."""
        if netlist and self.simulator == "cxxrtl":
            raise OptionError("a netlist's simulator must be icarus or verilator, not cxxrtl.")
        if self.simulator is not None:
            return usable_simulators([self.simulator])
        return usable_simulators([n for n in SIMULATORS if not (netlist and n == "cxxrtl")])


@dataclass(frozen=True)
class Job:
    """All that there is to run for one network."""

    trials: Sequence[Trial]
    workload: Workload


@dataclass(frozen=True, kw_only=True)
class Portion:
    """What is to be run of a job. Both lists have an entry for each of its trials."""

    counts: list[int]
    seconds: list[float]


@dataclass(frozen=True, kw_only=True)
class Plan:
    simulator: str
    portions: dict[str, Portion]
    seconds: float
    """The estimate for the whole run, with compiling and loading."""
    seconds_for_all: float
    """The same if nothing were left out."""


def best_plan(jobs: Mapping[str, Job], speeds: Mapping[str, Speed], limits: Limits) -> Plan:
    """The plan that keeps to the limit and runs most. Icarus wins a tie, since it alone has X.

    However short the limit is, each job runs one sample.
    """
    allowed, every_sample = _PLANNED_SHARE * limits.time_limit, limits.every_sample

    def rank(plan: Plan) -> tuple[float, int, bool, float]:
        samples = sum(sum(portion.counts) for portion in plan.portions.values())
        # However long the limit is, Icarus is not worth a long wait.
        has_x = plan.simulator == "icarus" and plan.seconds <= _PLANNED_SHARE * TIME_LIMIT
        return max(plan.seconds, allowed), -samples, not has_x, plan.seconds

    plans = (_plan(jobs, name, speed, allowed, every_sample) for name, speed in speeds.items())
    return min(plans, key=rank)


def _plan(
    jobs: Mapping[str, Job], simulator: str, speed: Speed, allowed: float, every_sample: bool
) -> Plan:
    preparing = speed.compiling + sum(job.workload.loading(speed) for job in jobs.values())
    portions, spare = {}, allowed - preparing
    for index, (name, job) in enumerate(jobs.items()):
        portions[name] = _portion(job, speed, spare / (len(jobs) - index), every_sample)
        spare -= sum(portions[name].seconds[1 if every_sample else 0 :])
    whole = (
        job.workload.seconds(speed, t, len(t.codes)) for job in jobs.values() for t in job.trials
    )
    return Plan(
        simulator=simulator,
        portions=portions,
        seconds=preparing + sum(sum(portion.seconds) for portion in portions.values()),
        seconds_for_all=preparing + sum(whole),
    )


def _portion(job: Job, speed: Speed, allowed: float, every_sample: bool) -> Portion:
    """Grant each wish in turn, as far as the time that is left allows."""

    def seconds(index: int, samples: int) -> float:
        return job.workload.seconds(speed, job.trials[index], samples)

    counts = [0] * len(job.trials)
    counts[0] = len(job.trials[0].codes) if every_sample else 1
    spare = allowed - (0 if every_sample else seconds(0, 1))
    for index, wanted in _wishes(job.trials):
        more = range(counts[index] + 1, min(wanted, len(job.trials[index].codes)) + 1)
        spent = seconds(index, counts[index])
        counts[index] += bisect_right(more, spare + spent, key=partial(seconds, index))
        spare -= seconds(index, counts[index]) - spent
    return Portion(counts=counts, seconds=[seconds(*each) for each in enumerate(counts)])


def _wishes(trials: Sequence[Trial]) -> Iterator[tuple[int, int]]:
    """A trial's index and a number of its samples, the most valuable first.

    A little of each phase finds more kinds of fault than all of one phase.
    """
    yield 0, 2
    yield [trial.phase for trial in trials].index(CORNER_CASES), 2  # They cost less than stalls.
    for index, trial in enumerate(trials):
        yield index, 1 if trial.phase == READ_BACK else _FEW_SAMPLES
    for index, trial in enumerate(trials):
        yield index, len(trial.codes) if index else _SOME_SAMPLES
    yield 0, len(trials[0].codes)
