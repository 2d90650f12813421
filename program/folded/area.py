"""What the folded core takes of an FPGA. RAMs are counted, and LUTs are fitted to nextpnr's."""

from spikefold.program.chip import Resources
from spikefold.program.families import SPRAM_BITS, Family, FoldedParts, total_luts
from spikefold.program.folded.capacity import LUT_RAM_DEPTH, FoldedCapacity, Memory


def parts(capacity: FoldedCapacity) -> FoldedParts:
    """How much the core has of each kind of logic."""
    tap_bits, tap_rows = capacity.memories[Memory.TAPS]
    weight_choices = capacity.sections * capacity.rows_per_word
    return FoldedParts(
        control=1,
        scaler=capacity.sum_bits,
        lanes=capacity.lanes * capacity.sum_bits + tap_bits,
        input_scanner=(capacity.scanned > 1) * capacity.scanned * capacity.time_bits,
        weight_multiplexer=(weight_choices - 1) * capacity.lanes * capacity.weight_bits,
        second_tap_ram=(capacity.in_lut_ram(tap_rows) and tap_rows > LUT_RAM_DEPTH) * tap_bits,
    )


def estimate(capacity: FoldedCapacity, family: Family) -> Resources:
    memories = capacity.memories
    shallow = [memories[Memory.LAYERS], memories[Memory.TAPS]]
    block_rams = [
        *((bits, rows) for bits, rows in shallow if not capacity.in_lut_ram(rows)),
        memories[Memory.NODES],
        memories[Memory.TABLE],
        (sum(capacity.entry_fields.values()), capacity.inputs),
        (capacity.drive_bits + 1, capacity.width),
        *[(capacity.state_bits, capacity.line_rows)] * capacity.lanes,
    ]
    word_bits = memories[Memory.WEIGHTS][0]
    if not capacity.spram:
        block_rams += [(word_bits, capacity.section_rows)] * capacity.sections
    lanes_use_dsps = capacity.weight_bits + capacity.state_bits >= family.least_dsp_bits
    return Resources(
        luts=total_luts(parts(capacity), family.folded_luts),
        rams=sum(family.rams(rows, bits) for bits, rows in block_rams),
        sprams=capacity.spram * capacity.sections * -(-word_bits // SPRAM_BITS),
        dsps=3 + lanes_use_dsps * capacity.lanes,
    )
