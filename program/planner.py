"""Choosing a core's sizes for some networks, a chip and a goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spikefold.network import Network
from spikefold.network.errors import CapacityError, OptionError
from spikefold.program.capacity import Capacity
from spikefold.program.chip import Chip, Resources
from spikefold.program.core import CORES, Core
from spikefold.program.families import SPRAM_BITS, SPRAM_ROWS
from spikefold.program.link import SPARE_RAMS, LinkCapacity
from spikefold.program.ram_use import ram_use, shortage

GOALS = {"balanced": (1.0, 0.5), "latency": (1.0, 0.05), "area": (0.02, 1.0)}
"""Each goal's (a, b): the planner minimises time^a · LUTs^b.

So under ``balanced``, 1% more area must save 0.5% of the time.
"""

_ROUTABLE_SHARE = 0.8  # Of a chip's LUTs. A fuller chip routes slowly, and misses its clock.
_MOST_LUTS = 20_000  # A larger core takes too long to route.
_LARGE_PERIOD = 1.2  # A large design's clock period, over the usual one.
_WEIGHTS_SHARE = 0.75  # Roughly the share of a chip's memory that is left for the weights.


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
    core: type[Core[Any]] | None = None,
) -> Plan:
    """The best core for ``goal`` that runs all of the networks and fits the chip.

    ``core`` is the kind to plan. By default it is the kind that the networks were converted for.
    """
    if goal not in GOALS:
        raise OptionError(f"the goal must be one of {', '.join(GOALS)}, not {goal!r}.")
    kind = _kind_of_core(networks, core)
    if _weight_bits(networks) > _memory_bits(chip):  # Scheduling a huge network would take long.
        raise CapacityError(f"the network does not fit {chip.name}. {_advice(networks, chip)}")

    plans, too_large = [], []
    lut_share = 1.0 if lanes is not None else _ROUTABLE_SHARE
    for capacity in kind.candidates(networks, chip, lanes=lanes, banks=banks):
        sized = kind(capacity)
        without_link = sized.resources(chip.family)
        may_fit = _fullness(without_link, chip, lut_share) <= 1
        for spare_rams in SPARE_RAMS if may_fit else SPARE_RAMS[-1:]:
            link = LinkCapacity.serving(capacity, networks, chip.family, spare_rams=spare_rams)
            resources = without_link + link.resources(chip.family)
            if _fullness(resources, chip, lut_share) <= 1:
                cycles = tuple(map(sized.typical_cycles, networks))
                plans.append(Plan(capacity, link, resources, cycles))
                break
        else:
            too_large.append((resources, capacity, link))
    if plans:
        plans = [p for p in plans if p.resources.luts <= _MOST_LUTS] or plans
        return min(plans, key=lambda p: (_score(p, goal), p.resources.rams))

    nearest, capacity, link = min(too_large, key=lambda each: _fullness(each[0], chip, lut_share))
    if lanes is not None or banks is not None:
        plan(networks, chip, core=kind)  # If no core at all fits, this raises the better error.
        advice = "Lower --lanes or --banks, or leave them to the planner."
    else:
        advice = shortage(ram_use(capacity, link, chip.family), chip.resources)
        # A design can lack block RAMs while SPRAM holds all of its weights.
        if not 0 < nearest.sprams <= chip.resources.sprams:
            advice = f"{advice} {_advice(networks, chip)}".strip()
    lacks = " and ".join(
        f"{needed:,} {name} where it can use {usable:,}"
        for name, (needed, usable) in _budget(nearest, chip, lut_share).items()
        if needed > usable
    )
    raise CapacityError(f"the design does not fit {chip.name}: it needs {lacks}. {advice}")


def _kind_of_core(networks: Sequence[Network], chosen: type[Core[Any]] | None) -> type[Core[Any]]:
    """The chosen core, or else the one among the networks' own cores that runs all of them."""
    names = {network.core for network in networks}
    for kind in [CORES[name] for name in names] if chosen is None else [chosen]:
        if names and names <= kind.runs:
            return kind
    raise OptionError("a design takes one or more networks, all converted for the same core.")


def _score(plan: Plan, goal: str) -> float:
    """Lower is better."""
    time_power, area_power = GOALS[goal]
    time = sum(plan.cycles) * (_LARGE_PERIOD if plan.resources.is_large else 1)
    return time**time_power * plan.resources.luts**area_power


def _budget(needed: Resources, chip: Chip, lut_share: float) -> dict[str, tuple[int, int]]:
    """For each resource, how much a design needs and how much it may use."""
    has = chip.resources
    return {
        "LUTs": (needed.luts, int(has.luts * lut_share * chip.family.usable_luts)),
        "block RAMs": (needed.rams, has.rams),
        "SPRAMs": (needed.sprams, has.sprams),
        "multipliers": (needed.dsps, has.dsps),
    }


def _fullness(needed: Resources, chip: Chip, lut_share: float) -> float:
    """The share that a design takes of its scarcest resource. Above 1, it does not fit."""
    budget = _budget(needed, chip, lut_share).values()
    return max(amount / max(usable, 0.5) for amount, usable in budget)


def _weights(network: Network) -> tuple[int, int]:
    """The number of a network's weights, and the bits that they take together."""
    layers = [node.describe() for node in network.nodes]
    counts = [(layer.get("weights", 0), layer.get("weight_bits", 0)) for layer in layers]
    return sum(count for count, _ in counts), sum(count * bits for count, bits in counts)


def _weight_bits(networks: Sequence[Network]) -> int:
    return max(_weights(network)[1] for network in networks)


def _memory_bits(chip: Chip) -> int:
    depth, width = chip.family.ram_shapes[0]
    has = chip.resources
    return max(has.rams * depth * width, has.sprams * SPRAM_ROWS * SPRAM_BITS)


def _advice(networks: Sequence[Network], chip: Chip) -> str:
    """Say how far the largest network is from fitting, if its weights are too many."""
    weights, bits = max(map(_weights, networks), key=lambda sizes: sizes[1])
    room = _memory_bits(chip) * _WEIGHTS_SHARE
    if bits <= room:
        return ""
    fitting_bits = int(room / weights)
    narrower = f", as would these at {fitting_bits} bits each" if fitting_bits >= 2 else ""
    return (
        f"Its {weights:,} weights take {bits / 1e6:,.2f} Mbit, {bits / room:,.1f} times the "
        f"{room / 1e6:,.2f} Mbit that the chip can usually spare. About "
        f"{round(room * weights / bits, -3):,.0f} weights would go into that{narrower}. "
        "Wide layers, or long spike times, may still leave too little memory for the spikes."
    )
