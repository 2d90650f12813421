"""The folded core as a whole: its parts, and the connections between them."""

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

        for source, *sinks in (
            (wiring.flipped(self.program), loader.program),
            (loader.write(Memory.LAYERS), sequencer.write),
            (loader.write(Memory.TAPS), line.write),
            (loader.write(Memory.NODES), scaler.write),
            (loader.write(Memory.TABLE), neuron.write_table),
            (loader.write(Memory.DECAY), neuron.write_decay),
            (loader.write(Memory.WEIGHTS), weights.write),
            (wiring.flipped(self.sample), intake.sample),
            (intake.o, inputs.arrivals, sequencer.arrivals),
            (
                sequencer.operation,
                *(part.operation for part in (inputs, line, lanes, neuron, results)),
            ),
            (lanes.sums, scaler.sums),
            (scaler.drives, neuron.drives, results.drives, sequencer.drives),
            (neuron.states, line.states),
            (results.result, wiring.flipped(result)),
        ):
            wiring.connect(m, source, *sinks)
        m.d.comb += [
            intake.admit.eq(sequencer.admit),
            weights.gap.eq(inputs.gap),
            lanes.weights.eq(weights.weights),
            *(value.eq(tapped) for value, tapped in zip(lanes.values, line.values, strict=True)),
            lanes.code.eq(inputs.code),
            lanes.flush.eq(restart),
            line.rewind.eq(delayed(m, finished, init=0)),
        ]
        return m
