"""What the TTFS core takes of an FPGA. The LUT counts are fitted to nextpnr's."""

from spikefold.program.chip import SPRAM_BITS, SPRAM_ROWS, Family, Resources
from spikefold.program.ttfs.shape import HEAD_FLAGS, Memory, Shape


def estimate(shape: Shape, family: Family) -> Resources:
    rams = sprams = 0
    for number, (bits, rows) in shape.memories.items():
        if shape.spram and number >= Memory.WEIGHTS:
            sprams += -(-bits // SPRAM_BITS) * -(-rows // SPRAM_ROWS)
        else:
            rams += family.rams(rows, bits)
    if shape.gathers:
        rams += family.rams(shape.spike_rows, shape.banks * shape.time_bits)
    lists = shape.banks * len(shape.digit_bits)
    rams += lists * family.rams(shape.buffers << shape.index_bits, shape.index_bits + 1)
    if not family.has_lut_ram:
        rams += lists * shape.buffers * family.rams(16, 2 * shape.index_bits + HEAD_FLAGS)
        rams += family.rams(shape.groups, shape.banks * shape.charge_bits)
    return Resources(luts=_luts(shape, family), rams=rams, sprams=sprams)


def _luts(shape: Shape, family: Family) -> int:
    lane = (
        (shape.banks - 1) * (shape.weight_bits + 4)
        + shape.lane_slope_bits
        + 2 * shape.potential_bits
        + 4
    )
    return shape.lanes * lane + shape.banks * 400 + 400
