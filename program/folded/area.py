"""What the folded core takes of an FPGA. The LUT counts are fitted to nextpnr's."""

from spikefold.program.chip import SPRAM_BITS, Family, Resources
from spikefold.program.folded.shape import Memory, Shape


def estimate(shape: Shape, family: Family) -> Resources:
    memories = shape.memories
    short = [memories[Memory.LAYERS], memories[Memory.TAPS]]
    blocks = [
        *((bits, rows) for bits, rows in short if not shape.in_lut_ram(rows)),
        memories[Memory.NODES],
        memories[Memory.TABLE],
        (sum(shape.entry_fields.values()), shape.inputs),
        (shape.drive_bits + 1, shape.width),
        *[(shape.state_bits, shape.line_rows)] * shape.lanes,
    ]
    word_bits = memories[Memory.WEIGHTS][0]
    if not shape.spram:
        blocks += [(word_bits, shape.section_rows)] * shape.sections
    return Resources(
        luts=_luts(shape),
        rams=sum(family.rams(rows, bits) for bits, rows in blocks),
        sprams=shape.spram * shape.sections * -(-word_bits // SPRAM_BITS),
        dsps=shape.lanes + 3,
    )


def _luts(shape: Shape) -> int:
    return 600 + 130 * shape.lanes
