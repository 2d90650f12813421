"""The ports that every core has, so that the link and the benches need not know which it is."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from spikefold.program.capacity import OUTPUT_BITS

COUNTER_BITS = 32


class AxiStream(wiring.Signature):
    """AXI4-Stream, seen from the sender."""

    def __init__(self, width: int) -> None:
        super().__init__({"tdata": Out(width), "tlast": Out(1), "tvalid": Out(1), "tready": In(1)})


def core_ports(port_bits: int) -> dict[str, wiring.Member]:
    """A core's members.

    program
        Packets of memory rows. A packet abandons any sample in progress.
    sample
        Packed input codes, with ``tlast`` on each sample's last beat.
    result
        One signed output a beat, with ``tlast`` on each sample's last.
    latency_cycles
        The sum over samples of the cycles from first input beat to last output beat, inclusive.
    interval_cycles
        The cycles from one sample's last output beat to the next one's, summed over the samples
        that were offered before their predecessor had left.
    clear_counters
        Zeroes both. They follow the streams by three cycles, and wrap.
    """
    return {
        "program": In(AxiStream(port_bits)),
        "sample": In(AxiStream(port_bits)),
        "result": Out(AxiStream(OUTPUT_BITS)),
        "latency_cycles": Out(COUNTER_BITS),
        "interval_cycles": Out(COUNTER_BITS),
        "clear_counters": In(1),
    }
