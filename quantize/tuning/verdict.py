"""Fine-tuning from end to end: train, and keep the better of the two networks."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from spikefold.network import Network
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.tuning.flattery import Errors, flattery
from spikefold.quantize.tuning.lessons import Lessons
from spikefold.quantize.tuning.options import Tuning
from spikefold.quantize.tuning.trainer import Score, Trainer

logger = logging.getLogger(__name__)

_RECOVERABLE = 0.015
"""Narrower widths are tried if they lose no more accuracy than this before any training."""
_USUAL_LOSS = 0.3
"""The percentage points that a faster network may lose, unless the user sets that."""


@dataclass(frozen=True)
class Verdict:
    network: Network
    record: dict[str, Any]
    """What was measured on the held-out samples, as JSON values."""
    standard: Standard
    """What the fine-tuned network is held to."""
    note: str | None = None
    """Why the plain network was kept, or which budget was not reached."""
    miss: str | None = None
    """How the fine-tuned network misses its standard, if it was kept all the same."""
    narrowed: bool = False
    """Whether the network has the narrower widths that were offered."""

    @property
    def tuned(self) -> bool:
        return bool(self.record["kept"] == "tuned")


def fine_tune(
    network: Network,
    lessons: Lessons,
    tuning: Tuning,
    *,
    keep_poor: bool,
    narrower: Network | None = None,
) -> Verdict:
    """``network`` takes raw data, as ``lessons`` holds it.

    A fine-tuned network that misses its standard gives way to the plain one, unless ``keep_poor``.
    ``narrower`` is the same model at narrower widths. It is trained first if it starts out nearly
    as good, and is kept if it then passes.
    """
    trainer = Trainer(network, lessons, tuning)
    if narrower:
        narrow = Trainer(narrower, lessons, tuning, trainer.plain)
        if narrow.start.error <= trainer.plain.error + _RECOVERABLE:
            logger.info("Narrower widths lose little, so fine-tuning starts from those.")
            verdict = _train_and_judge(narrow, network, lessons, tuning, keep_poor=False)
            if verdict.tuned:
                return replace(verdict, narrowed=True)
            logger.info("The narrower widths lost too much, so fine-tuning starts again.")
    return _train_and_judge(trainer, network, lessons, tuning, keep_poor=keep_poor)


def _train_and_judge(
    trainer: Trainer, network: Network, lessons: Lessons, tuning: Tuning, *, keep_poor: bool
) -> Verdict:
    """Run the trainer, and choose between its result and the plain ``network``."""
    plain, tuned = trainer.plain, trainer.run()
    task, held_out, standard = lessons.task, lessons.held_out, lessons.standard
    record = {
        "measure": task.measure,
        "samples": len(held_out),
        "epochs": trainer.schedule.epochs,
        "seed": tuning.seed,
        "float": {"error": lessons.float_error},
        "plain": plain._asdict(),
        "tuned": None if tuned is None else tuned._asdict(),
        "flattery": 0.0,
        "kept": "plain",
    }
    if tuned is None:
        warning = "Fine-tuning diverged, so the plain conversion is kept. Lower --rate."
        return Verdict(network, record, standard, warning)

    lost = round(100 * (tuned.error - plain.error), 6)
    max_loss, excused = tuning.max_loss, 0.0
    if max_loss is None:  # A limit that the user set is never exceeded.
        max_loss = _USUAL_LOSS
        excused = record["flattery"] = _flattery(trainer, lessons, tuned)
    if lost > (max_loss + 100 * excused if tuned.work < plain.work else 0):
        warning = (
            f"Fine-tuning ended {lost:.2f} points worse than plain conversion on the held-out "
            "samples, so the plain conversion is kept. Raise --spikes, --work or --epochs, or "
            "lower --rate. If the model was trained on those samples, they flatter it: "
            "--max-loss accepts a faster network that loses more."
        )
        return Verdict(network, record, standard, warning)

    exported, miss = trainer.twin.export(), None
    fair = standard.after_learning(classes=True, excused=excused) if excused else standard
    if fair.shortfall(results := lessons.results(exported)) > 1:
        miss = (
            f"on the held-out training samples the fine-tuned network {standard.outcome(results)}, "
            f"and the aim is {standard.wording}. Use more bits, or raise --spikes or --work."
        )
        if not keep_poor:
            return Verdict(network, record, standard, f"The plain conversion is kept, as {miss}")

    if excused and lost > max_loss:
        logger.warning(
            "The float model seems to have been trained on the held-out samples, which flatters "
            "plain conversion. So the fine-tuned network is kept, though it is %.2f points worse "
            "on them. Only new samples, such as --test, can show what it really loses.",
            lost,
        )
    notes = []
    work = tuned.work / max(plain.work, 1e-9)
    for option, got, target in (
        ("spikes", tuned.spikes, tuning.spikes),
        ("work", work, tuning.work),
    ):
        if target is not None and target < 1 and round(got, 3) > target:
            notes.append(f"--{option} {target:g} was not reached, but {got:.3f}. Raise --epochs.")
    return Verdict(exported, record | {"kept": "tuned"}, standard, " ".join(notes) or None, miss)


def _flattery(trainer: Trainer, lessons: Lessons, tuned: Score) -> float:
    if not lessons.has_class_labels:
        return 0.0
    trained = lessons.some_trained(len(lessons.held_out))
    original = Errors(lessons.float_error_on(trained), lessons.float_error)
    return flattery(original, Errors(trainer.score(trained).error, tuned.error), len(trained))
