"""The readers of NIR's neuron nodes, whose equations are stepped by forward Euler."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikefold.nn.dynamics import Lif
from spikefold.quantize.graph.neurons import NeuronSpec


def _first_order(node: Any, dt: float) -> NeuronSpec:
    """τ·dv/dt = v_leak − v + R·I for LIF and LI nodes, and dv/dt = R·I for IF and I nodes.

    NIR does not say where v starts. Here it starts at v_reset, and is measured from there.
    """

    def parameter(name: str, unset: float) -> Any:
        return np.asarray(getattr(node, name, unset), np.float64)

    rate, rest = dt / parameter("tau", 1), parameter("v_reset", 0)
    leak, fires = rate * hasattr(node, "tau"), hasattr(node, "v_threshold")
    dynamics = Lif(
        decay=1 - leak,
        threshold=parameter("v_threshold", 0) - rest if fires else None,
        reset="hard" if fires else "none",
        strict=True,
    )
    return NeuronSpec(dynamics, rate * parameter("r", 1), leak * (parameter("v_leak", 0) - rest))


READERS: dict[str, Callable[[Any, float], NeuronSpec]] = dict.fromkeys(
    ("IF", "LIF", "I", "LI"), _first_order
)
"""By the name of the node's class. A reader takes the node and the time step."""
