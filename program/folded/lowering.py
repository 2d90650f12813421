"""A network as the folded core runs it: one pass over the nodes of each layer.

This is the only module of the folded core that knows the network's node classes.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from spikefold.network import INPUT, Network
from spikefold.network.errors import CapacityError
from spikefold.network.folded import (
    STATE_EXTRA_BITS,
    UNIT_GAIN,
    FoldedLayer,
    HiddenLayer,
    InputLayer,
    LoopLayer,
    OutputLayer,
)
from spikefold.network.node import Integers
from spikefold.program.folded.capacity import LEAST_NODE_CYCLES


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One layer's work. A column of ``weights`` belongs to an input, or to one of ``delays``."""

    weights: Integers
    gains: Integers
    biases: Integers
    delays: Integers
    """The delay of each tap. It is empty for the layer that reads the sample."""
    moving: bool
    """Whether the delay line advances with each node. It stands still for the output layer."""
    emit: bool
    """Whether the nodes' drives go to the result stream, instead of to the neuron."""

    @property
    def nodes(self) -> int:
        return len(self.weights)

    def tap_rows(self, lanes: int) -> int:
        """The rows of taps that the layer needs, which is also the cycles that each node takes."""
        return max(-(-len(self.delays) // lanes), LEAST_NODE_CYCLES) if len(self.delays) else 0

    def tiles(self, lanes: int) -> int:
        """How often the first layer plays its inputs. There, each lane sums for one node."""
        return -(-self.nodes // lanes)

    def weight_rows(self, lanes: int, padded_inputs: int) -> int:
        return self.nodes * self.tap_rows(lanes) or self.tiles(lanes) * padded_inputs


@dataclass(frozen=True, kw_only=True)
class Lowered:
    passes: list[Pass]
    """If the network ends on a hidden layer, one more pass reads that layer's states out."""
    weight_bits: int
    time_bits: int
    tables: Integers | None
    """The first layer's activation table and then the later layers', if any layer is hidden."""
    decay: int


@lru_cache(maxsize=16)
def lower(network: Network) -> Lowered:
    layers = _layers(network)
    hidden = [node for node in layers if isinstance(node, HiddenLayer)]
    later_tables = {node.table.tobytes() for node in hidden[1:]}
    if len({node.decay for node in hidden}) > 1 or len(later_tables) > 1:
        raise CapacityError(
            "the layers differ in their decay or their table, and the folded core has one neuron. "
            "Make the network with `spikefold convert`."
        )
    if len(layers) > len(hidden) + 1:
        raise CapacityError("the folded core runs one output layer, and this network has more.")
    passes = [_pass(node) for node in layers]
    state_bits = max((node.state_bits for node in hidden), default=0)
    return Lowered(
        passes=passes if passes[-1].emit else [*passes, read_back_pass(layers[-1].nodes)],
        weight_bits=max(node.weight_bits for node in layers),
        time_bits=max(network.encoding.window.bit_length(), state_bits - STATE_EXTRA_BITS),
        tables=np.concatenate([hidden[0].table, hidden[-1].table]) if hidden else None,
        decay=hidden[0].decay if hidden else 0,
    )


def read_back_pass(nodes: int) -> Pass:
    """A pass that emits each state of the layer before it: one tap, a layer long, at unit gain."""
    return Pass(
        weights=np.ones((nodes, 1), np.int8),
        gains=np.full(nodes, UNIT_GAIN),
        biases=np.zeros(nodes, np.int32),
        delays=np.array([nodes]),
        moving=True,
        emit=True,
    )


def _layers(network: Network) -> list[FoldedLayer]:
    """The network's layers, once it is clear that each reads the one before it."""
    layers: list[FoldedLayer] = []
    for node in network.nodes:
        kinds = (LoopLayer, OutputLayer) if layers else (InputLayer, OutputLayer)
        if not isinstance(node, kinds) or node.inputs != (layers[-1].name if layers else INPUT,):
            raise CapacityError(
                f"layer {node.name!r} does not follow the layer before it, "
                "and the folded core runs a plain chain of layers."
            )
        layers.append(node)
    return layers


def _pass(node: FoldedLayer) -> Pass:
    delays: Integers
    if isinstance(node, LoopLayer):
        delays = node.delays
    else:
        delays = np.arange(0 if node.inputs == (INPUT,) else node.fan_in, 0, -1)
    emit = isinstance(node, OutputLayer)
    return Pass(
        weights=node.weights,
        gains=node.gains,
        biases=node.biases,
        delays=delays,
        moving=not emit,
        emit=emit,
    )
