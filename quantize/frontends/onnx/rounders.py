"""Decides what each quantizer of an ONNX model becomes, and runs the reference in the same way.

A quantizer that the model was trained for keeps its levels. Any other loses its rounding, so that
the widths can be chosen freely and nothing is rounded twice. It keeps the bounds that matter: a
lower one of 0, which quantizing tools use in the place of a ReLU, and any that cut into the data.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from spikefold.network import INPUT
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.levels import Quantizer
from spikefold.quantize.graph.traced import Traced

Bound = tuple[str, int]
"""A quantizer's name, with 0 for its lower bound or 1 for its upper one."""

_HARMLESS_CUT = 1 / 256
"""A bound is dropped if the RMS of what it cuts off is less than this share of the range."""


class Kept(Enum):
    """What the float graph keeps of a quantizer."""

    LEVELS = auto()
    BOUNDS = auto()
    NOTHING = auto()  # It follows the final function, which the host applies in floating point.


@dataclass
class GraphRounder:
    """Puts quantizers into the float graph, and records what it kept of each."""

    builder: GraphBuilder
    bounds: set[Bound]
    """The bounds that stay, among the quantizers whose levels are not kept."""
    kept: dict[str, Kept] = field(default_factory=dict)
    """An entry for each quantizer that depends on the input, by name."""

    def varies(self, name: str, x: Any) -> bool:
        return isinstance(x, Traced)

    def keep_weights(self, largest: int) -> None:
        self.builder.keep_weights(largest)

    def activation(self, name: str, x: Traced, quantizer: Quantizer, *, trained: bool) -> Traced:
        if trained and (levels := self.builder.quantize(x, quantizer)):
            self.kept[name] = Kept.LEVELS
            return levels
        self.kept[name] = Kept.BOUNDS if x.source.terms else Kept.NOTHING
        computed = any(term.kernel or term.source != INPUT for term in x.source.terms)
        if computed and not quantizer.bounds[0].any():
            self.bounds.add((name, 0))
        if np.any(quantizer.gain != 1):
            x = self.builder.affine(x, quantizer.gain)
        low, high = _bounds(name, quantizer, self.bounds)
        return self.builder.clip(x, low, high) if np.isfinite([low.max(), high.min()]).any() else x


@dataclass
class ReferenceRounder:
    """Rounds arrays as the graph does, and measures what the dropped bounds would have cut off.

    With ``as_exported``, every quantizer rounds, as it does in the model's own runtime.
    """

    graph: GraphRounder
    as_exported: bool = False
    _cuts: dict[Bound, list[float]] = field(default_factory=lambda: defaultdict(list))

    def varies(self, name: str, x: Any) -> bool:
        return name in self.graph.kept

    def keep_weights(self, largest: int) -> None:
        """The reference needs only the weights' values."""

    def activation(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool) -> Any:
        if self.as_exported or self.graph.kept[name] is Kept.LEVELS:
            return quantizer.rounded(x)
        x = np.clip(x * quantizer.gain, *_bounds(name, quantizer, self.graph.bounds))
        low, high = quantizer.bounds
        if self.graph.kept[name] is Kept.BOUNDS:
            for side, excess in enumerate((low - x, x - high)):
                self._cuts[name, side].append(np.mean((np.maximum(excess, 0) / (high - low)) ** 2))
        return x

    def needed_bounds(self, share: float = 1) -> set[Bound]:
        """Return the dropped bounds that matter, if the samples run were this share of the data."""
        cuts = self._cuts.items()
        return {bound for bound, each in cuts if share * np.mean(each) > _HARMLESS_CUT**2}


def _bounds(name: str, quantizer: Quantizer, staying: set[Bound]) -> list[Any]:
    sides = zip(quantizer.bounds, np.array([-np.inf, np.inf]), strict=True)
    return [own if (name, side) in staying else none for side, (own, none) in enumerate(sides)]
