"""The connections between the parts of the plastic layer.

A *pass* goes through all of a sample's inputs, either to find distances or to update weights. It
takes the inputs a *chunk* at a time for distances, and a *slice* of eight at a time for an update.
For each of those it makes a *sweep* over the prototypes, which *visits* one row of weights a cycle.
"""

from amaranth import signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.network.plastic import MOST_GAIN
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity
from spikefold.program.learning.commands import LEARN
from spikefold.program.widths import address_bits

PROGRESS = wiring.Signature(
    {
        "command": Out(data.StructLayout(LEARN)),  # The sample's first beat.
        "stale": Out(1),  # The sample is a repeat, or has come too early, and must not be learned.
        "begin": Out(1),  # Pulses once those two are valid.
        "taken": Out(1),  # High from the sample's last beat on.
    }
)
"""What the gate knows of the present sample."""

TEACHING = wiring.Signature(
    {
        "post": Out(2),  # The prototype's own signal in the learning law: −1, 0 or 1.
        "right": Out(1),  # The prototype is of the sample's class, or no class was given.
    }
)
"""What the teacher says of a visit's prototype, two cycles after the visit."""


def context(capacity: LearningCapacity) -> dict[str, wiring.Member]:
    """The inputs that tell a part of the datapath which layer, sample and pass it works on."""
    return {
        "settings": In(data.StructLayout(capacity.setting_fields)),
        "progress": In(PROGRESS),
        "orders": In(orders(capacity)),
    }


def orders(capacity: LearningCapacity) -> wiring.Signature:
    """What the control unit asks of the datapath."""
    return wiring.Signature(
        {
            "start": Out(1),  # Pulses to start a pass, which the next five members describe.
            "updating": Out(1),  # The pass is an update, and finds no distances.
            "prototype": Out(range(capacity.prototypes)),  # Where each sweep starts.
            "single": Out(1),  # Each sweep visits only that prototype.
            "writing": Out(1),  # The update's new weights are stored.
            "away": Out(1),  # The weights move away from their targets.
            "judging": Out(1),  # Compare the winner's score with its last one and with the rival's.
            "reply": Out(1),  # Pulses to send the result.
            "count": Out(LEARN["step"]),  # The samples learned since a reset or a program packet.
        }
    )


def ranking(capacity: LearningCapacity) -> wiring.Signature:
    """What a pass found. The last three members are valid after four cycles of ``judging``."""
    prototype = range(capacity.prototypes)
    return wiring.Signature(
        {
            "settled": Out(1),  # Pulses when a pass has left the pipelines.
            "winner": Out(prototype),  # The nearest prototype of the right class.
            "rival": Out(prototype),  # The nearest prototype of another class.
            "rose": Out(1),  # The winner scores more than it did on the last sample.
            "fell": Out(1),
            "close": Out(1),  # The rival's score is within the margin of the winner's.
        }
    )


def values(bits: int) -> wiring.Signature:
    """A stream of at most one value a cycle, which the receiver cannot stall."""
    return wiring.Signature({"valid": Out(1), "value": Out(bits)})


HANDOVER = wiring.Signature(
    {
        "full": Out(1),  # The feed has gathered a chunk or a slice.
        "final": Out(1),  # That one is the sample's last.
        "take": In(1),  # The walker takes it, and the feed starts on the next.
    }
)
"""How the feed tells the walker when to sweep."""


def operands(capacity: LearningCapacity) -> wiring.Signature:
    """The inputs of a sweep: a chunk's ``signals``, or the targets for a slice's weights.

    A target is an amplified signal plus the dither, without the guard bits. ``towards`` is for a
    prototype whose own signal is 1, and ``against`` is for one whose signal is −1.
    """
    signals = data.ArrayLayout(signed(capacity.signal_bits + 1), capacity.chunk)
    targets = Out(data.ArrayLayout(signed(capacity.signal_bits + MOST_GAIN + 2), UPDATE_LANES))
    return wiring.Signature({"signals": Out(signals), "towards": targets, "against": targets})


def visits(capacity: LearningCapacity) -> wiring.Signature:
    """The row of weights to read in this cycle. ``ends`` marks the last visit of a pass."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "ends": Out(1),
            "first_chunk": Out(1),
            "last_chunk": Out(1),
            "row": Out(address_bits(capacity.plastic_rows)),
            "bank": Out(range(capacity.plastic_banks)),
            "prototype": Out(range(capacity.prototypes)),
        }
    )


def findings(capacity: LearningCapacity) -> wiring.Signature:
    """What the synapses found in a row, ``distance_cycles`` after its visit."""
    return wiring.Signature(
        {
            "distance": Out(range(capacity.chunk << (capacity.signal_bits + 1))),
            "weight": Out(signed(capacity.synapse_bits)),  # The one that a read command asks for.
            "opens_class": Out(1),  # The prototype is the first of its class.
        }
    )
