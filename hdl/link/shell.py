"""The link's parts, joined to each other and to a core."""

from amaranth import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.link.framing import Receiver, Sender
from spikefold.hdl.link.replies import Replier
from spikefold.hdl.link.requests import Feeder, RequestQueue
from spikefold.network.errors import OptionError
from spikefold.program.capacity import Capacity
from spikefold.program.identity import Identity
from spikefold.program.link import LinkCapacity


class Link(wiring.Component):
    """Serves the wire protocol on the byte streams ``rx`` and ``tx``, whatever carries them::

        rx ─▶ Receiver ─▶ RequestQueue ─▶ Feeder ─▶ core ─▶ Replier ─▶ Sender ─▶ tx

    ``core`` has the members of :func:`spikefold.hdl.ports.core_ports`, and becomes a submodule.
    Requests can arrive while earlier ones run and are answered. ``error`` is high if a frame was
    dropped since the host's last restart.
    """

    def __init__(
        self, *, capacity: Capacity, link: LinkCapacity, clock_hz: int, core: wiring.Component
    ) -> None:
        if (
            link.port_bits != capacity.port_bits
            or link.longest_transfer < capacity.longest_transfer
        ):
            raise OptionError(
                f"the core needs a link with {capacity.port_bits}-bit ports that carries "
                f"{capacity.longest_transfer} bytes at once. Size it with LinkCapacity.serving."
            )
        self._identity = Identity(capacity=capacity, link=link, clock_hz=clock_hz)
        self._core = core
        super().__init__(
            {"rx": In(stream.Signature(8)), "tx": Out(stream.Signature(8)), "error": Out(1)}
        )

    def elaborate(self, platform: None) -> Module:
        m, link = Module(), self._identity.link
        m.submodules.receiver = receiver = Receiver()

        # The host can reset all but the receiver, so a core that hangs never silences the board.
        m.domains.served = served = ClockDomain(local=True)
        restarting = Signal(init=1)
        m.d.sync += restarting.eq(receiver.restart)
        m.d.comb += [served.clk.eq(ClockSignal()), served.rst.eq(restarting)]
        restartable = DomainRenamer(served.name)
        m.submodules.queue = queue = restartable(RequestQueue(link))
        m.submodules.feeder = feeder = restartable(Feeder(link))
        m.submodules.core = core = restartable(self._core)
        m.submodules.replier = replier = restartable(Replier(self._identity))
        m.submodules.sender = sender = restartable(Sender())

        wiring.connect(m, wiring.flipped(self.rx), receiver.rx)
        wiring.connect(m, receiver.frame, queue.frame)
        wiring.connect(m, queue.oldest, feeder.oldest)
        wiring.connect(m, feeder.program, core.program)
        wiring.connect(m, feeder.sample, core.sample)
        wiring.connect(m, feeder.request, replier.request)
        wiring.connect(m, core.result, replier.result)
        wiring.connect(m, replier.reply, sender.message)
        wiring.connect(m, sender.tx, wiring.flipped(self.tx))
        m.d.comb += [
            replier.sample_fed.eq(core.sample.tvalid & core.sample.tready & core.sample.tlast),
            replier.counters.eq(Cat(core.latency_cycles, core.interval_cycles)),
            core.clear_counters.eq(feeder.request.begin),
            self.error.eq(queue.dropped),
        ]
        return m
