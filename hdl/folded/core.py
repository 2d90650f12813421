"""The stages of the folded core, joined."""

from amaranth import Module, ResetInserter
from amaranth.lib import wiring

from spikefold.hdl.counters import Counters
from spikefold.hdl.folded.intake import Intake
from spikefold.hdl.folded.lanes import Lanes
from spikefold.hdl.folded.line import DelayLine
from spikefold.hdl.folded.neuron import Neuron, Scaler
from spikefold.hdl.folded.results import Results
from spikefold.hdl.folded.sequencer import Sequencer
from spikefold.hdl.folded.weights import InputList, Weights
from spikefold.hdl.loader import Loader
from spikefold.hdl.pipeline import delayed
from spikefold.hdl.ports import core_ports
from spikefold.program.folded.capacity import FoldedCapacity, Memory


class Core(wiring.Component):
    """Runs any network within ``capacity`` on one neuron, a sample at a time::

        intake ─▶ input list ─▶ lanes ─▶ scaler ─▶ results
                  weights ──────▶ ▲        │
                                  │        ▼
                           delay line ◀─ neuron

    Its members are those of :func:`spikefold.hdl.ports.core_ports`. The program survives a reset.
    """

    def __init__(self, capacity: FoldedCapacity) -> None:
        self._capacity = capacity
        super().__init__(core_ports(capacity.port_bits))

    def elaborate(self, platform: None) -> Module:
        m = Module()
        capacity, result = self._capacity, self.result
        m.submodules.loader = loader = Loader(
            port_bits=capacity.port_bits, memories=capacity.memories
        )
        m.submodules.counters = counters = Counters()
        counters.watch(m, self)
        m.d.comb += counters.abandon.eq(loader.busy)
        m.submodules.line = line = ResetInserter(loader.busy)(DelayLine(capacity))

        # Every sample starts from the state that a reset leaves, so no counter has to wrap.
        finished = result.tvalid & result.tready & result.tlast
        restart = delayed(m, finished | loader.busy | line.wiping, init=1)
        restarted = ResetInserter(restart)
        m.submodules.sequencer = sequencer = restarted(Sequencer(capacity))
        m.submodules.intake = intake = restarted(Intake(capacity))
        m.submodules.inputs = inputs = restarted(InputList(capacity))
        m.submodules.weights = weights = restarted(Weights(capacity))
        m.submodules.lanes = lanes = restarted(Lanes(capacity))
        m.submodules.scaler = scaler = restarted(Scaler(capacity))
        m.submodules.neuron = neuron = restarted(Neuron(capacity))
        m.submodules.results = results = restarted(Results(capacity))

        step = sequencer.step
        for source, *sinks in (
            (wiring.flipped(self.program), loader.program),
            (loader.write(Memory.LAYERS), sequencer.write),
            (loader.write(Memory.TAPS), line.write),
            (loader.write(Memory.NODES), scaler.write),
            (loader.write(Memory.TABLE), neuron.write_table),
            (loader.write(Memory.DECAY), neuron.write_decay),
            (loader.write(Memory.WEIGHTS), weights.write),
            (wiring.flipped(self.sample), intake.sample),
            (intake.o, inputs.arrivals),
            (step, inputs.step, line.step),
            (results.result, wiring.flipped(result)),
        ):
            wiring.connect(m, source, *sinks)

        m.submodules.flags = restarted(flags := Module())
        to_total = capacity.operand_latency + capacity.sum_latency
        to_due = to_total - capacity.block_cycles
        to_drive = to_total + capacity.drive_latency
        ends_node = delayed(flags, step.ends_node, capacity.operand_latency, init=0)
        due = delayed(flags, ends_node, to_due - capacity.operand_latency, init=0)
        driving = delayed(flags, due, to_drive - to_due, init=0)
        drained = delayed(flags, step.ends_layer, to_drive, init=0)
        m.d.comb += [
            intake.admit.eq(sequencer.admit),
            sequencer.arrived.eq(intake.o.valid),
            sequencer.arrived_last.eq(intake.o.last),
            sequencer.drained.eq(drained),
            weights.gap.eq(inputs.gap),
            lanes.weights.eq(weights.weights),
            *(value.eq(tapped) for value, tapped in zip(lanes.values, line.values, strict=True)),
            lanes.code.eq(inputs.code),
            lanes.ends_node.eq(ends_node),
            lanes.first_layer.eq(step.first_layer),
            lanes.flush.eq(restart),
            scaler.due.eq(due),
            scaler.total.eq(lanes.total),
            neuron.drive.eq(scaler.drive),
            neuron.valid.eq(driving & ~step.emit),
            neuron.first_layer.eq(step.first_layer),
            line.state.eq(neuron.state),
            line.state_valid.eq(neuron.state_valid),
            line.rewind.eq(delayed(m, finished, init=0)),
            results.value.eq(scaler.drive),
            results.valid.eq(driving & step.emit),
            results.last.eq(drained),
        ]
        return m
