"""From the conversion options, as they are typed, to a network."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from spikefold.data import Data, Wanted, load_data
from spikefold.network import Network
from spikefold.network.errors import OptionError

logger = logging.getLogger(__name__)

_CALIBRATION_IMAGES = 4096


@dataclass(frozen=True, kw_only=True)
class Conversion:
    model: str
    calibrate: Path
    weights: Path | None = None
    core: str | None = None
    steps: int | None = None
    sequence: bool = False
    dt: float | None = None
    weight_bits: int | None = None
    time_bits: int | None = None
    windows: str | None = None
    layer_bits: str | None = None
    test: Path | None = None
    scale: str | None = None
    mean: list[str] | None = None
    std: list[str] | None = None
    train: Path | None = None
    spikes: float | None = None
    work: float | None = None
    jitter: float | None = None
    epochs: int | None = None
    rate: float | None = None
    train_seed: int | None = None
    max_loss: float | None = None

    def run(self) -> tuple[Network, Data]:
        """The network, and the data to try it on: the test set, or else the calibration set."""
        scale = None if self.scale is None else _number("--scale", self.scale)
        mean, std = _numbers("--mean", self.mean), _numbers("--std", self.std)
        windows = _each_layer("--windows", self.windows)
        layer_bits = _each_layer("--layer-bits", self.layer_bits)
        # More images than this would be decoded only to be left out of the draw.
        limit = _CALIBRATION_IMAGES if self.calibrate.is_dir() else None
        wanted = Wanted(self._takes, unit_range=None if scale is None else False)
        calibration = load_data(self.calibrate, limit, wanted)
        test = load_data(self.test, None, Wanted.like(calibration)) if self.test else None
        train = load_data(self.train, None, Wanted.like(calibration)) if self.train else None

        logger.info("Converting %s", self.model)
        from spikefold.quantize import convert

        network = convert(
            self._source,
            calibration.x,
            core=self.core,
            steps=self.steps,
            sequence=self.sequence,
            dt=self.dt,
            weight_bits=self.weight_bits,
            time_bits=self.time_bits,
            windows=windows,
            layer_bits=layer_bits,
            labels=calibration.y,
            test=None if test is None else (test.x, test.y),
            scale=scale,
            mean=mean,
            std=std,
            train=None if train is None else (train.x, train.y),
            spikes=self.spikes,
            work=self.work,
            jitter=self.jitter,
            epochs=self.epochs,
            rate=self.rate,
            seed=self.train_seed,
            max_loss=self.max_loss,
        )
        return network, calibration if test is None else test

    @cached_property
    def _source(self) -> Any:
        # torch takes seconds to import, so a slip in the options or the data is reported first.
        from spikefold.models import open_model

        return open_model(self.model, self.weights)

    def _takes(self, shape: tuple[int, ...]) -> bool:
        from spikefold.quantize.front_ends import takes
        from spikefold.quantize.multistep.timing import Timing

        return takes(self._source, shape, Timing(self.steps, self.sequence, self.dt))


def _each_layer(option: str, text: str | None) -> int | dict[str, int] | None:
    if text is None:
        return None
    pairs = [part.split("=") for part in text.strip(", ").split(",")]
    try:
        return {name.strip(): int(n) for name, n in pairs} if "=" in text else int(text)
    except ValueError:
        raise OptionError(
            f"{option} takes a whole number, or pairs such as fc1=3,fc2=4, not {text!r}."
        ) from None


def _number(option: str, text: str) -> float:
    parts = text.split("/", 1)
    try:
        return float(parts[0]) / (float(parts[1]) if parts[1:] else 1)
    except (ValueError, ZeroDivisionError):
        raise OptionError(f"{option} takes numbers such as 0.5 or 1/255, not {text!r}.") from None


def _numbers(option: str, texts: list[str] | None) -> list[float] | None:
    """Values with commas or spaces between, as a list or a tuple pasted from Python has them."""
    if not texts:
        return None
    words = [word for text in texts for word in re.split(r"[\s,]+", text.strip("[](), "))]
    return [_number(option, word) for word in words]
