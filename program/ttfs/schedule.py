"""A network cut into tiles for a number of lanes and banks: the core's program."""

from dataclasses import dataclass, field

from spikefold.network import INPUT, Network
from spikefold.network.errors import CapacityError
from spikefold.network.ttfs import Dense, Synapses
from spikefold.program.ttfs.shape import DIGIT_BITS, ZERO_ROW


@dataclass(frozen=True, kw_only=True)
class Window:
    """One pass of a layer's ordered spikes through the lanes. It adds to the potentials."""

    weight_row: int
    coarse: bool
    """Play the high digit of each spike time, in ticks 16 times as long."""
    fire: bool
    """Afterwards, hand the potentials to the next tile descriptor, and clear them."""
    drop: bool
    """No later window reads these spikes."""
    admit: bool
    """Nothing more of this sample needs ordering, so the next may come in."""
    last: bool


@dataclass(frozen=True, kw_only=True)
class Tile:
    """What fire does with one set of finished potentials."""

    neuron_row: int
    last_lane: int
    window: int
    spiking: bool
    """Unset, the result is the potential plus the bias."""
    emit: bool
    """Send the results to the output stream instead of to the next layer."""
    close: bool
    """The layer's last tile."""
    last: bool


@dataclass(frozen=True)
class Layer:
    """A node, and its part of the program."""

    node: Synapses
    windows: list[Window]
    tiles: list[Tile]


@dataclass
class Schedule:
    layers: list[Layer] = field(default_factory=list)
    weight_rows: int = ZERO_ROW + 1
    neuron_rows: int = 0

    @property
    def windows(self) -> list[Window]:
        return [window for layer in self.layers for window in layer.windows]

    @property
    def tiles(self) -> list[Tile]:
        return [tile for layer in self.layers for tile in layer.tiles]


def chain(network: Network) -> list[Synapses]:
    """The network's layers, each of which must read the one before it."""
    layers: list[Synapses] = []
    for node in network.nodes:
        if not isinstance(node, Synapses) or node.inputs != (layers[-1].name if layers else INPUT,):
            raise CapacityError(
                f"layer {node.name!r} does not follow the layer before it, "
                "and the TTFS core runs a plain chain of dense layers."
            )
        layers.append(node)
    return layers


def make_schedule(network: Network, lanes: int, banks: int) -> Schedule:
    """A cut network keeps the rows of the whole one, so reading a layer back reloads no weights."""
    schedule = Schedule()
    for node in chain(network):
        is_output = node is network.nodes[-1]
        has_coarse = network.spans[node.inputs[0]].high >> DIGIT_BITS > 0
        layer = Layer(node, [], [])
        for first in range(0, node.neurons, lanes):
            neurons = min(lanes, node.neurons - first)
            closes = first + neurons == node.neurons
            for coarse in (True, False) if has_coarse else (False,):
                layer.windows.append(
                    Window(
                        weight_row=schedule.weight_rows,
                        coarse=coarse,
                        fire=not coarse,
                        drop=closes,
                        admit=is_output and not layer.windows,
                        last=is_output and closes and not coarse,
                    )
                )
            layer.tiles.append(
                Tile(
                    neuron_row=schedule.neuron_rows,
                    last_lane=neurons - 1,
                    window=node.window if isinstance(node, Dense) else 0,
                    spiking=node.spiking,
                    emit=is_output,
                    close=closes,
                    last=is_output and closes,
                )
            )
            schedule.weight_rows += -(-node.fan_in // banks)
            schedule.neuron_rows += -(-neurons // banks)
        schedule.layers.append(layer)
    return schedule
