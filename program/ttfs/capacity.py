"""The TTFS core's capacity record: what it holds, and how it is sized for networks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.network.errors import CapacityError
from spikefold.program.chip import SPRAM_ROWS, Chip, Family, Resources
from spikefold.program.image import Image, pack_fields, pad_columns
from spikefold.program.ttfs import area, cycles
from spikefold.program.ttfs.images import make_images
from spikefold.program.ttfs.schedule import chain, make_schedule
from spikefold.program.ttfs.shape import MOST_FAN_IN, Memory, Shape, code_bits

_NEEDS = {
    "weight_bits": "bits a weight",
    "time_bits": "bits a spike time",
    "fan_in": "inputs to a layer",
    "weight_rows": "rows of weights in each bank",
    "neuron_rows": "rows of neurons",
    "window_rows": "window descriptors",
    "tile_rows": "tile descriptors",
}
_ROWS = {
    "weight_rows": Memory.WEIGHTS,
    "neuron_rows": Memory.NEURONS,
    "window_rows": Memory.WINDOWS,
    "tile_rows": Memory.TILES,
}
_MOST_PLANNED_LANES = 256
_MOST_SLOTS = 8  # Of one bank in a beat. With more, picking the next spike limits the clock.


def _needs(network: Network, lanes: int, banks: int) -> dict[str, int]:
    schedule = make_schedule(network, lanes, banks)
    layers = chain(network)
    return {
        "weight_bits": max(node.weight_bits for node in layers),
        "time_bits": _time_bits(network),
        "fan_in": max(node.fan_in for node in layers),
        "weight_rows": schedule.weight_rows,
        "neuron_rows": schedule.neuron_rows,
        "window_rows": len(schedule.windows),
        "tile_rows": len(schedule.tiles),
    }


def _time_bits(network: Network) -> int:
    windows = [network.spans[node.name].high for node in network.nodes if node.spiking]
    return max([network.encoding.window, *windows]).bit_length()


@dataclass(frozen=True, kw_only=True)
class TtfsCapacity(Shape):
    """A :class:`Shape` that can be sized, checked and compiled for."""

    @classmethod
    def holding(
        cls, networks: Sequence[Network], *, lanes: int, banks: int, port_bits: int = 64
    ) -> Self:
        """The smallest core of these lanes and banks that runs all of the networks."""
        least = cls(  # Refuses a bad shape before anything is scheduled on it.
            **dict.fromkeys(_ROWS, 2),
            port_bits=port_bits,
            lanes=lanes,
            banks=banks,
            weight_bits=2,
            time_bits=1,
            fan_in=32,
        )
        needs = [_needs(network, lanes, banks) for network in networks]
        most = {name: max(getattr(least, name), *(n[name] for n in needs)) for name in _NEEDS}
        if most["fan_in"] > MOST_FAN_IN:
            raise CapacityError(
                f"a layer has {most['fan_in']} inputs, and the TTFS core takes up to "
                f"{MOST_FAN_IN}. Make that layer's input smaller."
            )
        return replace(least, **most | {"fan_in": 1 << (most["fan_in"] - 1).bit_length()})

    @classmethod
    def candidates(
        cls, networks: Sequence[Network], chip: Chip, *, lanes: int | None, banks: int | None
    ) -> Iterator[Self]:
        codes = 64 // code_bits(max(map(_time_bits, networks)))
        widths = {node.neurons for network in networks for node in chain(network)}
        usual_banks = [n for n in (1, 2, 4, 8) if lanes is None or lanes % n == 0]
        for bank_count in usual_banks if banks is None else [banks]:
            port_bits = 32 if 0 < bank_count * _MOST_SLOTS < codes else 64
            for lane_count in _lane_counts(widths, bank_count) if lanes is None else [lanes]:
                exact = cls.holding(
                    networks, lanes=lane_count, banks=bank_count, port_bits=port_bits
                )
                rounded = exact._in_whole_rams(chip.family)
                if chip.resources.sprams:
                    rows = -(-exact.weight_rows // SPRAM_ROWS) * SPRAM_ROWS
                    yield replace(rounded, weight_rows=rows, spram=1)
                yield rounded

    def _in_whole_rams(self, family: Family) -> Self:
        """Rows that cost nothing are room for other networks."""
        rounded = replace(self, lut_ram=int(family.has_lut_ram))
        for name, memory in _ROWS.items():  # Descriptors come last: they hold addresses.
            bits, rows = rounded.memories[memory]
            rounded = replace(rounded, **{name: family.round_rows(rows, bits)})
        return rounded

    @property
    def longest_transfer(self) -> int:
        row_beats = max(-(-bits // self.port_bits) for bits, _ in self.memories.values())
        return max(self.fan_in // self.codes_per_beat, 1 + row_beats) * self.port_bytes

    def shortfalls(self, network: Network) -> list[str]:
        return [
            f"it needs {need} {_NEEDS[name]}, and the core has {getattr(self, name)}"
            for name, need in _needs(network, self.lanes, self.banks).items()
            if need > getattr(self, name)
        ]

    def images(self, network: Network) -> list[Image]:
        return make_images(network, self)

    def pack(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return pack_fields([pad_columns(codes, self.codes_per_beat)], [code_bits(self.time_bits)])

    def cycle_bound(self, network: Network) -> int:
        return cycles.latency_bound(network, self)

    def typical_cycles(self, network: Network) -> float:
        return float(cycles.latency(network, self, cycles.typical_spikes(network)).mean())

    def resources(self, family: Family) -> Resources:
        return area.estimate(self, family)


def _lane_counts(widths: set[int], banks: int) -> list[int]:
    """Powers of two, and the fewest lanes that cut some layer into so many tiles."""
    counts = {-(-width // tiles) for width in widths for tiles in range(1, 9)}
    counts |= {1 << power for power in range(max(widths).bit_length())}
    step = max(banks, 1)
    rounded = {-(-count // step) * step for count in counts}
    return sorted({step} | {count for count in rounded if count <= _MOST_PLANNED_LANES})
