"""From the user's samples to the integers that enter a core."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network.batches import Samples, gather
from spikefold.network.errors import DataError, ModelError, OptionError

Floats = NDArray[np.float32]


def same_layout(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether one shape can be read as the other with no doubt about the order of elements."""
    ours, theirs = ([n for n in shape if n != 1] for shape in (given, wanted))
    either_flat = min(len(ours), len(theirs)) <= 1
    return math.prod(given) == math.prod(wanted) and (ours == theirs or either_flat)


@dataclass(frozen=True)
class Preprocessing:
    """How raw data becomes the model's input: ``(x·scale − mean) / std``.

    With no ``scale``, unsigned 8-bit data is divided by 255 and other data is left as it is.
    ``mean`` and ``std`` hold one value, or one for each channel: along a sample's first axis or,
    if that has another length, along its last.
    """

    scale: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))
        if self.scale is not None:
            object.__setattr__(self, "scale", float(self.scale))
            if not 0 < self.scale < math.inf:
                raise OptionError(f"scale must be a finite number above 0, not {self.scale}.")
        if not self.mean or not all(map(math.isfinite, self.mean)):
            raise OptionError(f"mean must hold finite numbers, not {self.mean}.")
        if not self.std or not all(0 < value < math.inf for value in self.std):
            raise OptionError(f"std must hold finite numbers above 0, not {self.std}.")

    def apply(self, raw: NDArray[Any]) -> Floats:
        """The model's inputs, as a new array, for raw data shaped ``[samples, ...]``."""
        values = raw.astype(np.float32)
        if self.scale is not None:
            values *= np.float32(self.scale)
        elif raw.dtype == np.uint8:
            values /= 255
        if self.mean != (0.0,):
            values -= self._per_channel("mean", raw.shape[1:])
        if self.std != (1.0,):
            values /= self._per_channel("std", raw.shape[1:])
        return values

    def _per_channel(self, name: str, shape: tuple[int, ...]) -> Floats:
        values = np.array(getattr(self, name), np.float32)
        if len(values) != 1 and shape[:1] != values.shape:
            if shape[-1:] == values.shape:
                return values
            raise OptionError(
                f"{name} has {len(values)} values, and a sample is shaped {shape}. "
                "Give one value, or one for each entry of a sample's first axis or its last."
            )
        return values.reshape(-1, *[1] * (len(shape) - 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """Input ``x`` becomes the code ``round((x − low) / step)``, clamped to 0…``window``."""

    shape: tuple[int, ...]
    """One sample, as the model takes it."""
    window: int
    low: Floats
    """One value, or one for each input of the flattened sample; ``step`` likewise."""
    step: Floats
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    calibrated: tuple[float, float] | None = None
    """The least and greatest model input seen in calibration, to catch data on another scale."""

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1 or self.window not in range(1, 256):
            raise ModelError("the input needs a shape, and a window of 1 to 255 ticks.")
        object.__setattr__(self, "window", int(self.window))
        for name in ("low", "step"):
            values = np.array(getattr(self, name), np.float32).ravel()
            if len(values) not in (1, self.size) or not np.isfinite(values).all():
                raise ModelError(f"the input's {name} needs 1 or {self.size} finite values.")
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        if self.step.min() <= 0:
            raise ModelError("the input's step must be above 0.")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def batch(self, samples: Samples) -> NDArray[Any]:
        """Check the shape, and give the array a leading axis of samples. No array is copied."""
        array, _ = gather(samples)
        if array.ndim and same_layout(array.shape[1:], self.shape):
            return array
        if same_layout(array.shape, self.shape):
            return array[np.newaxis]
        wanted = ", ".join(map(str, self.shape))
        raise DataError(
            f"the data is shaped {array.shape}, and the network takes (samples, {wanted}). "
            "Reshape or transpose it to match."
        )

    def encode(self, samples: Samples) -> NDArray[np.uint8]:
        """The codes of raw samples, as ``[samples, size]``."""
        raw = self.batch(samples)
        if not len(raw):
            return np.empty((0, self.size), np.uint8)
        with np.errstate(over="ignore"):
            values = self.preprocessing.apply(raw.reshape(-1, *self.shape)).reshape(-1, self.size)
            self._check_values(raw, values)
            values -= self.low
            values /= self.step
        return np.clip(np.rint(values, out=values), 0, self.window, out=values).astype(np.uint8)

    def _check_values(self, raw: NDArray[Any], values: Floats) -> None:
        least, greatest = float(values.min()), float(values.max())
        if not math.isfinite(least + greatest):
            raise DataError("the data holds NaN or infinite values. Remove or fill them first.")
        if self.calibrated is None or self.calibrated[0] >= self.calibrated[1]:
            return
        if advice := _scale_advice(raw, values, (least, greatest), self.calibrated):
            low, high = self.calibrated
            raise DataError(
                f"the data gives model inputs from {least:.4g} to {greatest:.4g}, and the network "
                f"was calibrated on {low:.4g} to {high:.4g}. {advice}"
            )


def _scale_advice(
    raw: NDArray[Any], values: Floats, seen: tuple[float, float], calibrated: tuple[float, float]
) -> str | None:
    """The way out if the data is plainly on another scale. Stray values are only clamped."""
    (least, greatest), (low, high) = seen, calibrated
    width = high - low
    if least < low - 8 * width or greatest > high + 8 * width:
        far = np.count_nonzero((values < low - 8 * width) | (values > high + 8 * width))
        if 2 * far > np.count_nonzero(raw):
            return "Scale it as the calibration data was: pass pixels of 0 to 255 as uint8."
    if raw[0].size < 64:
        return None  # Too few values in a sample to tell another scale from an odd sample.
    stretched = least < low - width / 4 and greatest > high - width / 4
    if stretched and 2 * np.count_nonzero(values < low - width / 4) > values.size:
        return "It looks normalised: pass it raw, as the calibration data was."
    if 0 < greatest - least < width / 200 and least <= low + width / 200:
        if raw.dtype.kind == "f" and raw.min() >= 0 and 0.5 < raw.max() <= 1:
            return "It looks divided by 255: pass it raw, as the calibration data was."
        if raw.dtype == np.uint8 and raw.max() > 127:
            return "uint8 data is divided by 255: pass it as float32, or convert with --scale 1."
    return None
