"""The link as a whole, round its core."""

from amaranth import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.link.framing import Receiver, Sender
from spikefold.hdl.link.replies import Replier
from spikefold.hdl.link.requests import Feeder, Slots
from spikefold.network.errors import OptionError
from spikefold.program.capacity import Capacity
from spikefold.program.identity import Identity
from spikefold.program.link import LinkCapacity


def link_ports() -> dict[str, wiring.Member]:
    """The line's bytes each way, and whether a frame was dropped since the host connected."""
    return {"rx": In(stream.Signature(8)), "tx": Out(stream.Signature(8)), "error": Out(1)}


class Link(wiring.Component):
    """Serves the wire protocol for ``core``, which has the members of any core and becomes a
    submodule. Its own members are those of :func:`link_ports`.

    ::

        rx ─▶ Receiver ─▶ Slots ─▶ Feeder ─▶ core ─▶ Replier ─▶ Sender ─▶ tx

    Requests arrive while earlier ones run and are answered.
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
        super().__init__(link_ports())

    def elaborate(self, platform: None) -> Module:
        m, link = Module(), self._identity.link
        m.submodules.receiver = receiver = Receiver()

        # The host can reset all but the receiver, so a core that hangs never silences the board.
        m.domains.served = served = ClockDomain(local=True)
        restarting = Signal(init=1)
        m.d.sync += restarting.eq(receiver.restart)
        m.d.comb += [served.clk.eq(ClockSignal()), served.rst.eq(restarting)]
        slots, feeder, replier, sender = (
            Slots(link),
            Feeder(link),
            Replier(self._identity),
            Sender(),
        )
        core = self._core
        parts = {"slots": slots, "feeder": feeder, "core": core}
        for name, part in (parts | {"replier": replier, "sender": sender}).items():
            m.submodules[name] = DomainRenamer(served.name)(part)

        wiring.connect(m, wiring.flipped(self.rx), receiver.rx)
        wiring.connect(m, feeder.program, core.program)
        wiring.connect(m, feeder.sample, core.sample)
        wiring.connect(m, core.result, replier.result)
        wiring.connect(m, replier.o, sender.i)
        wiring.connect(m, sender.tx, wiring.flipped(self.tx))
        for source, sink, names in (
            (receiver, slots, ("byte", "valid", "end", "intact")),
            (slots, feeder, ("waiting", "beat")),
            (feeder, slots, ("rewind", "step", "release")),
            (feeder, replier, ("begin", "status", "claimed", "feeding")),
        ):
            m.d.comb += [getattr(sink, name).eq(getattr(source, name)) for name in names]
        m.d.comb += [
            replier.fed.eq(core.sample.tvalid & core.sample.tready & core.sample.tlast),
            replier.counters.eq(Cat(core.latency_cycles, core.interval_cycles)),
            core.clear_counters.eq(feeder.begin),
            feeder.answered.eq(replier.answered),
            sender.close.eq(replier.answered),
            self.error.eq(slots.dropped),
        ]
        return m
