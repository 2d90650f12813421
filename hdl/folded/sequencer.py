"""The order of work: layer by layer, node by node, step by step."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.capacity import FoldedCapacity, Memory


def steps(capacity: FoldedCapacity) -> wiring.Signature:
    """What the datapath does in a cycle.

    row
        The place in the list of inputs, or the row of taps.
    replay, tap
        Which of the two is read, if either.
    ends_node, ends_layer
        With this step, a node's sum is complete; and it is the layer's last.
    first_layer, moving, emit
        These hold until the layer's last drive has left.
    """
    flags = ("replay", "tap", "ends_node", "ends_layer", "first_layer", "moving", "emit")
    return wiring.Signature({"row": Out(capacity.step_bits), **dict.fromkeys(flags, Out(1))})


class Sequencer(wiring.Component):
    """Runs the program once after each reset.

    In a later layer, a node takes a step for each row of taps. In the first, each lane sums for a
    node of its own: the inputs are played for a tile of nodes, the first time as they arrive, and
    then the sums leave a slot apart. A layer waits until the one before it has ``drained``.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.LAYERS])),
                "admit": Out(1),
                "arrived": In(1),
                "arrived_last": In(1),
                "drained": In(1),
                "step": Out(steps(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, step = self._capacity, self.step
        index = Signal(range(capacity.layers))
        port, layer = look_up(
            m,
            capacity,
            "layers",
            data.StructLayout(capacity.layer_fields),
            capacity.layers,
            index,
            lut_ram=capacity.in_lut_ram(capacity.layers),
        )
        drive(m, port, self.write)

        first_layer, fetch = Signal(init=1), Signal(init=1)
        begin = delayed(m, fetch, capacity.block_cycles, init=0)
        m.d.sync += fetch.eq(self.drained & ~layer.emit)
        with m.If(self.drained):
            m.d.sync += [index.eq(index + 1), first_layer.eq(0)]
        m.d.comb += [
            self.admit.eq(begin & first_layer),
            step.first_layer.eq(first_layer),
            step.moving.eq(layer.moving),
            step.emit.eq(layer.emit),
        ]

        # A node takes at least two cycles, so each of these comparisons has one to itself.
        node = Signal(range(capacity.width))
        last_node = delayed(m, node == layer.last_node)
        penultimate = Signal(capacity.step_bits, reset_less=True)
        ending, shifting = Signal(), Signal()
        playing = step.replay | step.tap
        m.d.comb += [
            step.ends_node.eq(ending | self.arrived_last),
            step.ends_layer.eq(step.ends_node & last_node),
        ]
        m.d.sync += ending.eq(~ending & (shifting | playing & (step.row == penultimate)))

        with m.If(step.ends_node | begin):
            m.d.sync += step.row.eq(layer.first_tap)
        with m.Elif(playing | self.arrived):
            m.d.sync += step.row.eq(step.row + 1)

        with m.If(begin):
            m.d.sync += [penultimate.eq(layer.penultimate_tap), node.eq(0)]
            m.d.sync += step.tap.eq(~first_layer)
        with m.Elif(self.arrived & ~self.arrived_last):
            m.d.sync += penultimate.eq(step.row)

        lane = Signal(range(capacity.lanes))
        ends_tile = delayed(m, lane == capacity.lanes - 1) if capacity.lanes > 1 else 1
        with m.If(step.ends_node):
            goes_on = ~last_node
            m.d.sync += [
                node.eq(node + 1),
                lane.eq(Mux(ends_tile, 0, lane + 1)),
                step.tap.eq(goes_on & ~first_layer),
                step.replay.eq(goes_on & first_layer & ends_tile),
                shifting.eq(goes_on & first_layer & (ends_tile == 0)),
            ]
        return m
