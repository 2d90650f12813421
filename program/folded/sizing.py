"""Sizing the folded core for some networks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from spikefold.network import Network
from spikefold.network.errors import OptionError
from spikefold.program.chip import Chip
from spikefold.program.core import Candidate, Choices
from spikefold.program.families import SPRAM_ROWS, Family
from spikefold.program.folded import area
from spikefold.program.folded.capacity import (
    LUT_RAM_DEPTH,
    MOST_LANES,
    SHORTEST_LINE,
    FoldedCapacity,
    Memory,
)
from spikefold.program.folded.lowering import lower, read_back_pass
from spikefold.program.widths import power_of_two

UNITS = {
    "weight_bits": "bits a weight",
    "time_bits": "bits an input code",
    "inputs": "inputs",
    "width": "nodes in a layer",
    "layers": "layers",
    "line_rows": "rows of delay line",
    "tap_rows": "rows of taps",
    "node_rows": "nodes in all",
    "weight_rows": "rows of weights",
}
"""The fields of the capacity that a network sets, and what an error message calls each."""

_WIDE_PORT_LANES = 16  # With this many lanes, the time that a sample takes to arrive matters.
_MOST_SECTIONS = 16  # With more sections of weights, their multiplexer limits the clock.


def needs(network: Network, capacity: FoldedCapacity) -> dict[str, int]:
    """The least value of each of :data:`UNITS` that runs the network and reads back any layer."""
    lowered, lanes = lower(network), capacity.lanes
    passes, hidden = lowered.passes, lowered.passes[:-1]
    inputs = capacity.padded(network.encoding.size)
    read_backs = [[*hidden[: n + 1], read_back_pass(last.nodes)] for n, last in enumerate(hidden)]
    programs = [passes, *read_backs]
    return {
        "weight_bits": lowered.weight_bits,
        "time_bits": lowered.time_bits,
        "inputs": inputs,
        "width": max(layer.nodes for layer in passes),
        "layers": len(passes),
        "line_rows": max(map(sum, pairwise([1, *(layer.nodes for layer in hidden), 1]))),
        "tap_rows": max(sum(layer.tap_rows(lanes) for layer in p) for p in programs),
        "node_rows": max(sum(layer.nodes for layer in p) for p in programs),
        "weight_rows": 1 + max(sum(x.weight_rows(lanes, inputs) for x in p) for p in programs),
    }


def holding(
    networks: Sequence[Network], *, lanes: int, port_bits: int = 32, block_cycles: int = 1
) -> FoldedCapacity:
    """The smallest core with these lanes that runs all of the networks."""
    time_bits = max(lower(network).time_bits for network in networks)
    # This refuses impossible lanes and ports before anything is worked out from them.
    least = FoldedCapacity(
        **dict.fromkeys(UNITS, 2) | {"time_bits": time_bits, "line_rows": SHORTEST_LINE},
        port_bits=port_bits,
        lanes=lanes,
        section_rows=2,
        block_cycles=block_cycles,
    )
    each = [needs(network, least) for network in networks]
    most = {name: max(getattr(least, name), *(need[name] for need in each)) for name in UNITS}
    rows = power_of_two(most["weight_rows"])
    most |= {"line_rows": power_of_two(most["line_rows"]), "weight_rows": rows}
    return replace(least, **most, section_rows=rows)


def candidates(
    networks: Sequence[Network], chip: Chip, choices: Choices
) -> Iterator[Candidate[FoldedCapacity]]:
    """These cores are few and quick to work out, so they are all one candidate."""
    if choices.arithmetic == "add":
        raise OptionError(
            "the folded core's lanes always multiply. Leave out --arithmetic, or convert a "
            "ReLU or spiking model, which runs on the TTFS core."
        )
    if choices.banks is not None:
        raise OptionError(
            "the folded core has no banks. Leave out --banks: "
            "--lanes sets how many taps work in a cycle."
        )
    yield Candidate(partial(_capacities, networks, chip, choices.lanes))


def _capacities(
    networks: Sequence[Network], chip: Chip, lanes: int | None
) -> Iterator[FoldedCapacity]:
    """Two cores for each useful number of lanes: weights in block RAM, and in SPRAM."""
    family = chip.family
    for count in _lane_counts(networks, chip) if lanes is None else [lanes]:
        port_bits = 64 if count >= _WIDE_PORT_LANES else 32
        exact = holding(
            networks, lanes=count, port_bits=port_bits, block_cycles=family.block_cycles
        )
        rounded = _in_whole_rams(exact, family)
        rows = max(needs(network, exact)["weight_rows"] for network in networks)
        if chip.resources.sprams:
            yield replace(rounded, spram=1).in_sections(rows, SPRAM_ROWS)
        options = [rounded.in_sections(rows, depth) for depth, _ in family.ram_shapes]
        fast = [option for option in options if option.sections <= _MOST_SECTIONS] or options[-1:]
        yield min(fast, key=lambda option: (area.estimate(option, family).rams, option.sections))


def _in_whole_rams(exact: FoldedCapacity, family: Family) -> FoldedCapacity:
    """Add the rows that take no more RAMs, which leaves room for other networks."""
    capacity = replace(exact, lut_ram=int(family.has_lut_ram))
    tap_bits, tap_rows = capacity.memories[Memory.TAPS]
    tap_rows = max(power_of_two(tap_rows), LUT_RAM_DEPTH)
    if not capacity.in_lut_ram(tap_rows):
        tap_rows = family.round_rows(exact.tap_rows, tap_bits)
    return replace(
        capacity,
        # These three set the widths of counters, so they only grow to fill those bits.
        inputs=power_of_two(exact.inputs),
        width=power_of_two(exact.width),
        layers=max(power_of_two(exact.layers), LUT_RAM_DEPTH),
        tap_rows=tap_rows,
        node_rows=family.round_rows(exact.node_rows, capacity.memories[Memory.NODES][0]),
    )


def _lane_counts(networks: Sequence[Network], chip: Chip) -> list[int]:
    """List the fewest lanes that cover some layer's nodes or taps in each number of rounds."""
    passes = [layer for network in networks for layer in lower(network).passes]
    sizes = {len(layer.delays) or layer.nodes for layer in passes}
    counts = {-(-size // rounds) for size in sizes for rounds in range(1, size + 1)}
    return sorted(count for count in counts if count <= min(chip.resources.dsps or 1, MOST_LANES))
