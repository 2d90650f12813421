"""The plastic last layer, which classifies by the nearest prototype and learns on the chip.

A *prototype* is one neuron's weights, seen as a point among the inputs. A *signal* is an input's or
a neuron's value as the learning laws see it. Learning needs only shifts and adds.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikefold.network.laws import MARGIN_SHIFT, Law
from spikefold.network.node import Integers, Node, Span

GUARD_BITS = 6
"""The number of fraction bits in a weight, below one unit of a signal."""
MOST_PROTOTYPES = 4096
MOST_INPUTS = 1 << 15
MOST_SHIFT = 10
"""The slowest learning rate is 2⁻¹⁰."""
MOST_GAIN = 3
"""A neuron's signal is at most 2³."""

# This is 2¹⁶ over the golden ratio. Its multiples spread evenly, whatever the data's period.
_GOLDEN_RATIO = 40503
_BLOCK_VALUES = 1 << 17


def signal_bits(window: int) -> int:
    """Return the width of a signal. A weight has a sign, these bits and the guard bits."""
    return 4 if window < 16 else 8


def weight_limit(window: int) -> int:
    """Weights saturate at −limit and limit − 1."""
    return 1 << (signal_bits(window) + GUARD_BITS)


def dithers(updates: Integers, shifts: Integers) -> NDArray[np.int64]:
    """Return the offset that each update adds before its right shift.

    The offsets make the shift round without bias on average, so a weight still learns when an
    update is smaller than its lowest bit.
    """
    return ((updates.astype(np.int64) * _GOLDEN_RATIO) & 0xFFFF) >> (16 - shifts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Plastic(Node):
    """A layer of prototypes. A class's result is minus the L1 distance to its nearest prototype."""

    kind: ClassVar[str] = "plastic"
    core: ClassVar[str] = "learning"
    follows: ClassVar[str | None] = "ttfs"
    steps: ClassVar[int] = 1

    weights: NDArray[np.int16]
    """Shaped ``[prototypes, fan_in]``, in 64ths of one unit of a signal."""
    classes: NDArray[np.int32]
    """Each prototype's class. The classes rise from 0 and skip no number."""
    window: int
    """The window of the layer's input, in ticks."""
    bipolar: bool = False
    """Whether a spike time q is the signal 2·q − window, and not q itself."""
    named: bool = False
    """Whether the classes came from labels. If not, each prototype is a class of its own."""
    law: str = Law.COMPETITIVE
    """The law that the layer last learned with."""
    updates: int = 0
    """The number of samples that the layer has learned from."""

    def __post_init__(self) -> None:
        self.require(self.window in range(1, 256), "needs a window of 1 to 255 ticks")
        self.require(self.law in tuple(Law), f"has the unknown law {self.law!r}")
        counted = isinstance(self.updates, int) and 0 <= self.updates < 2**47
        self.require(counted and {self.bipolar, self.named} <= {0, 1}, "has a setting out of range")
        object.__setattr__(self, "window", int(self.window))
        limit = weight_limit(self.window)
        self.freeze("weights", np.int16, dimensions=2, low=-limit, high=limit - 1)
        self.freeze("classes", np.int32, dimensions=1, low=0, high=MOST_PROTOTYPES - 1)
        self.require(
            self.prototypes <= MOST_PROTOTYPES and self.fan_in <= MOST_INPUTS,
            f"has more than {MOST_PROTOTYPES:,} prototypes or {MOST_INPUTS:,} inputs",
        )
        self.require(
            len(self.classes) == self.prototypes
            and self.classes[0] == 0
            and np.isin(np.diff(self.classes), (0, 1)).all(),
            "needs a class for each prototype, rising from 0 with no gap",
        )

    @property
    def prototypes(self) -> int:
        return self.weights.shape[0]

    @property
    def fan_in(self) -> int:
        return self.weights.shape[1]

    @property
    def outputs(self) -> int:
        return int(self.classes[-1]) + 1

    @property
    def opens_class(self) -> NDArray[np.bool_]:
        """Whether each prototype is the first of its class."""
        return np.diff(self.classes, prepend=-1) != 0

    @property
    def synapses(self) -> NDArray[np.float64]:
        """The weights, in the units of the signals."""
        return self.weights / (1 << GUARD_BITS)

    def span(self, *inputs: Span) -> Span:
        self.require(
            [(s.size, s.low, s.high) for s in inputs] == [(self.fan_in, 0, self.window)],
            f"needs one input, of {self.fan_in} spike times in a window of {self.window}",
        )
        return Span((self.outputs,), -self.fan_in << (signal_bits(self.window) + 1), 0)

    def signals(self, times: Integers) -> NDArray[np.int16]:
        values = times.astype(np.int16)
        return 2 * values - self.window if self.bipolar else values

    def scores(self, times: Integers) -> NDArray[np.int32]:
        """Return minus the distance from each sample to each prototype."""
        signals = self.signals(times)[:, np.newaxis]
        stride = max(_BLOCK_VALUES // self.weights.size, 1)
        blocks = np.split(signals, range(stride, len(signals), stride))
        return np.concatenate([_scores(self.weights, block) for block in blocks])

    def evaluate(self, *inputs: Integers) -> Integers:
        scores = self.scores(inputs[0])
        return np.maximum.reduceat(scores, np.flatnonzero(self.opens_class), axis=1)

    def describe(self) -> dict[str, int]:
        bits = 1 + signal_bits(self.window) + GUARD_BITS
        return {"weights": self.weights.size, "weight_bits": bits, "prototypes": self.prototypes}


def _scores(weights: NDArray[np.int16], signals: NDArray[np.int16]) -> NDArray[np.int32]:
    # Dropping the guard bits rounds a weight down. The ones' complement, used in place of the
    # absolute value, makes up for that by measuring from half a unit higher.
    gaps = (weights >> GUARD_BITS) - signals
    gaps ^= gaps >> 15
    return -gaps.sum(axis=-1, dtype=np.int32)


class Learner:
    """The golden model of learning, which updates a copy of a layer's weights sample by sample.

    A Hebbian neuron's signal is −1, 0 or 1, times 2^``gain``.
    """

    def __init__(self, layer: Plastic, law: Law, gain: int = 0) -> None:
        self.weights = layer.weights.copy()
        self._layer, self._law, self._gain = layer, law, gain
        self._limit = weight_limit(layer.window)
        self._previous: Integers | None = None

    def step(self, times: Integers, teacher: Integers | None, shift: int, dither: int) -> None:
        """Learn from one sample's spike times, at the rate 2^−``shift``.

        ``teacher`` holds −1, 0 or 1 for each prototype. For a competitive law, 1 marks the
        prototypes of the sample's class. For a Hebbian law, the value is the neuron's signal, or
        the change in that signal if the law is differential. With no teacher, Hebbian neuron j
        takes the sign of input j as its signal.
        """
        signals = self._layer.signals(times)
        if self._law.competes:
            for winner, direction in self._winners(_scores(self.weights, signals), teacher):
                self._move(winner, signals, shift, dither, direction)
            return
        if self._law.differential:
            previous, self._previous = self._previous, signals
            if previous is None:
                return
            signals = signals - previous
        post = np.sign(signals[: len(self.weights)]) if teacher is None else teacher
        self._move(slice(None), np.outer(post, signals) << self._gain, shift, dither)

    def _winners(self, scores: Integers, teacher: Integers | None) -> list[tuple[int, int]]:
        """Return the prototypes to move, each with 1 for towards the sample or −1 for away."""
        in_class = True if teacher is None else teacher > 0
        least = np.iinfo(np.int32).min
        winner = int(np.where(in_class, scores, least).argmax())
        if self._law.differential:
            previous, self._previous = self._previous, scores
            return (
                [] if previous is None else [(winner, np.sign(scores[winner] - previous[winner]))]
            )
        if teacher is None:
            return [(winner, 1)]
        wrong = np.where(in_class, least, scores)
        rival = int(wrong.argmax())
        close = wrong[rival] > scores[winner] + (scores[winner] >> MARGIN_SHIFT)
        return [(winner, 1), (rival, -1)] if close else []

    def _move(
        self, rows: int | slice, targets: Integers, shift: int, dither: int, direction: int = 1
    ) -> None:
        weights = self.weights[rows]
        change = ((targets.astype(np.int32) << GUARD_BITS) + dither - weights) >> shift
        self.weights[rows] = (weights + direction * change).clip(-self._limit, self._limit - 1)
