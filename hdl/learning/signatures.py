"""What the parts of the plastic layer tell one another."""

from amaranth import signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.network.plastic import MOST_GAIN
from spikefold.program.learning.commands import LEARN
from spikefold.program.learning.shape import Shape
from spikefold.program.widths import address_bits

COMMAND = data.StructLayout(LEARN)


def context(shape: Shape) -> dict[str, wiring.Member]:
    """The members that hold still through a sample, and ``updating``, which does through a pass."""
    return {
        "settings": In(data.StructLayout(shape.setting_fields)),
        "command": In(COMMAND),
        "updating": In(1),
    }


def values(shape: object) -> wiring.Signature:
    """At most one a cycle, with no back-pressure."""
    return wiring.Signature({"valid": Out(1), "value": Out(shape)})


def target_shape(shape: Shape) -> object:
    """The part of a target above the guard bits: an amplified signal, and some of the dither."""
    return signed(shape.signal_bits + MOST_GAIN + 2)


def step(shape: Shape) -> data.StructLayout:
    """One row's visit. ``ends`` marks the last of a pass."""
    flags = ("valid", "ends", "first_chunk", "last_chunk")
    return data.StructLayout(
        dict.fromkeys(flags, 1)
        | {
            "row": address_bits(shape.plastic_rows),
            "bank": range(shape.plastic_banks),
            "prototype": range(shape.prototypes),
        }
    )
