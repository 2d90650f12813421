"""What the folded core takes of an FPGA. RAMs are counted, and LUTs are fitted to nextpnr's."""

from spikefold.program.chip import Resources, ram_by_name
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


def ram_use(capacity: FoldedCapacity, family: Family) -> dict[str, Resources]:
    memories = capacity.memories
    shallow = [memories[Memory.LAYERS], memories[Memory.TAPS]]
    block_rams = [
        *(("descriptors", bits, rows) for bits, rows in shallow if not capacity.in_lut_ram(rows)),
        ("neurons", *memories[Memory.NODES]),
        ("activation table", *memories[Memory.TABLE]),
        ("inputs", sum(capacity.entry_fields.values()), capacity.inputs),
        ("outputs", capacity.drive_bits + 1, capacity.width),
        *[("delay line", capacity.state_bits, capacity.line_rows)] * capacity.lanes,
    ]
    word_bits = memories[Memory.WEIGHTS][0]
    if capacity.spram:
        weights = Resources(sprams=capacity.sections * -(-word_bits // SPRAM_BITS))
    else:
        weights = Resources(rams=capacity.sections * family.rams(capacity.section_rows, word_bits))
    return ram_by_name(family, block_rams) | {"weights": weights}


def estimate(capacity: FoldedCapacity, family: Family) -> Resources:
    lanes_use_dsps = capacity.weight_bits + capacity.state_bits >= family.least_dsp_bits
    logic = Resources(
        luts=total_luts(parts(capacity), family.folded_luts),
        dsps=3 + lanes_use_dsps * capacity.lanes,
    )
    return sum(ram_use(capacity, family).values(), logic)
