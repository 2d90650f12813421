"""Where a design's RAM goes, for the report and for the planner's refusal."""

from spikefold.program.capacity import Capacity, core_for
from spikefold.program.chip import Resources
from spikefold.program.families import Family
from spikefold.program.link import LinkCapacity

_WAYS_OUT = {
    "weights": "fewer weights, or convert the model again with fewer --weight-bits",
    "spikes": (
        "a smaller input, fewer channels or an earlier stride, or convert the model again with "
        "fewer --time-bits"
    ),
    "lists": "fewer inputs to each neuron, or convert the model again with fewer --time-bits",
    "descriptors": "fewer layers or smaller feature maps",
    "neurons": "narrower layers",
    "membranes": "fewer neurons that keep a state between steps",
    "inputs": "a smaller input",
    "outputs": "narrower layers",
    "delay line": "fewer nodes in each layer",
    "plastic layer": "fewer prototypes, or a narrower layer before them",
    "link": "a smaller sample",
}


def ram_use(capacity: Capacity, link: LinkCapacity, family: Family) -> dict[str, Resources]:
    """The block RAMs and SPRAMs of a core and its link by what they hold, the largest first."""
    use = core_for(capacity).ram_use(family) | {"link": Resources(rams=link.resources(family).rams)}
    return dict(sorted(use.items(), key=lambda item: (-item[1].sprams, -item[1].rams)))


def shortage(use: dict[str, Resources], has: Resources) -> str | None:
    """Say what fills the kind of RAM that a chip lacks, and what to change. None if it all fits."""
    for kind, counts, available in (
        ("SPRAMs", {name: used.sprams for name, used in use.items()}, has.sprams),
        ("block RAMs", {name: used.rams for name, used in use.items()}, has.rams),
    ):
        if sum(counts.values()) > available:
            names = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
            shares = ", ".join(f"{name} {counts[name]:,}" for name in names)
            way_out = f", or {_WAYS_OUT[names[0]]}" if names[0] in _WAYS_OUT else ""
            return f"The {kind} go to: {shares}. Try a larger board{way_out}."
    return None
