"""Sizing the learning core for some networks, of which at least one is plastic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from spikefold.network import Network
from spikefold.network.plastic import Plastic, signal_bits
from spikefold.network.prototypes import plastic_layer
from spikefold.program.chip import Chip
from spikefold.program.core import Candidate, Choices
from spikefold.program.learning.capacity import BANKS, LEAST_ENTRIES, UPDATE_LANES, LearningCapacity
from spikefold.program.learning.lowering import fixed_layers, reads_sample
from spikefold.program.ttfs import TtfsCapacity, TtfsCore
from spikefold.program.widths import power_of_two

UNITS = {
    "prototypes": "prototypes",
    "plastic_inputs": "inputs to a plastic layer",
    "signal_bits": "bits a signal",
    "plastic_rows": "rows of plastic weights",
}
"""The fields of the capacity that a plastic layer sets, and what an error message calls each."""


def needs(layer: Plastic, plastic_banks: int) -> dict[str, int]:
    """The least value of each of :data:`UNITS` that holds the layer."""
    return {
        "prototypes": layer.prototypes,
        "plastic_inputs": layer.fan_in,
        "signal_bits": signal_bits(layer.window),
        "plastic_rows": layer.prototypes * -(-layer.fan_in // (UPDATE_LANES * plastic_banks)),
    }


def holding(networks: Sequence[Network], *, plastic_banks: int, **sizes: int) -> LearningCapacity:
    """The smallest core that runs the networks. ``sizes`` are for its TTFS core."""
    ttfs = TtfsCapacity.holding(list(map(fixed_layers, networks)), **sizes)
    return _with_plastic_layer(ttfs, networks, plastic_banks)


def candidates(
    networks: Sequence[Network], chip: Chip, choices: Choices
) -> Iterator[Candidate[LearningCapacity]]:
    """Each of the TTFS core's candidates, with each number of plastic banks."""

    def capacities(candidate: Candidate[TtfsCapacity]) -> Iterator[LearningCapacity]:
        for ttfs, plastic_banks in product(candidate.capacities(), BANKS):
            exact = _with_plastic_layer(ttfs, networks, plastic_banks)
            rows = chip.family.round_rows(exact.plastic_rows, plastic_banks * exact.slice_bits)
            yield replace(exact, plastic_rows=rows)

    # A plastic layer that reads the sample itself makes the TTFS core's cycles no guide.
    direct = any(layer and reads_sample(layer) for layer in map(plastic_layer, networks))
    for each in TtfsCore.candidates(list(map(fixed_layers, networks)), chip, choices):
        quick = Candidate(partial(capacities, each), each.least)
        yield quick if direct else replace(quick, rough_cycles=each.rough_cycles)


def _with_plastic_layer(
    ttfs: TtfsCapacity, networks: Sequence[Network], plastic_banks: int
) -> LearningCapacity:
    each = [needs(layer, plastic_banks) for layer in map(plastic_layer, networks) if layer]
    most = {name: max(2, *(need[name] for need in each)) for name in UNITS}
    for name in ("prototypes", "plastic_inputs"):
        most[name] = max(power_of_two(most[name]), LEAST_ENTRIES)
    return LearningCapacity(ttfs=ttfs, plastic_banks=plastic_banks, **most)
