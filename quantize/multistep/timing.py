"""How the user says that a model runs in time, and whether that suits the model."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Preprocessing
from spikefold.network.errors import DataError, OptionError
from spikefold.network.graph import MOST_STEPS
from spikefold.quantize.multistep.frameworks import has_neurons
from spikefold.quantize.multistep.model import SteppedModel

NIR_DT = 1e-4
"""NIR has no time step. Its exporters mostly assume this one."""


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
        if self.steps not in (None, *range(1, MOST_STEPS + 1)):
            raise OptionError(f"steps must be from 1 to {MOST_STEPS}, not {self.steps!r}.")
        if is_spiking(model) and not (self.steps or self.sequence):
            raise OptionError(
                "the model has spiking neurons. Give --steps T to show each sample for T steps, "
                "or --sequence if each sample holds a frame for each step."
            )

    def adapted(self, preprocessing: Preprocessing, raw: NDArray[Any]) -> Preprocessing:
        """Frames of spikes are often stored as bytes, and are no pixels to divide by 255."""
        if self.sequence and max(len(preprocessing.mean), len(preprocessing.std)) > 1:
            raise OptionError(
                "with --sequence, give one mean and one std, or normalise in the model itself."
            )
        spikes = raw.dtype == np.uint8 and raw.max() <= 1
        unset = self.sequence and preprocessing.scale is None
        return replace(preprocessing, scale=1) if unset and spikes else preprocessing

    def stepped(self, model: Any, shape: tuple[int, ...], output: int | None) -> SteppedModel:
        """The model, ready to run on samples stored as ``shape``."""
        steps = int(self.steps or (shape[0] if shape else 0))
        if self.sequence and (shape[:1] != (steps,) or steps > MOST_STEPS):
            raise DataError(
                f"a sample is shaped {shape}, and --sequence takes a frame for each of "
                f"{self.steps or f'at most {MOST_STEPS}'} steps. Pass (samples, steps, ...)."
            )
        if is_nir(model):  # h5py is imported only for these.
            from spikefold.quantize.multistep.nir_model import NirModel

            model = NirModel(model, self.dt or NIR_DT)
        return SteppedModel.taking(model, shape, steps, self.sequence, output)
