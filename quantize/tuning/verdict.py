"""Fine-tuning from end to end: train, and keep the better of the two networks."""

from dataclasses import dataclass
from typing import Any

from spikefold.network import Network
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.tuning.lessons import Lessons
from spikefold.quantize.tuning.options import Tuning
from spikefold.quantize.tuning.trainer import Trainer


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

    @property
    def tuned(self) -> bool:
        return bool(self.record["kept"] == "tuned")


def fine_tune(network: Network, lessons: Lessons, tuning: Tuning, *, keep_poor: bool) -> Verdict:
    """``network`` takes raw data, as ``lessons`` holds it.

    A fine-tuned network that misses its standard gives way to the plain one, unless ``keep_poor``.
    """
    trainer = Trainer(network, lessons, tuning)
    plain, tuned = trainer.plain, trainer.run()
    task, held_out, standard = lessons.task, lessons.held_out, lessons.standard
    record = {
        "measure": task.measure,
        "samples": len(held_out),
        "epochs": tuning.epochs,
        "seed": tuning.seed,
        "float": {"error": lessons.float_error},
        "plain": plain._asdict(),
        "tuned": None if tuned is None else tuned._asdict(),
        "kept": "plain",
    }
    if tuned is None:
        warning = "Fine-tuning diverged, so the plain conversion is kept. Lower --rate."
        return Verdict(network, record, standard, warning)

    lost = round(100 * (tuned.error - plain.error), 6)
    if lost > (tuning.max_loss if tuned.work < plain.work else 0):
        warning = (
            f"Fine-tuning ended {lost:.2f} points worse than plain conversion on the held-out "
            "samples, so the plain conversion is kept. Raise --spikes, --work or --epochs, or "
            "lower --rate. If the model was trained on those samples, they flatter it: "
            "--max-loss accepts a faster network that loses more."
        )
        return Verdict(network, record, standard, warning)

    exported, miss = trainer.twin.export(), None
    if standard.shortfall(results := lessons.results(exported)) > 1:
        miss = (
            f"on the held-out training samples the fine-tuned network {standard.outcome(results)}, "
            f"and the aim is {standard.wording}. Use more bits, or raise --spikes or --work."
        )
        if not keep_poor:
            return Verdict(network, record, standard, f"The plain conversion is kept, as {miss}")

    notes = []
    work = tuned.work / max(plain.work, 1e-9)
    for option, got, target in (
        ("spikes", tuned.spikes, tuning.spikes),
        ("work", work, tuning.work),
    ):
        if target is not None and target < 1 and round(got, 3) > target:
            notes.append(f"--{option} {target:g} was not reached, but {got:.3f}. Raise --epochs.")
    return Verdict(exported, record | {"kept": "tuned"}, standard, " ".join(notes) or None, miss)
