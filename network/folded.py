"""The layers of a folded network, in which one leaky neuron stands for every node in turn.

Each node gets a stretch of time, called its *slot*. A hidden layer's integers are the neuron's
state at the end of each of the layer's slots.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikefold.network.conv import Branch
from spikefold.network.exact import exact_type
from spikefold.network.node import Integers, Node, Span
from spikefold.network.widths import TIME_BITS, WEIGHT_BITS

GAIN_SHIFT = 14
UNIT_GAIN = 1 << GAIN_SHIFT
BIAS_BITS = 17
TABLE_ROWS = 512
TABLE_SHIFT = 4
"""The number of low bits that are dropped from a drive before it indexes the table."""
DECAY_SHIFT = 15
STATE_EXTRA_BITS = 4
"""A state has the bits of an input code, a sign, and three bits that keep the leak accurate."""


def table_limits(state_bits: int, decay: int) -> tuple[int, int]:
    """Return the least and the greatest table entry with which a state cannot overflow."""
    low, high = -(1 << (state_bits - 1)), (1 << (state_bits - 1)) - 1
    return low - ((low * decay) >> DECAY_SHIFT), high - ((high * decay) >> DECAY_SHIFT)


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldedLayer(Node):
    """The weighted sums of a layer. A node's *drive* is ⌊gain · Σ w·x / 2¹⁴⌋ + bias."""

    core: ClassVar[str] = "folded"

    weight_bits: int
    weights: NDArray[np.int8]
    """Shaped ``[nodes, sources]``. The sources are the values of the layer before."""
    gains: NDArray[np.int16]
    biases: NDArray[np.int32]

    def __post_init__(self) -> None:
        self.require(self.weight_bits in WEIGHT_BITS, "needs weights of 2 to 8 bits")
        top, bias = 1 << (self.weight_bits - 1), 1 << (BIAS_BITS - 1)
        self.freeze("weights", np.int8, dimensions=2, low=-top, high=top - 1)
        self.freeze("gains", np.int16, dimensions=1, low=0, high=UNIT_GAIN)
        self.freeze("biases", np.int32, dimensions=1, low=-bias, high=bias - 1)
        self.require(
            len(self.gains) == len(self.biases) == self.nodes,
            "needs one gain and one bias for each node",
        )

    @property
    def nodes(self) -> int:
        return len(self.weights)

    @property
    def fan_in(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def _branch(self) -> Branch:
        return Branch.from_matrix(self.weights)

    def span(self, *inputs: Span) -> Span:
        self.require(len(inputs) == 1, "needs exactly one input")
        (source,) = inputs
        self.require(source.size == self.fan_in, f"takes {self.fan_in} inputs, not {source.size}")
        largest = max(source.high, -source.low)
        self.require(
            largest <= 1 << (max(TIME_BITS) + STATE_EXTRA_BITS - 1),
            "needs input codes or states as its input",
        )
        bound = ((self.fan_in * largest) << (self.weight_bits - 1)) + (1 << (BIAS_BITS - 1))
        return Span((self.nodes,), -bound, bound)

    def drives(self, sources: Integers) -> Integers:
        """Map ``[samples, sources]`` integers to each node's drive."""
        largest = max(int(sources.max(initial=0)), -int(sources.min(initial=0)))
        sums = self._branch.potentials(sources, (1, 1), exact_type(self._branch.gain * largest))
        drives = sums[:, 0, 0].T.astype(np.int64)
        drives *= self.gains
        drives >>= GAIN_SHIFT
        drives += self.biases
        return drives

    def describe(self) -> dict[str, int]:
        return {"weights": self.weights.size, "weight_bits": self.weight_bits}


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputLayer(FoldedLayer):
    """The last layer, whose results are its drives."""

    kind: ClassVar[str] = "folded_output"

    def evaluate(self, *inputs: Integers) -> Integers:
        return self.drives(inputs[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class HiddenLayer(FoldedLayer):
    """A layer of states. In each slot, state ← ⌊decay · state / 2¹⁵⌋ + table[drive / 2⁴].

    The index is clamped to the table. An entry is everything that the drive adds to the state
    during one slot, with the nonlinearity included.
    """

    state_bits: int
    decay: int
    table: NDArray[np.int16]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(
            self.state_bits - STATE_EXTRA_BITS in TIME_BITS, "needs states of 5 to 12 bits"
        )
        self.require(self.decay in range(1 << DECAY_SHIFT), "needs a decay of 0 to 32767")
        low, high = table_limits(self.state_bits, self.decay)
        self.freeze("table", np.int16, dimensions=1, low=low, high=high)
        self.require(len(self.table) == TABLE_ROWS, f"needs a table of {TABLE_ROWS} entries")

    def span(self, *inputs: Span) -> Span:
        top = 1 << (self.state_bits - 1)
        return Span(super().span(*inputs).shape, -top, top - 1)

    def states(self, sources: Integers, state: Integers) -> Integers:
        """Return the state after each slot. ``state`` is each sample's state before the first."""
        added = self.table.take(self.drives(sources) >> TABLE_SHIFT, mode="clip")
        if not self.decay:
            return added
        slots = added.T.astype(np.int32, order="C")
        state = state.astype(np.int32)
        for slot in slots:  # Every slot rounds, so a matrix product would give other bits.
            slot += (state * self.decay) >> DECAY_SHIFT
            state = slot
        return slots.T.astype(np.int16, order="C")

    def describe(self) -> dict[str, int]:
        return super().describe() | {"state_bits": self.state_bits}


@dataclass(frozen=True, eq=False, kw_only=True)
class InputLayer(HiddenLayer):
    """The first layer, in which the sample drives the neuron. The state starts at 0."""

    kind: ClassVar[str] = "folded_input"

    def span(self, *inputs: Span) -> Span:
        span = super().span(*inputs)
        self.require(inputs[0].low == 0, "needs the input codes as its input")
        return span

    def evaluate(self, *inputs: Integers) -> Integers:
        return self.states(inputs[0], np.zeros(len(inputs[0]), np.int32))


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopLayer(HiddenLayer):
    """A later hidden layer, in which delay loops drive the neuron.

    The state starts where the layer before left it. ``weights`` is shaped ``[nodes, loops]``, and
    holds each loop's weight in each slot. In slot n, the loop with delay d carries the state of
    source number ``sources + n - d``.
    """

    kind: ClassVar[str] = "folded_loops"

    sources: int
    delays: NDArray[np.int32]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.sources in range(1, 1 << 16), "needs 1 to 65535 sources")
        self.freeze("delays", np.int32, dimensions=1, low=1, high=self.sources + self.nodes - 1)
        self.require(
            len(np.unique(self.delays)) == len(self.delays) == self.weights.shape[1],
            "needs a different delay for each of its loops",
        )
        _, inside = loop_sources(self.sources, self.nodes, self.delays)
        self.require(
            not self.weights[~inside].any(),
            "modulates a loop that reaches outside the layer before",
        )

    @property
    def fan_in(self) -> int:
        return self.sources

    @cached_property
    def _branch(self) -> Branch:
        sources, inside = loop_sources(self.sources, self.nodes, self.delays)
        dense = np.zeros((self.nodes, self.sources), np.int8)
        dense[inside.nonzero()[0], sources[inside]] = self.weights[inside]
        return Branch.from_matrix(dense)

    def span(self, *inputs: Span) -> Span:
        span = super().span(*inputs)
        self.require(inputs[0].low == span.low, f"needs {self.state_bits}-bit states as its input")
        return span

    def evaluate(self, *inputs: Integers) -> Integers:
        return self.states(inputs[0], inputs[0][:, -1])

    def describe(self) -> dict[str, int]:
        return super().describe() | {"loops": len(self.delays)}


def loop_sources(sources: int, nodes: int, delays: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """Find the source that each loop carries in each slot, and whether that source exists.

    Both results are shaped ``[nodes, loops]``.
    """
    carried = sources + np.arange(nodes)[:, np.newaxis] - delays
    return carried, (carried >= 0) & (carried < sources)
