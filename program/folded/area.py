"""What the folded core takes of an FPGA. The LUT counts are fitted to nextpnr's."""

from spikefold.program.chip import ICE40, SPRAM_BITS, Family, Resources
from spikefold.program.folded.shape import LUT_RAM_DEPTH, Memory, Shape

_LUTS_EACH = {
    # Control; then for each bit of the scaler, of the lanes' sums and taps, of the scanned codes,
    # of the weights to choose among, and of a second LUT RAM of taps.
    "ice40": (330, 7.2, 5.5, 2.5, 0.8, 0.0),
    "ecp5": (470, 0.0, 3.8, 0.0, 0.95, 4.7),
    "gowin": (360, 0.0, 3.8, 0.0, 0.95, 4.7),
}
_LEAST_ICE40_PRODUCT = 11  # In bits. Yosys makes a narrower multiplier of LUTs.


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
    narrow = family == ICE40 and shape.weight_bits + shape.state_bits < _LEAST_ICE40_PRODUCT
    return Resources(
        luts=_luts(shape, family),
        rams=sum(family.rams(rows, bits) for bits, rows in blocks),
        sprams=shape.spram * shape.sections * -(-word_bits // SPRAM_BITS),
        dsps=3 + (0 if narrow else shape.lanes),
    )


def _luts(shape: Shape, family: Family) -> int:
    tap_bits = shape.memories[Memory.TAPS][0]
    deep_taps = shape.in_lut_ram(shape.tap_rows) and shape.tap_rows > LUT_RAM_DEPTH
    amounts = (
        1,
        shape.sum_bits,
        shape.lanes * shape.sum_bits + tap_bits,
        (shape.scanned > 1) * shape.scanned * shape.time_bits,
        (shape.sections * shape.rows_per_word - 1) * shape.lanes * shape.weight_bits,
        deep_taps * tap_bits,
    )
    return round(sum(n * each for n, each in zip(amounts, _LUTS_EACH[family.name], strict=True)))
