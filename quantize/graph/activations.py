"""The functions that a model applies to each value, and which of them the host can do last."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spikefold.quantize.graph.kernels import Reals
from spikefold.quantize.graph.sums import Sum

_LARGEST = float(np.finfo(np.float32).max)  # It stands for no bound, since JSON has no infinity.


@dataclass(frozen=True)
class Activation:
    """One of ``FINAL_FUNCTIONS`` and its argument. The host applies it, if it comes last."""

    name: str
    argument: Sum
    what: str
    parameters: tuple[Reals, ...] = ()
    """A clip's two bounds or a leaky ReLU's slope, for each value of the argument."""

    @property
    def runs_on_core(self) -> bool:
        return self.name in ("clip", "leaky_relu")

    def on_host(self, chosen: Callable[[Sum], Sum]) -> tuple[str, tuple[tuple[float, ...], ...]]:
        """The function's name and parameters. ``chosen`` picks the model's output from a sum."""
        values = [chosen(Sum((), each)).constant for each in self.parameters]
        if self.name == "clip" and not values[0].any():
            if np.isinf(values[1]).all():
                return "relu", ()
            if (values[1] == 1).all():
                return "unit_clip", ()
        return self.name, tuple(_runs(each.clip(-_LARGEST, _LARGEST)) for each in values)


def _runs(values: Reals) -> tuple[float, ...]:
    """One value for each of the longest equal runs into which ``values`` can be cut."""
    length = np.gcd.reduce([len(values), *(np.flatnonzero(np.diff(values)) + 1)])
    return tuple(values[::length].tolist())
