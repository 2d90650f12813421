"""Where a core's cycles go, beside the least that its lanes could take."""

from typing import Any

from numpy.typing import NDArray

from spikefold.network import Network
from spikefold.program.capacity import Capacity
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.ttfs.cycles import Timeline, timeline
from spikefold.report.layers import describe_layers, traced

_SAMPLES = 100


def _some(x: NDArray[Any]) -> NDArray[Any]:
    return x[:: max(len(x) // _SAMPLES, 1)]


def limit(capacity: Capacity, network: Network, x: NDArray[Any]) -> float:
    """A sample's synaptic operations over lanes × banks."""
    layers = describe_layers(network, traced(network, _some(x)), real=True)
    sizes = capacity.sizes
    return sum(layer.operations or 0 for layer in layers) / sizes["lanes"] / sizes.get("banks", 1)


def modelled(capacity: TtfsCapacity, network: Network, x: NDArray[Any]) -> Timeline:
    return timeline(capacity, network, _some(x))


def where_cycles_go(capacity: Capacity, network: Network, x: NDArray[Any]) -> str:
    least = limit(capacity, network, x)
    if not isinstance(capacity, TtfsCapacity):
        return f"limit {least:,.0f}"
    times = modelled(capacity, network, x)
    rows, playing = times.rows.mean() / capacity.banks, times.playing.mean()
    return (
        f"limit {least:,.0f}; idle lanes {max(rows - least, 0):,.0f}, "
        f"idle banks {playing - rows:,.0f}, other stages {times.latency.mean() - playing:,.0f}"
    )
