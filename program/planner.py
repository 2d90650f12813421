"""Choosing a core's shape for some networks, a chip and a goal."""

from collections.abc import Sequence
from dataclasses import dataclass

from spikefold.network import Network
from spikefold.network.errors import CapacityError, OptionError
from spikefold.program.capacity import Capacity
from spikefold.program.chip import SPRAM_BITS, SPRAM_ROWS, Chip, Resources
from spikefold.program.cores import CORES
from spikefold.program.link import LinkCapacity

GOALS = {"balanced": (1.0, 0.5), "latency": (1.0, 0.05), "area": (0.02, 1.0)}
"""The planner minimises cycles^a · LUTs^b. So 1% more area must buy 0.5% of time to be balanced."""

_ROUTABLE = 0.8  # Of a chip's LUTs. A fuller chip routes slowly, and misses its clock.


@dataclass(frozen=True)
class Plan:
    capacity: Capacity
    link: LinkCapacity
    resources: Resources
    """An estimate for the whole design."""
    cycles: tuple[float, ...]
    """The latency to expect of each network."""


def plan(
    networks: Sequence[Network],
    chip: Chip,
    *,
    goal: str = "balanced",
    lanes: int | None = None,
    banks: int | None = None,
) -> Plan:
    """The best core for ``goal`` that runs all of the networks and fits the chip."""
    if goal not in GOALS:
        raise OptionError(f"the goal must be one of {', '.join(GOALS)}, not {goal!r}.")
    cores = {network.core for network in networks}
    if len(cores) != 1:
        raise OptionError("a design takes one or more networks, all converted for the same core.")
    kind = CORES[cores.pop()]

    plans, misses = [], []
    usable = 1.0 if lanes is not None else _ROUTABLE
    for capacity in kind.candidates(networks, chip, lanes=lanes, banks=banks):
        link = LinkCapacity.serving(capacity, networks, chip.family)
        resources = capacity.resources(chip.family) + link.resources(chip.family)
        if _fullness(resources, chip, usable) <= 1:
            cycles = tuple(map(capacity.typical_cycles, networks))
            plans.append(Plan(capacity, link, resources, cycles))
        else:
            misses.append(resources)
    if not plans:
        nearest = min(misses, key=lambda resources: _fullness(resources, chip, usable))
        raise CapacityError(_too_big(networks, chip, nearest, usable, (lanes, banks)))

    time, area = GOALS[goal]
    return min(
        plans, key=lambda p: (sum(p.cycles) ** time * p.resources.luts**area, p.resources.rams)
    )


def _budget(needed: Resources, chip: Chip, usable: float) -> dict[str, tuple[int, int]]:
    has = chip.resources
    return {
        "LUTs": (needed.luts, int(has.luts * usable)),
        "block RAMs": (needed.rams, has.rams),
        "SPRAMs": (needed.sprams, has.sprams),
        "multipliers": (needed.dsps, has.dsps),
    }


def _fullness(needed: Resources, chip: Chip, usable: float) -> float:
    return max(need / max(has, 0.5) for need, has in _budget(needed, chip, usable).values())


def _too_big(
    networks: Sequence[Network],
    chip: Chip,
    nearest: Resources,
    usable: float,
    overrides: tuple[int | None, ...],
) -> str:
    lacks = " and ".join(
        f"{need:,} {name} where it can use {has:,}"
        for name, (need, has) in _budget(nearest, chip, usable).items()
        if need > has
    )
    problem = f"the design does not fit {chip.name}: it needs {lacks}."
    if any(value is not None for value in overrides):
        plan(networks, chip)  # Raises the error that matters if no shape at all fits.
        return f"{problem} Lower --lanes or --banks, or leave them to the planner."
    layers = max(([node.describe() for node in n.nodes] for n in networks), key=_weights)
    weights = _weights(layers)
    bits = max(layer.get("weight_bits", 0) for layer in layers)
    depth, width = chip.family.ram_shapes[0]
    room = max(
        0.8 * chip.resources.rams * depth * width, chip.resources.sprams * SPRAM_ROWS * SPRAM_BITS
    )
    narrower = min(int(room / weights), bits - 1)
    way_out = f"--weight-bits {narrower}, a smaller model" if narrower >= 2 else "a smaller model"
    return (
        f"{problem} The network has {weights:,} weights of {bits} bits, and about "
        f"{round(room / bits, -3):,.0f} of those would fit. Try {way_out} or a larger board."
    )


def _weights(layers: list[dict[str, int]]) -> int:
    return sum(layer.get("weights", 0) for layer in layers)
