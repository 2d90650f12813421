"""How the user says that a model runs in time, and whether that suits the model."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from spikefold.network import Preprocessing
from spikefold.network.errors import DataError, OptionError, SpikefoldError
from spikefold.network.graph import MOST_STEPS
from spikefold.quantize.multistep.frameworks import has_neurons
from spikefold.quantize.multistep.model import AXIS_ORDER, SteppedModel

_NEEDS_DT = """\
a NIR file does not say how long a time step is, and a wrong step ruins the network. Give --dt:
  - snnTorch: 0.0001
  - SpikingJelly: the dt of export_to_nir, which is 0.0001 by default
  - sinabs: 1
  - Rockpool: the modules' dt, which is 0.001 by default
  - Spyx: the dt of to_nir, which is 1 by default
  - Norse: 1 for IAF cells. Otherwise the cells' dt (0.001 by default) times the factor of to_nir:
    time_scaling_factor (1 by default), or in Norse 1.1 its dt (0.001 by default)
  - Lava, which reads NIR and does not write it, and any other source: the step that the network
    was simulated with, in the unit of the file's time constants"""


def is_nir(model: object) -> bool:
    if isinstance(model, str | PathLike):
        return Path(model).suffix.lower() == ".nir"
    return any(kind.__name__ == "NIRGraph" for kind in type(model).__mro__)


def is_spiking(model: object) -> bool:
    return is_nir(model) or has_neurons(model)


@dataclass(frozen=True)
class Timing:
    steps: int | None = None
    sequence: bool = False
    dt: float | None = None

    def check(self, model: object) -> None:
        if self != Timing() and not is_spiking(model):
            raise OptionError(
                "--steps, --sequence and --dt are for NIR files, and for models with neurons from "
                "spikefold.nn, snnTorch or SpikingJelly. This model has none: leave them out."
            )
        if self.dt is not None and not (is_nir(model) and 0 < self.dt < math.inf):
            raise OptionError("--dt is the time step of a NIR file, in seconds and above 0.")
        if self.dt is None and is_nir(model):
            raise OptionError(_NEEDS_DT)
        if self.steps not in (None, *range(1, MOST_STEPS + 1)):
            raise OptionError(f"steps must be from 1 to {MOST_STEPS}, not {self.steps!r}.")
        if is_spiking(model) and not (self.steps or self.sequence):
            raise OptionError(
                "the model has spiking neurons. Give --steps T to show each sample for T steps, "
                "or --sequence if each sample holds a frame for each step."
            )

    def check_preprocessing(self, preprocessing: Preprocessing) -> None:
        if self.sequence and max(len(preprocessing.mean), len(preprocessing.std)) > 1:
            raise OptionError(
                "with --sequence, give one mean and one std, or normalise in the model itself."
            )

    def stepped(self, model: Any, shape: tuple[int, ...], output: int | None) -> SteppedModel:
        """The model, ready to run on data of this ``shape``, whose first axis counts samples."""
        from_nir = self.dt is not None
        if self.dt is not None:  # h5py is imported only for these.
            from spikefold.quantize.multistep.nir_model import NirModel

            model = NirModel(model, self.dt)

        def prepared(sample: tuple[int, ...], sequence: bool) -> SteppedModel:
            steps = int(self.steps or (sample[0] if sample else 0))
            if sequence and (sample[:1] != (steps,) or steps > MOST_STEPS):
                raise DataError(
                    f"a sample is shaped {sample}, and --sequence takes a frame for each of "
                    f"{self.steps or f'at most {MOST_STEPS}'} steps. {AXIS_ORDER}"
                )
            return SteppedModel.taking(model, sample, steps, sequence, output, from_nir)

        def refuse_time_first() -> None:
            if len(shape) < 2 or min(shape[:2]) < 2 or self.steps not in (None, shape[0]):
                return
            try:
                prepared((shape[0], *shape[2:]), sequence=True)
            except SpikefoldError:
                return
            advice = (
                ""
                if self.sequence
                else (
                    " Give --sequence too. If the first axis does count samples, pass more of them."
                )
            )
            raise DataError(
                f"the data is shaped {shape}, and its first axis matches the model's {shape[0]} "
                f"steps, so time seems to come first. {AXIS_ORDER}{advice}"
            ) from None

        try:
            stepped = prepared(shape[1:], self.sequence)
        except (DataError, OptionError):
            refuse_time_first()
            raise
        # A Linear layer would take each step's whole batch as one sample, and not complain.
        if not self.sequence and len(shape) > 2:
            refuse_time_first()
        return stepped
