"""A network as the folded core runs it: a pass over the nodes of each layer."""

from dataclasses import dataclass

import numpy as np

from spikefold.network import INPUT, Network
from spikefold.network.errors import CapacityError
from spikefold.network.folded import (
    UNIT_GAIN,
    InputLayer,
    LoopLayer,
    OutputLayer,
    Slots,
    Weighted,
)
from spikefold.network.node import Integers
from spikefold.program.folded.shape import SLOT_CYCLES


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """What the sequencer needs to know about a layer."""

    last_node: int
    first_tap: int
    penultimate_tap: int
    """The row before the layer's last, so that the end is known a cycle ahead."""
    moving: bool
    """Time goes on by a slot with each node. The output layer reads a line that stands still."""
    emit: bool
    """Send the drives to the result stream instead of to the neuron."""


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One layer's work. A column of ``weights`` belongs to an input, or to one of ``delays``."""

    weights: Integers
    gains: Integers
    biases: Integers
    delays: Integers
    """Empty for the layer that reads the sample."""
    moving: bool
    emit: bool

    @property
    def nodes(self) -> int:
        return len(self.weights)

    def tap_rows(self, lanes: int) -> int:
        """Also the cycles that each node takes."""
        return max(-(-len(self.delays) // lanes), SLOT_CYCLES) if len(self.delays) else 0

    def tiles(self, lanes: int) -> int:
        """In the first layer each lane sums for one node, so the inputs are played this often."""
        return -(-self.nodes // lanes)

    def weight_rows(self, lanes: int, padded_inputs: int) -> int:
        return self.nodes * self.tap_rows(lanes) or self.tiles(lanes) * padded_inputs


def layer_chain(network: Network) -> list[Weighted]:
    """The network's layers, which must be one neuron's, one after another."""
    layers: list[Weighted] = []
    for node in network.nodes:
        kinds = (LoopLayer, OutputLayer) if layers else (InputLayer, OutputLayer)
        if not isinstance(node, kinds) or node.inputs != (layers[-1].name if layers else INPUT,):
            raise CapacityError(
                f"layer {node.name!r} does not follow the layer before it, "
                "and the folded core runs a plain chain of layers."
            )
        layers.append(node)
    hidden = [node for node in layers if isinstance(node, Slots)]
    tables = {node.table.tobytes() for node in hidden[1:]}
    if len({node.decay for node in hidden}) > 1 or len(tables) > 1:
        raise CapacityError(
            "the layers differ in their decay or their table, and the folded core has one neuron. "
            "Make the network with `spikefold convert`."
        )
    if len(layers) > len(hidden) + 1:
        raise CapacityError("the folded core runs one output layer, and this network has more.")
    return layers


def make_passes(network: Network) -> list[Pass]:
    """A network that ends on a hidden layer gets one more pass, which reads the states out."""
    layers = layer_chain(network)
    passes = [_pass(node) for node in layers]
    return passes if passes[-1].emit else [*passes, probe(layers[-1].nodes)]


def probe(nodes: int) -> Pass:
    """One loop, a layer long, at unit gain: each state becomes a result as it is."""
    return Pass(
        weights=np.ones((nodes, 1), np.int8),
        gains=np.full(nodes, UNIT_GAIN),
        biases=np.zeros(nodes, np.int32),
        delays=np.array([nodes]),
        moving=True,
        emit=True,
    )


def _pass(node: Weighted) -> Pass:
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


def make_descriptors(passes: list[Pass], lanes: int) -> list[Descriptor]:
    descriptors, row = [], 0
    for layer in passes:
        rows = layer.tap_rows(lanes)
        descriptors.append(
            Descriptor(
                last_node=layer.nodes - 1,
                first_tap=row,
                penultimate_tap=max(row + rows - 2, 0),
                moving=layer.moving,
                emit=layer.emit,
            )
        )
        row += rows
    return descriptors
