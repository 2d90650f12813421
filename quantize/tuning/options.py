"""The options of fine-tuning."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from spikefold.network.errors import OptionError

_RANGES = {
    "spikes": (0.001, 1),
    "work": (0.01, 1),
    "jitter": (0, 255),
    "distill": (0, 1),
    "epochs": (1, 100_000),
    "batch": (1, 65_536),
    "rate": (1e-9, 1e3),
    "seed": (0, 2**31 - 1),
    "max_loss": (0, 100),
}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    spikes: float = 0.3
    """The limit on the mean number of spikes per hidden neuron, before pooling."""
    work: float | None = None
    """The limit on the cycles that spikes cost, the input's included, as a share of those after
    plain conversion. None aims at 0.6, but gives way if that costs much accuracy."""
    jitter: float = 0.0
    """The standard deviation, in ticks, of the noise on each spike time in training."""
    distill: float = 0.2
    """The share of the loss that goes to matching the float model, if there are labels."""
    epochs: int | None = None
    batch: int | None = None
    rate: float | None = None
    """Adam's peak learning rate, as a share of the largest weight. Where this, ``epochs`` or
    ``batch`` is None, it is chosen to suit the network and the data."""
    seed: int = 0
    max_loss: float | None = None
    """The percentage points that a faster tuned network may lose to the plain one and be kept.
    None allows 0.3, and more if the float model was trained on the held-out samples."""
    device: str | None = None
    """``"cpu"`` or a CUDA device. None picks a GPU if there is one."""
    augment: Callable[[Tensor], Tensor] | None = None
    """Changes a batch of the model's inputs at random. It must use torch's global generator.
    None warps a classifier's pictures a little, and leaves other inputs as they are."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None and name in ("work", "epochs", "batch", "rate", "max_loss"):
                continue
            whole = name in ("epochs", "batch", "seed")
            number = isinstance(value, Integral if whole else Real) and math.isfinite(value)
            if not (number and low <= float(value) <= high):
                kind = "a whole number" if whole else "a number"
                raise OptionError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}.")
            object.__setattr__(self, name, int(value) if whole else float(value))
        if self.augment is not None and not callable(self.augment):
            raise OptionError(f"augment must be a function of a batch, not {self.augment!r}.")
        gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
        present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
        if self.device is not None and str(self.device) not in present:
            raise OptionError(
                f"there is no device {self.device!r} to train on. Use {' or '.join(present)}."
            )

    @property
    def torch_device(self) -> torch.device:
        return torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))


def chosen_tuning(options: Mapping[str, Any], *, training: bool) -> Tuning | None:
    """Make the options from keyword arguments, where None leaves a default.

    Without ``training``, return None and refuse any option that was given.
    """
    known = [field.name for field in fields(Tuning)]
    if unknown := options.keys() - known:
        raise OptionError(
            f"convert has no option {min(unknown)!r}. Fine-tuning takes {', '.join(known)}."
        )
    given = {name: value for name, value in options.items() if value is not None}
    if given and not training:
        name = next(iter(given))
        option = "train-seed" if name == "seed" else name.replace("_", "-")
        raise OptionError(f"--{option} is for fine-tuning. Give --train DATA too, or leave it out.")
    return Tuning(**given) if training else None
