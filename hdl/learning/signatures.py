"""What the parts of the plastic layer tell one another."""

from amaranth import signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.network.plastic import MOST_GAIN
from spikefold.program.learning.capacity import LearningCapacity
from spikefold.program.learning.commands import LEARN
from spikefold.program.widths import address_bits

COMMAND = data.StructLayout(LEARN)


def context(capacity: LearningCapacity) -> dict[str, wiring.Member]:
    """The members that hold still through a sample, and ``updating``, which does through a pass."""
    return {
        "settings": In(data.StructLayout(capacity.setting_fields)),
        "command": In(COMMAND),
        "updating": In(1),
    }


def values(capacity: object) -> wiring.Signature:
    """At most one a cycle, with no back-pressure."""
    return wiring.Signature({"valid": Out(1), "value": Out(capacity)})


def target_shape(capacity: LearningCapacity) -> object:
    """The part of a target above the guard bits: an amplified signal, and some of the dither."""
    return signed(capacity.signal_bits + MOST_GAIN + 2)


def step(capacity: LearningCapacity) -> data.StructLayout:
    """One row's visit. ``ends`` marks the last of a pass."""
    flags = ("valid", "ends", "first_chunk", "last_chunk")
    return data.StructLayout(
        dict.fromkeys(flags, 1)
        | {
            "row": address_bits(capacity.plastic_rows),
            "bank": range(capacity.plastic_banks),
            "prototype": range(capacity.prototypes),
        }
    )
