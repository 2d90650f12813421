"""The connections between the parts of the folded core."""

from amaranth import signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from spikefold.program.folded.capacity import FoldedCapacity


def entries(capacity: FoldedCapacity) -> wiring.Signature:
    """A sample's inputs that are not zero. ``last`` is high only together with ``valid``."""
    entry = data.StructLayout(capacity.entry_fields)
    return wiring.Signature({"valid": Out(1), "last": Out(1), "entry": Out(entry)})


def operations(capacity: FoldedCapacity) -> wiring.Signature:
    """What the sequencer tells the datapath to do in this cycle."""
    return wiring.Signature(
        {
            "replay": Out(1),  # Multiply by the stored input in `row`.
            "tap": Out(1),  # Multiply by the delayed states that `row` of the taps selects.
            "row": Out(capacity.step_bits),
            "ends_node": Out(1),  # This operation completes a node's sum.
            "ends_layer": Out(1),  # That node is the layer's last.
            # The rest describe the layer, and hold until its last drive has left the scaler.
            "first_layer": Out(1),
            "moving": Out(1),  # Each node moves the delay line on by one slot.
            "emit": Out(1),  # The drives are the network's results.
        }
    )


def sums(capacity: FoldedCapacity) -> wiring.Signature:
    """Each node's weighted sum. ``last`` marks the last node of a layer.

    ``due`` comes ``block_cycles`` before ``valid``, which is the time to look up the node's gain.
    """
    total = signed(capacity.sum_bits)
    return wiring.Signature({"due": Out(1), "valid": Out(1), "last": Out(1), "total": Out(total)})


def drives(capacity: FoldedCapacity) -> wiring.Signature:
    """Each node's sum after its gain and bias. ``last`` marks the last node of a layer."""
    value = signed(capacity.drive_bits)
    return wiring.Signature({"valid": Out(1), "last": Out(1), "value": Out(value)})


def states(capacity: FoldedCapacity) -> wiring.Signature:
    """The neuron's state. ``valid`` is high in the first cycle of each new value."""
    return wiring.Signature({"valid": Out(1), "value": Out(signed(capacity.state_bits))})
