"""A layer's weights and biases on their way to integers, whatever kind of neuron follows them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikefold.network.conv import Branch, Conv, ConvReadout
from spikefold.network.node import Integers, Node
from spikefold.network.ttfs import Dense, Readout, bias_bits
from spikefold.quantize.branches import Feed, LayerFit, RoundedLayer
from spikefold.quantize.graph.float_graph import (
    Layer,
    Reals,
    chunks,
)
from spikefold.quantize.graph.simplify import narrow_biases
from spikefold.quantize.grids import (
    by_channel,
)
from spikefold.quantize.rounding import Inputs

_OUTPUT_UNITS = np.geomspace(1.2, 0.4, 7)
"""The output scales to try, as multiples of the best one for plain rounding."""


class Source:
    """Spike times on the calibration samples. Each stands for ``low + step · code``."""

    name: str
    window: int
    exact: Reals
    """The float model's values."""
    low: Reals
    step: Reals
    codes: Integers
    node: Node

    def feed(self, *, may_choose: bool) -> Feed:
        return Feed(self.exact, Inputs.fixed(self.codes * self.step + self.low, self.step))

    def settle(self, choices: NDArray[np.intp]) -> None:
        """Take the steps that a reader chose, if it was offered any."""


class FirstPhase:
    """The potential V + D of a layer that reads ``sources``.

    :meth:`connect` or :meth:`connect_outputs` fixes its weights, and sets ``potentials`` and
    ``biases``. Only then can it give a node, or a node's :meth:`fields`.
    """

    def __init__(self, op: Layer, sources: Sequence[Source], bits: int) -> None:
        self.op, self.dense = op, op.dense
        self._sources, self.bits = sources, bits
        feeds = [source.feed(may_choose=self.dense) for source in sources]
        self.fit = LayerFit(self.op, feeds, bits)
        self.targets = op.potentials(*(source.exact for source in sources))
        window = max(source.window for source in sources)
        self._bias_limit = (1 << (bias_bits(bits, window.bit_length()) - 1)) - 1

    def least_units(self, low: Reals) -> Reals:
        """The finest unit of potential in which each bias fits, with room to correct it."""
        biases = self._bias_map(self.op.kernels, [source.low for source in self._sources])
        biases = biases + self.op.biases - low[:, None, None]
        return np.abs(biases).max(axis=(1, 2)) / (0.9 * self._bias_limit)

    def connect(self, rounded: RoundedLayer, low: Reals) -> Reals:
        """Fix the weights, and give V + D for the biases that leave no mean error above ``low``."""
        self._sources[0].settle(rounded.choices)
        self._branches = rounded.branches
        # Padding is silent where ``low`` is not, so what ``low`` adds differs at the borders.
        lows = [source.low / source.step for source in self._sources]
        biases = self._bias_map(self._branches, lows)
        biases = biases + self.op.biases / rounded.units[:, None, None]
        _, rows, columns = biases.shape
        self._map = narrow_biases(np.rint(biases - biases[:, rows // 2, columns // 2, None, None]))
        node = ConvReadout(**self.fields(np.zeros(len(low)), dense=False))
        self.potentials = np.empty(self.targets.shape)
        for part in chunks(len(self.targets), math.prod(self.op.unpooled_shape)):
            self.potentials[part] = node.pooled(
                node.unpooled(*(s.codes[part] for s in self._sources))
            )
        wanted, got = (
            self.maps(each).mean(axis=(0, 2)) for each in (self.targets, self.potentials)
        )
        self.biases = (wanted - low) / rounded.units - got
        return by_channel(self.potentials, len(low)) + self.biases

    def connect_outputs(self, finest: float = 0.0, *, shared: bool) -> Reals:
        """Fix the weights at the best unit for each channel, or ``shared`` by all, and give it."""
        low = np.zeros(len(self.op.biases))
        least = np.maximum(self.least_units(low), finest)
        plain = self.fit.units(shared=shared)
        options = np.maximum(_OUTPUT_UNITS[:, None] * plain, least.max() if shared else least)
        rounded = self.fit.round_best(options)
        self.connect(rounded, low)
        return rounded.units

    def maps(self, values: Reals) -> Reals:
        """``[samples, channels, positions]``"""
        return values.reshape(len(values), len(self.op.biases), -1)

    def readout(self) -> Readout | ConvReadout:
        return (Readout if self.dense else ConvReadout)(**self.fields(self.biases, self.dense))

    def spiking(self, slopes: Reals, window: int) -> tuple[Dense | Conv, Integers]:
        """The node, and its spike times on the calibration samples."""
        biases = np.rint(self.biases + (slopes - 1) / 2)  # The ramp floors; this rounds.
        node = (Dense if self.dense else Conv)(
            **self.fields(biases, self.dense), slopes=slopes.astype(np.int32), window=window
        )
        charges = self.maps(self.potentials) + biases[:, None]
        return node, node.fire(charges.reshape(self.potentials.shape))

    def _bias_map(self, kernels: Sequence[Branch], lows: Sequence[Reals]) -> Reals:
        maps = (
            kernel.potentials(low[None], self.op.unpooled_shape[1:], np.float64)[..., 0]
            for kernel, low in zip(kernels, lows, strict=True)
            if low.any()
        )
        return sum(maps, np.zeros(self.op.biases.shape))

    def fields(self, biases: Reals, dense: bool) -> dict[str, Any]:
        whole = self._map + np.rint(biases)[:, None, None]
        whole = whole.clip(-self._bias_limit, self._bias_limit).astype(np.int32)
        inputs = tuple(source.name for source in self._sources)
        fields = {"name": self.op.name, "inputs": inputs, "weight_bits": self.bits}
        if dense:
            return fields | {
                "weights": self._branches[0].weights[..., 0, 0],
                "biases": whole.ravel(),
            }
        size, pool = self.op.unpooled_shape[1:], self.op.pool
        return fields | {"branches": self._branches, "biases": whole, "size": size, "pool": pool}
