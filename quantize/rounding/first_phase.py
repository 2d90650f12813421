"""Rounding a layer's weights and biases, whatever kind of neuron follows them.

A neuron's *first phase* is the time in which it only integrates its inputs.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikefold.network.conv import Branch
from spikefold.network.layer import Layer
from spikefold.network.neurons import Integrator, Neuron, Ramp
from spikefold.network.node import Integers
from spikefold.network.widths import bias_bits
from spikefold.quantize.graph.float_graph import FloatLayer, Reals, chunks
from spikefold.quantize.graph.simplify import narrow_biases
from spikefold.quantize.rounding.branches import Feed, LayerFit, RoundedLayer
from spikefold.quantize.rounding.grids import by_channel
from spikefold.quantize.rounding.weights import Inputs

_OUTPUT_UNITS = np.geomspace(1.2, 0.4, 7)
"""The output scales to try, as multiples of the best one for plain rounding."""


class Coded:
    """The input's or a layer's integers on the calibration samples, as ``[samples, size]``.

    Each code stands for the real value ``low + step · code``.
    """

    name: str
    window: int
    exact: Reals
    """The float model's values."""
    low: Reals
    step: Reals
    codes: Integers
    node: Layer

    def feed(self, *, may_choose: bool) -> Feed:
        """What a reader is fitted to. One that ``may_choose`` can be offered several steps."""
        return Feed(self.exact, Inputs.fixed(self.codes * self.step + self.low, self.step))

    def settle(self, choices: NDArray[np.intp]) -> None:
        """Take the steps that a reader chose, if it was offered any."""


class FirstPhase:
    """Fits the charge V + D of the float layer ``op``, which reads ``sources``.

    Call :meth:`connect` or :meth:`connect_outputs` first. That fixes the weights, and sets
    ``potentials`` and the real ``biases``. Then :meth:`layer` gives the integer layer.
    """

    def __init__(self, op: FloatLayer, sources: Sequence[Coded], bits: int) -> None:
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
        node = self.layer(np.zeros(len(low)), Integrator())
        self.potentials = np.empty(self.targets.shape)
        for part in chunks(len(self.targets), math.prod(self.op.unpooled_shape)):
            self.potentials[part] = node.evaluate(*(s.codes[part] for s in self._sources))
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

    def layer(self, biases: Reals, neuron: Neuron) -> Layer:
        """The integer layer with the fixed weights, and with these biases rounded."""
        whole = self._map + np.rint(biases)[:, None, None]
        return Layer(
            name=self.op.name,
            inputs=tuple(source.name for source in self._sources),
            weight_bits=self.bits,
            biases=whole.clip(-self._bias_limit, self._bias_limit).astype(np.int32),
            size=self.op.unpooled_shape[1:],
            branches=self._branches,
            pool=self.op.pool,
            neuron=neuron,
        )

    def spiking(self, slopes: Reals, window: int) -> tuple[Layer, Integers]:
        """The layer with time-to-first-spike neurons, and its spike times on the samples."""
        biases = np.rint(self.biases + (slopes - 1) / 2)  # The ramp floors; this rounds.
        node = self.layer(biases, Ramp(slopes=slopes.astype(np.int32), window=window))
        charges = self.maps(self.potentials) + biases[:, None]
        times = node.neuron.respond(charges.transpose(1, 2, 0)).transpose(2, 0, 1)
        return node, times.reshape(self.potentials.shape)

    def _bias_map(self, kernels: Sequence[Branch], lows: Sequence[Reals]) -> Reals:
        maps = (
            kernel.potentials(low[None], self.op.unpooled_shape[1:], np.float64)[..., 0]
            for kernel, low in zip(kernels, lows, strict=True)
            if low.any()
        )
        return sum(maps, np.zeros(self.op.biases.shape))
