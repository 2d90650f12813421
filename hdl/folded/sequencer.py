"""The order of work: layer by layer, node by node, and one operation in each cycle."""

from amaranth import Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.folded import signatures
from spikefold.hdl.folded.storage import look_up
from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.pipeline import delayed
from spikefold.program.folded.capacity import FoldedCapacity, Memory


class Sequencer(wiring.Component):
    """Runs the program once after each reset. ``admit`` asks the intake for the sample.

    The first layer is worked out a tile at a time, with one node for each lane. The first tile uses
    the inputs as they arrive, and each later tile replays them. A tile's sums then leave the lanes
    a slot apart. In a later layer, a node takes one operation for each row of taps. A layer starts
    once the last drive of the layer before has left the scaler.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.LAYERS])),
                "arrivals": In(signatures.entries(capacity)),
                "drives": In(signatures.drives(capacity)),
                "admit": Out(1),
                "operation": Out(signatures.operations(capacity)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, operation, arrivals = self._capacity, self.operation, self.arrivals
        index, rows = Signal(range(capacity.layers)), capacity.layers
        layout = data.StructLayout(capacity.layer_fields)
        port, layer = look_up(m, capacity, "layers", layout, rows, index, may_use_luts=True)
        drive(m, port, self.write)

        first_layer, fetch = Signal(init=1), Signal(init=1)
        begin = delayed(m, fetch, capacity.block_cycles, init=0)
        m.d.sync += fetch.eq(self.drives.last & ~layer.emit)
        with m.If(self.drives.last):
            m.d.sync += [index.eq(index + 1), first_layer.eq(0)]

        # A node takes at least two cycles, so each of these comparisons has a cycle to itself.
        node, lane = Signal(range(capacity.width)), Signal(range(capacity.lanes))
        last_node = delayed(m, node == layer.last_node)
        ends_tile = delayed(m, lane == capacity.lanes - 1) if capacity.lanes > 1 else Const(1)

        def after_a_node_of_the_first_layer() -> None:
            with m.If(operation.ends_node):
                with m.If(last_node):
                    m.next = "wait"
                with m.Elif(ends_tile):
                    m.next = "replay the inputs"
                with m.Else():
                    m.next = "give a sum"

        with m.FSM() as fsm:
            with m.State("wait"):  # For the next layer, or for the first tile's inputs.
                with m.If(begin & ~first_layer):
                    m.next = "read the taps"
                after_a_node_of_the_first_layer()
            with m.State("replay the inputs"):
                after_a_node_of_the_first_layer()
            with m.State("give a sum"):
                after_a_node_of_the_first_layer()
            with m.State("read the taps"), m.If(operation.ends_layer):
                m.next = "wait"

        penultimate, ending = Signal(capacity.step_bits, reset_less=True), Signal()
        playing = operation.replay | operation.tap
        nearly_done = fsm.ongoing("give a sum") | playing & (operation.row == penultimate)
        m.d.sync += ending.eq(~ending & nearly_done)
        m.d.comb += [
            self.admit.eq(begin & first_layer),
            operation.replay.eq(fsm.ongoing("replay the inputs")),
            operation.tap.eq(fsm.ongoing("read the taps")),
            operation.ends_node.eq(ending | arrivals.last),
            operation.ends_layer.eq(operation.ends_node & last_node),
            operation.first_layer.eq(first_layer),
            operation.moving.eq(layer.moving),
            operation.emit.eq(layer.emit),
        ]
        with m.If(operation.ends_node | begin):
            m.d.sync += operation.row.eq(layer.first_tap)
        with m.Elif(playing | arrivals.valid):
            m.d.sync += operation.row.eq(operation.row + 1)
        with m.If(begin):
            m.d.sync += [penultimate.eq(layer.penultimate_tap), node.eq(0)]
        with m.Elif(arrivals.valid & ~arrivals.last):
            m.d.sync += penultimate.eq(operation.row)
        with m.If(operation.ends_node):
            m.d.sync += [node.eq(node + 1), lane.eq(Mux(ends_tile, 0, lane + 1))]
        return m
