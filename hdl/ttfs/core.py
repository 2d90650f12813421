"""The stages of the TTFS core, joined."""

from amaranth import Cat, Module, ResetInserter
from amaranth.lib import wiring

from spikefold.hdl.counters import Counters
from spikefold.hdl.loader import Loader
from spikefold.hdl.ports import core_ports
from spikefold.hdl.ttfs.fire import Fire
from spikefold.hdl.ttfs.intake import Intake
from spikefold.hdl.ttfs.integrate import Integrate
from spikefold.hdl.ttfs.order import Order
from spikefold.hdl.ttfs.output import Output
from spikefold.hdl.ttfs.sequencer import Sequencer
from spikefold.program.ttfs.shape import Memory, Shape


class Core(wiring.Component):
    """Runs any network within ``shape``, one layer after another::

        intake ─▶ order ─▶ integrate ─▶ fire ─▶ output
                    ▲                     │
                    └─────────────────────┘

    Its members are those of :func:`spikefold.hdl.ports.core_ports`. The program survives a reset.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        super().__init__(core_ports(shape.port_bits))

    def elaborate(self, platform: None) -> Module:
        m = Module()
        shape = self._shape
        m.submodules.loader = loader = Loader(port_bits=shape.port_bits, memories=shape.memories)
        m.submodules.counters = counters = Counters()
        counters.watch(m, self)
        m.d.comb += counters.abandon.eq(loader.busy)

        restarted = ResetInserter(loader.busy)
        m.submodules.windows = windows = restarted(
            Sequencer(fields=shape.window_fields, rows=shape.window_rows)
        )
        m.submodules.tiles = tiles = restarted(
            Sequencer(fields=shape.tile_fields, rows=shape.tile_rows)
        )
        m.submodules.intake = intake = restarted(Intake(shape))
        m.submodules.order = order = restarted(Order(shape))
        m.submodules.integrate = integrate = restarted(Integrate(shape))
        m.submodules.fire = fire = restarted(Fire(shape))
        m.submodules.outlet = output = restarted(Output(shape))

        for source, sink in (
            (wiring.flipped(self.program), loader.program),
            (loader.write(Memory.WINDOWS), windows.write),
            (loader.write(Memory.TILES), tiles.write),
            (loader.write(Memory.NEURONS), fire.write),
            *(
                (loader.write(Memory.WEIGHTS + n), write)
                for n, write in enumerate(integrate.writes)
            ),
            (windows.o, order.windows),
            (tiles.o, fire.tiles),
            (wiring.flipped(self.sample), intake.sample),
            (order.step, integrate.step),
            (integrate.drain, fire.drain),
            (fire.results, output.results),
            (output.result, wiring.flipped(self.result)),
        ):
            wiring.connect(m, source, sink)

        # The program never lets intake and fire send spikes at the same time.
        outer, inner = intake.spikes, fire.spikes
        m.d.comb += [
            order.spikes.times.eq(Cat(outer.times) | Cat(inner.times)),
            order.spikes.close.eq(outer.close | inner.close),
            order.spikes.indices.eq(Cat(outer.indices) | Cat(inner.indices)),
            order.release.eq(fire.release | output.release),
            intake.admit.eq(order.admit),
        ]
        return m
