"""The rival behind the product's ``Core`` interface."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from bench.rival.capacity import BANKS, BITS, FAN_IN, GROUP, MacCapacity, Memory
from bench.rival.tiles import make_images, make_tiles
from spikefold.network import INPUT, Network
from spikefold.network.activity import draw_codes
from spikefold.program.chip import Chip, Resources
from spikefold.program.core import Core
from spikefold.program.families import Family
from spikefold.program.image import Image, pad_columns
from spikefold.program.ttfs.compile.lowering import lower

_DEPTHS = {"weight_rows": Memory.WEIGHTS, "neuron_rows": Memory.NEURONS, "tile_rows": Memory.TILES}
_UNITS = {
    "weight_bits": "bits a weight",
    "code_bits": "bits an activation",
    "fan_in": "inputs to a layer",
    "weight_rows": "rows of weights",
    "neuron_rows": "rows of neurons",
    "tile_rows": "tiles",
}
_USUAL_LANES = (8, 16, 32, 64, 128)
_TILE_LATENCY = 13  # The cycles that a tile takes beyond its products, as fitted to simulations.
_MOST_TILE_LATENCY = 64

# From nextpnr's counts on an ECP5 for 64 lanes and 4 banks, with no DSP blocks and with 28.
_LUTS_A_PRODUCT, _LUTS_A_LANE = 29.9, 76.5


class MacCore(Core[MacCapacity]):
    capacity_type = MacCapacity
    runs = frozenset({"ttfs"})
    gateware = "bench.rival.gateware:Engine"

    @staticmethod
    def holding(networks: Sequence[Network], **sizes: int) -> MacCapacity:
        least = MacCapacity(**sizes)
        each = [_needs(network, least) for network in networks]
        return replace(least, **{name: max(2, *(n[name] for n in each)) for name in _DEPTHS})

    @staticmethod
    def candidates(
        networks: Sequence[Network], chip: Chip, *, lanes: int | None, banks: int | None
    ) -> Iterator[MacCapacity]:
        """Each takes as many of the chip's DSP blocks as its lanes can use."""
        lane_counts = _USUAL_LANES if lanes is None else [lanes]
        for lane_count, bank_count in product(lane_counts, BANKS if banks is None else [banks]):
            dsps = min(chip.resources.dsps, lane_count * bank_count // 2)
            capacity = MacCore.holding(networks, lanes=lane_count, banks=bank_count, dsps=dsps)
            for name, memory in _DEPTHS.items():
                bits, rows = capacity.memories[memory]
                capacity = replace(capacity, **{name: chip.family.round_rows(rows, bits)})
            yield capacity

    def shortfalls(self, network: Network) -> list[str]:
        lowered = lower(network)
        if not lowered.is_chain or lowered.steps > 1 or any(x.leaks for x in lowered.layers):
            return ["it is not a chain of dense layers without membranes"]
        return self.unmet(_needs(network, self.capacity), _UNITS)

    def images(self, network: Network) -> list[Image]:
        return make_images(network, self.capacity)

    def layer_cycles(self, network: Network) -> dict[str, float]:
        """A tile takes a cycle for each activation of its fullest bank that is not zero. A layer's
        first tile also cannot be faster than its inputs arrive."""
        self.check(network)
        capacity, rng, cycles = self.capacity, np.random.default_rng(0), {}
        for tile in make_tiles(network, capacity):
            (source,), name = tile.layer.inputs, tile.layer.name
            active = pad_columns(draw_codes(network, source, 32, rng) != 0, capacity.banks)
            busy = active.reshape(len(active), -1, capacity.banks).sum(axis=1).max(axis=1).mean()
            if name not in cycles:
                at_once = capacity.codes_per_beat if source == INPUT else GROUP
                busy = max(busy, active.shape[1] / at_once)
            cycles[name] = cycles.get(name, 0) + float(busy) + _TILE_LATENCY + tile.emit * tile.size
        return cycles

    def cycle_bound(self, network: Network) -> int:
        tiles = make_tiles(network, self.capacity)
        return sum(tile.weight_rows + tile.size + _MOST_TILE_LATENCY for tile in tiles)

    def ram_use(self, family: Family) -> dict[str, Resources]:
        return {"core": Resources(rams=self.resources(family).rams)}

    def resources(self, family: Family) -> Resources:
        capacity = self.capacity
        word_bits = capacity.bank_codes * (BITS + 1) + (FAN_IN // capacity.banks - 1).bit_length()
        skippers = capacity.banks * [(word_bits, 2 * FAN_IN // GROUP)]
        products_in_luts = capacity.lanes * capacity.banks - 2 * capacity.dsps
        return Resources(
            luts=round(_LUTS_A_PRODUCT * products_in_luts + _LUTS_A_LANE * capacity.lanes),
            rams=sum(family.rams(n, bits) for bits, n in [*capacity.memories.values(), *skippers]),
            dsps=capacity.dsps,
        )


def _needs(network: Network, capacity: MacCapacity) -> dict[str, int]:
    layers, tiles = lower(network).layers, list(make_tiles(network, capacity))
    return {
        "weight_bits": max(layer.weight_bits for layer in layers),
        "code_bits": max(network.encoding.window, *(x.window for x in layers)).bit_length(),
        "fan_in": max(layer.reach for layer in layers),
        "weight_rows": sum(tile.weight_rows for tile in tiles),
        "neuron_rows": sum(tile.groups for tile in tiles),
        "tile_rows": len(tiles),
    }
