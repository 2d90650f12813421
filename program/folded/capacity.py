"""The folded core's capacity record: what it holds, and how it is sized for networks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.network.errors import OptionError
from spikefold.network.folded import STATE_EXTRA_BITS, Slots
from spikefold.program.chip import ICE40, SPRAM_ROWS, Chip, Family, Resources
from spikefold.program.folded import area, cycles
from spikefold.program.folded.images import make_images
from spikefold.program.folded.schedule import layer_chain, make_passes, probe
from spikefold.program.folded.shape import LUT_RAM_DEPTH, MOST_LANES, SHORTEST_LINE, Memory, Shape
from spikefold.program.image import Image, pack_fields, pad_columns
from spikefold.program.widths import power_of_two

_NEEDS = {
    "weight_bits": "bits a weight",
    "time_bits": "bits an input code",
    "inputs": "inputs",
    "width": "nodes in a layer",
    "layers": "layers",
    "line_rows": "slots of delay line",
    "tap_rows": "rows of taps",
    "node_rows": "nodes in all",
    "weight_rows": "rows of weights",
}
_WIDE_PORT_LANES = 16  # From here on, the time that a sample takes to come in matters.
_MOST_SECTIONS = 16  # With more, choosing among them limits the clock.


def _time_bits(network: Network) -> int:
    states = [node.state_bits for node in network.nodes if isinstance(node, Slots)]
    return max(network.encoding.window.bit_length(), max(states, default=0) - STATE_EXTRA_BITS)


def _needs(network: Network, shape: Shape) -> dict[str, int]:
    """Enough for the network, and for reading back any of its layers."""
    passes, lanes = make_passes(network), shape.lanes
    inputs = shape.padded(network.encoding.size)
    hidden = passes[:-1]
    programs = [passes, *([*hidden[: n + 1], probe(cut.nodes)] for n, cut in enumerate(hidden))]
    return {
        "weight_bits": max(node.weight_bits for node in layer_chain(network)),
        "time_bits": _time_bits(network),
        "inputs": inputs,
        "width": max(layer.nodes for layer in passes),
        "layers": len(passes),
        "line_rows": max(map(sum, pairwise([1, *(layer.nodes for layer in hidden), 1]))),
        "tap_rows": max(sum(layer.tap_rows(lanes) for layer in p) for p in programs),
        "node_rows": max(sum(layer.nodes for layer in p) for p in programs),
        "weight_rows": 1 + max(sum(x.weight_rows(lanes, inputs) for x in p) for p in programs),
    }


@dataclass(frozen=True, kw_only=True)
class FoldedCapacity(Shape):
    """A :class:`Shape` that can be sized, checked and compiled for."""

    @classmethod
    def holding(
        cls, networks: Sequence[Network], *, lanes: int, port_bits: int = 32, block_cycles: int = 1
    ) -> Self:
        """The smallest core of these lanes that runs all of the networks."""
        least = cls(  # Refuses a bad shape before anything is scheduled on it.
            **dict.fromkeys(_NEEDS, 2)
            | {"time_bits": max(map(_time_bits, networks)), "line_rows": SHORTEST_LINE},
            port_bits=port_bits,
            lanes=lanes,
            section_rows=2,
            block_cycles=block_cycles,
        )
        needs = [_needs(network, least) for network in networks]
        most = {name: max(getattr(least, name), *(n[name] for n in needs)) for name in _NEEDS}
        rows = power_of_two(most["weight_rows"])
        most |= {"line_rows": power_of_two(most["line_rows"]), "weight_rows": rows}
        return replace(least, **most, section_rows=rows)

    @classmethod
    def candidates(
        cls, networks: Sequence[Network], chip: Chip, *, lanes: int | None, banks: int | None
    ) -> Iterator[Self]:
        if banks is not None:
            raise OptionError(
                "the folded core has no banks. Leave out --banks: "
                "--lanes sets how many taps work in a cycle."
            )
        family = chip.family
        for count in _lane_counts(networks, chip) if lanes is None else [lanes]:
            exact = cls.holding(
                networks,
                lanes=count,
                port_bits=64 if count >= _WIDE_PORT_LANES else 32,
                block_cycles=1 if family == ICE40 else 2,
            )
            rounded = exact._in_whole_rams(family)
            rows = max(_needs(network, exact)["weight_rows"] for network in networks)
            if chip.resources.sprams:
                yield replace(rounded, spram=1).in_sections(rows, SPRAM_ROWS)
            cuts = [rounded.in_sections(rows, depth) for depth, _ in family.ram_shapes]
            few = [cut for cut in cuts if cut.sections <= _MOST_SECTIONS] or cuts[-1:]
            yield min(few, key=lambda cut: (cut.resources(family).rams, cut.sections))

    def in_sections(self, weight_rows: int, section_rows: int) -> Self:
        """The same core with at least so many rows of weights, in RAMs of this depth."""
        section = section_rows * self.rows_per_word
        rows = -(-weight_rows // section) * section
        return replace(self, section_rows=section_rows, weight_rows=rows)

    def _in_whole_rams(self, family: Family) -> Self:
        """Rows that cost nothing are room for other networks."""
        shape = replace(self, lut_ram=int(family.has_lut_ram))
        tap_bits, tap_rows = shape.memories[Memory.TAPS]
        tap_rows = max(power_of_two(tap_rows), LUT_RAM_DEPTH)
        if not shape.in_lut_ram(tap_rows):
            tap_rows = family.round_rows(self.tap_rows, tap_bits)
        return replace(
            shape,
            # These set the width of counters, so they fill their bits rather than their RAMs.
            inputs=power_of_two(self.inputs),
            width=power_of_two(self.width),
            layers=max(power_of_two(self.layers), LUT_RAM_DEPTH),
            tap_rows=tap_rows,
            node_rows=family.round_rows(self.node_rows, shape.memories[Memory.NODES][0]),
        )

    @property
    def longest_transfer(self) -> int:
        row_beats = max(-(-bits // self.port_bits) for bits, _ in self.memories.values())
        return max(self.inputs // self.codes_per_beat, 1 + row_beats) * self.port_bytes

    def shortfalls(self, network: Network) -> list[str]:
        return [
            f"it needs {need} {_NEEDS[name]}, and the core has {getattr(self, name)}"
            for name, need in _needs(network, self).items()
            if need > getattr(self, name)
        ]

    def images(self, network: Network) -> list[Image]:
        return make_images(network, self)

    def pack(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return pack_fields([pad_columns(codes, self.codes_per_beat)], [self.code_bits])

    def cycle_bound(self, network: Network) -> int:
        return cycles.latency_bound(network, self)

    def typical_cycles(self, network: Network) -> float:
        return cycles.typical_latency(network, self)

    def layer_cycles(self, network: Network) -> dict[str, float]:
        return cycles.layer_latencies(network, self)

    def resources(self, family: Family) -> Resources:
        return area.estimate(self, family)


def _lane_counts(networks: Sequence[Network], chip: Chip) -> list[int]:
    """The fewest lanes that get through some layer's nodes, or its taps, in so many rounds."""
    passes = [layer for network in networks for layer in make_passes(network)]
    sizes = {len(layer.delays) or layer.nodes for layer in passes}
    counts = {-(-size // rounds) for size in sizes for rounds in range(1, size + 1)}
    return sorted(count for count in counts if count <= min(chip.resources.dsps or 1, MOST_LANES))
