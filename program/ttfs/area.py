"""What the TTFS core takes of an FPGA. RAMs are counted; LUTs are a fit to nextpnr's counts."""

from spikefold.network.membrane import MEMBRANE_BITS
from spikefold.program.chip import SPRAM_BITS, SPRAM_ROWS, Family, Resources
from spikefold.program.ttfs.shape import HEAD_FLAGS, Memory, Shape

_LUTS_EACH: dict[str, dict[str, float]] = {
    "ecp5": {
        "core": 418,
        "port": 0.96,
        "rows": 0.0,
        "trees": 1.32,
        "accumulators": 1.08,
        "shifters": 0.91,
        "deep_rams": 1.03,
        "heads": 3.08,
        "neurons": 2.54,
        "output": 1.57,
        "gather": 271,
        "pools": 1.13,
        "membranes": 350,
    },
    "ice40": {
        "core": 394,
        "port": 0.67,
        "rows": 1.12,
        "trees": 0.82,
        "accumulators": 1.05,
        "shifters": 1.19,
        "deep_rams": 1.02,
        "heads": 4.14,
        "neurons": 7.1,
        "output": 1.78,
        "gather": 364,
        "pools": 1.01,
        "membranes": 700,
    },
    "gowin": {
        "core": 390,
        "port": 0.95,
        "rows": 0.0,
        "trees": 1.4,
        "accumulators": 1.05,
        "shifters": 0.93,
        "deep_rams": 0.95,
        "heads": 3.04,
        "neurons": 2.65,
        "output": 1.59,
        "gather": 282,
        "pools": 1.13,
        "membranes": 300,
    },
}
"""The LUTs that each of :func:`parts` takes, by least squares over small and large cores."""


def parts(shape: Shape, family: Family) -> dict[str, float]:
    """How much there is of each kind of logic, mostly in bits."""
    lanes, banks, digits = shape.lanes, shape.banks, len(shape.digit_bits)
    adders = range(1, shape.tree_levels + 1)
    tree = sum((banks >> level) * (shape.weight_bits + level) for level in adders)
    accumulators = shape.lane_slope_bits + 2 * shape.potential_bits + 6
    shifters = shape.shifts * (shape.weight_bits + shape.tree_levels + 4)
    head = 2 * shape.index_bits + HEAD_FLAGS
    output_rows = 0 if shape.output_in_block_ram else max(shape.groups, 2)
    output_rows = -(-output_rows // 16) if shape.lut_ram else output_rows
    return {
        "core": 1,
        "port": shape.port_bits,
        "rows": lanes * banks * shape.weight_bits,
        "trees": lanes * tree,
        "accumulators": lanes * accumulators,
        "shifters": lanes * (shifters + (digits - 1) * shape.potential_bits),
        "deep_rams": sum(
            bits * (_stacked(family, rows, bits) - 1) for bits, rows in _block_rams(shape)
        ),
        "heads": banks * digits * shape.buffers * head,
        "neurons": banks * (shape.charge_bits + shape.time_bits * shape.neuron_fields["slope"]),
        "output": banks * shape.charge_bits * output_rows,
        "gather": shape.gathers,
        "pools": shape.gathers
        * banks
        * shape.charge_bits
        * (1 + (shape.pool_taps > 1) + shape.merges),
        "membranes": banks * (shape.membrane_rows > 0),
    }


def _stacked(family: Family, rows: int, bits: int) -> int:
    """The RAMs that a multiplexer must choose between for each bit."""
    least = family.rams(rows, bits)
    return min(
        -(-rows // depth)
        for depth, width in family.ram_shapes
        if -(-rows // depth) * -(-bits // width) == least
    )


def _block_rams(shape: Shape) -> list[tuple[int, int]]:
    """The (bits, rows) of each memory that is built of block RAMs."""
    memories = [
        memory
        for number, memory in shape.memories.items()
        if number != Memory.SETTINGS and not (shape.spram and number >= Memory.WEIGHTS)
    ]
    lists = shape.banks * len(shape.digit_bits)
    memories += lists * [(shape.index_bits + 1, shape.buffers << shape.index_bits)]
    if not shape.lut_ram:
        memories += lists * shape.buffers * [(2 * shape.index_bits + HEAD_FLAGS, 16)]
    if shape.output_in_block_ram:
        memories.append((shape.banks * shape.charge_bits, shape.groups))
    if shape.gathers:
        memories.append((shape.banks * shape.time_bits, shape.spike_rows))
    if shape.membrane_rows:
        count = shape.banks * MEMBRANE_BITS // shape.membrane_row_bits
        memories += count * [(shape.membrane_row_bits, shape.membrane_rows)]
    return memories


def estimate(shape: Shape, family: Family) -> Resources:
    each = _LUTS_EACH[family.name]
    bits, rows = shape.memories[Memory.WEIGHTS]
    return Resources(
        luts=round(sum(each[part] * amount for part, amount in parts(shape, family).items())),
        rams=sum(family.rams(rows, bits) for bits, rows in _block_rams(shape)),
        sprams=shape.spram * shape.banks * -(-bits // SPRAM_BITS) * -(-rows // SPRAM_ROWS),
        dsps=2 * shape.banks * (shape.membrane_rows > 0),
    )
