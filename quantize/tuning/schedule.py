"""How long and how fast to train, where the user has not said."""

from typing import NamedTuple

from spikefold.quantize.tuning.options import Tuning
from spikefold.quantize.tuning.twin import Twin

FEWEST_EPOCHS, _MOST_EPOCHS = 10, 40
_OPERATIONS = 2.3e11  # The synaptic operations of a run, which take one processor about a minute.
_MANY_SAMPLES = 20_000


class Schedule(NamedTuple):
    epochs: int
    batch: int
    rate: float


def choose_schedule(tuning: Tuning, twin: Twin, samples: int) -> Schedule:
    affordable = int(_OPERATIONS / (samples * twin.operations))
    return Schedule(
        epochs=tuning.epochs or min(max(affordable, FEWEST_EPOCHS), _MOST_EPOCHS),
        batch=tuning.batch or (256 if samples >= _MANY_SAMPLES else 128),
        # Narrow weights have far to go before their integers change.
        rate=tuning.rate or (0.02 if twin.weight_bits <= 3 else 0.01),
    )
