"""The learning core's capacity record. The layers before the plastic one are the TTFS core's."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.plastic import Plastic, signal_bits
from spikefold.network.prototypes import plastic_layer
from spikefold.network.ttfs import Readout
from spikefold.program.capacity import Arrangement
from spikefold.program.chip import Chip, Family, Resources
from spikefold.program.image import Image, pack_fields, pad_columns
from spikefold.program.learning import costs
from spikefold.program.learning.shape import BANKS, LEAST_ENTRIES, UPDATE_LANES, Memory, Shape
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.widths import power_of_two

_NEEDS = {
    "prototypes": "prototypes",
    "plastic_inputs": "inputs to a plastic layer",
    "signal_bits": "bits a signal",
    "plastic_rows": "rows of plastic weights",
}


def _needs(layer: Plastic, banks: int) -> dict[str, int]:
    return {
        "prototypes": layer.prototypes,
        "plastic_inputs": layer.fan_in,
        "signal_bits": signal_bits(layer.window),
        "plastic_rows": layer.prototypes * -(-layer.fan_in // (UPDATE_LANES * banks)),
    }


def _is_direct(layer: Plastic) -> bool:
    return layer.inputs == (INPUT,)


@lru_cache(maxsize=16)
def _body(network: Network) -> Network:
    """What the TTFS core runs of a network."""
    if (layer := plastic_layer(network)) is None:
        whole = network.cut_from
        cut_from_plastic = whole is not None and plastic_layer(whole) is not None
        return _body(whole).until(network.nodes[-1].name) if cut_from_plastic else network
    if _is_direct(layer):  # The TTFS core idles, on the least program that there is.
        weights, biases, one = np.zeros((1, 1), np.int8), np.zeros(1, np.int32), np.ones(1, "f4")
        idle = Readout(name="idle", inputs=(INPUT,), weight_bits=2, weights=weights, biases=biases)
        encoding = Encoding(shape=(1,), window=layer.window, low=one, step=one)
        return Network(encoding=encoding, nodes=(idle,))
    nodes = network.until(layer.inputs[0]).nodes
    names = {INPUT, *(node.name for node in nodes)}
    activity = {name: shares for name, shares in network.activity.items() if name in names}
    return Network(encoding=network.encoding, nodes=nodes, activity=activity)


@dataclass(frozen=True, kw_only=True)
class LearningCapacity(Shape):
    """Runs plastic networks, and every network of its TTFS core just as that does."""

    @classmethod
    def holding(
        cls,
        networks: Sequence[Network],
        *,
        lanes: int,
        banks: int,
        plastic_banks: int,
        port_bits: int = 64,
    ) -> Self:
        """The smallest core of this shape for the networks, of which at least one is plastic."""
        bodies = list(map(_body, networks))
        inner = TtfsCapacity.holding(bodies, lanes=lanes, banks=banks, port_bits=port_bits)
        return cls._round(inner, networks, plastic_banks)

    @classmethod
    def candidates(
        cls, networks: Sequence[Network], chip: Chip, *, lanes: int | None, banks: int | None
    ) -> Iterator[Self]:
        bodies = list(map(_body, networks))
        for inner in TtfsCapacity.candidates(bodies, chip, lanes=lanes, banks=banks):
            for plastic_banks in BANKS:
                core = cls._round(inner, networks, plastic_banks)
                rows = chip.family.round_rows(core.plastic_rows, plastic_banks * core.slice_bits)
                yield replace(core, plastic_rows=rows)

    @classmethod
    def _round(cls, inner: TtfsCapacity, networks: Sequence[Network], banks: int) -> Self:
        needs = [_needs(layer, banks) for layer in map(plastic_layer, networks) if layer]
        most = {name: max(2, *(need[name] for need in needs)) for name in _NEEDS}
        for name in ("prototypes", "plastic_inputs"):
            most[name] = max(power_of_two(most[name]), LEAST_ENTRIES)
        return cls(**asdict(inner), **most, plastic_banks=banks)

    @property
    def longest_transfer(self) -> int:
        teacher = -(-self.prototypes * self.teacher_bits // self.port_bits)
        beats = max(self.sample_beats + teacher, -(-self.slice_bits // self.port_bits))
        return (1 + beats) * self.port_bytes

    def check(self, network: Network) -> None:
        if network.core == self.inner.core:
            self.inner.check(_body(network))
        else:
            super().check(network)

    def shortfalls(self, network: Network) -> list[str]:
        layer = plastic_layer(network)
        needs = _needs(layer, self.plastic_banks) if layer else {}
        return self.inner.shortfalls(_body(network)) + [
            f"it needs {need:,} {_NEEDS[name]}, and the core has {getattr(self, name):,}"
            for name, need in needs.items()
            if need > getattr(self, name)
        ]

    def images(self, network: Network) -> list[Image]:
        images = [*self.inner.images(_body(network)), self.settings(network)]
        if (layer := plastic_layer(network)) is None:
            return images
        weights = np.zeros_like(layer.weights)
        weights[:, self.places(network)] = layer.weights
        chunks = pad_columns(weights, self.chunk).reshape(layer.prototypes, -1, self.chunk)
        slices = chunks.transpose(1, 0, 2).reshape(-1, UPDATE_LANES)
        opens = np.resize(np.repeat(layer.opens_class, self.plastic_banks), len(slices))
        rows = pack_fields([*slices.T, opens], [*[self.synapse_bits] * UPDATE_LANES, 1])
        return [*images, Image(Memory.SYNAPSES, rows)]

    def settings(self, network: Network) -> Image:
        values = dict.fromkeys(self.setting_fields, 0)
        if layer := plastic_layer(network):
            values = {
                "plastic": 1,
                "direct": _is_direct(layer),
                "wide": signal_bits(layer.window) > 4,
                "bipolar": layer.bipolar,
                "window": layer.window,
                "last_input": layer.fan_in - 1,
                "last_prototype": layer.prototypes - 1,
                "last_class": layer.outputs - 1,
                "beats_less_two": self.sample_bytes(network) // self.port_bytes - 1 - 2,
            }
        fields = {name: bits for name, bits in self.setting_fields.items() if bits}
        row = pack_fields([[values[name]] for name in fields], fields.values())
        return Image(Memory.SETTINGS, row)

    def places(self, network: Network) -> NDArray[np.int64]:
        """When each of the plastic layer's inputs reaches it."""
        (source,) = network.nodes[-1].inputs
        order = np.arange(network.spans[source].size)
        return order if source == INPUT else order[self.inner.arrangement(_body(network)).outputs]

    def arrangement(self, network: Network) -> Arrangement:
        """A plastic network's sample begins with a beat for its command."""
        if (layer := plastic_layer(network)) is None:
            return self.inner.arrangement(_body(network))
        direct = _is_direct(layer)
        sample = super().arrangement(network) if direct else self.inner.arrangement(_body(network))
        size = self.codes_per_beat + sample.size
        inputs = np.arange(self.codes_per_beat, size)[sample.inputs]
        return Arrangement(inputs=inputs, size=size, outputs=slice(None))

    def pack(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return self.inner.pack(codes)

    def cycle_bound(self, network: Network) -> int:
        """It bounds a learning step too."""
        cycles, layer = self.inner.cycle_bound(_body(network)), plastic_layer(network)
        return cycles if layer is None else cycles + costs.cycle_bound(layer, self)

    def typical_cycles(self, network: Network) -> float:
        if (layer := plastic_layer(network)) is None:
            return self.inner.typical_cycles(_body(network))
        arrived = layer.fan_in if _is_direct(layer) else self.inner.typical_cycles(_body(network))
        return costs.typical_latency(layer, self, arrived)

    def layer_cycles(self, network: Network) -> dict[str, float]:
        if (layer := plastic_layer(network)) is None:
            return self.inner.layer_cycles(_body(network))
        before = {} if _is_direct(layer) else self.inner.layer_cycles(_body(network))
        return before | {layer.name: self.typical_cycles(network) - sum(before.values())}

    def resources(self, family: Family) -> Resources:
        return self.inner.resources(family) + costs.resources(self, family)
