"""Hands an ONNX model's quantizers to the graph builder, and runs the reference in the same way."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from spikefold.quantize.graph.builder import GraphBuilder, acts_as_relu
from spikefold.quantize.graph.levels import Quantizer
from spikefold.quantize.graph.traced import Traced


class Kept(Enum):
    """What a graph with the default options keeps of a quantizer."""

    LEVELS = auto()
    RELU = auto()
    NOTHING = auto()


@dataclass
class GraphRounder:
    """Puts quantizers into the float graph, and records what it kept of each."""

    builder: GraphBuilder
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
        self.kept[name] = Kept.RELU if acts_as_relu(x, quantizer) else Kept.NOTHING
        return self.builder.quantize_widely(x, quantizer, name)


@dataclass
class ReferenceRounder:
    """Does to arrays what the graph's quantizers do."""

    kept: dict[str, Kept]

    def varies(self, name: str, x: Any) -> bool:
        return name in self.kept

    def keep_weights(self, largest: int) -> None:
        """The reference needs only the weights' values."""

    def activation(self, name: str, x: Any, quantizer: Quantizer, *, trained: bool) -> Any:
        if self.kept[name] is Kept.LEVELS:
            return quantizer.rounded(x)
        return np.maximum(x * quantizer.gain, 0 if self.kept[name] is Kept.RELU else -np.inf)
