"""What the plastic layer takes, in cycles and of an FPGA. The LUTs are fitted to nextpnr's."""

from spikefold.network.plastic import Plastic
from spikefold.program.chip import Resources
from spikefold.program.families import Family
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity

_PIPELINE_CYCLES = 24
_CONTROL_LUTS = 600
_LUT_RAM_BITS = 4096  # Synthesis puts a memory of about this size or more in block RAM.


def latency(layer: Plastic, capacity: LearningCapacity, arrived: float) -> float:
    """The cycle of the last result, if the layer's last input comes in cycle ``arrived``.

    Inputs come at most one a cycle. Each chunk is compared with the prototypes once it is whole.
    """
    chunks = -(-layer.fan_in // capacity.chunk)
    backlog = (chunks - 1) * max(layer.prototypes + 1 - capacity.chunk, 3)
    return (
        arrived
        + backlog
        + -layer.fan_in % capacity.chunk
        + layer.prototypes
        + layer.outputs
        + _PIPELINE_CYCLES
    )


def cycle_bound(layer: Plastic, capacity: LearningCapacity) -> int:
    """The worst case: a code a cycle of sample and teacher, and three sweeps of all weights."""
    slices = -(-layer.fan_in // UPDATE_LANES) + capacity.plastic_banks
    sweep = slices * (layer.prototypes + _PIPELINE_CYCLES)
    return (
        (capacity.sample_beats + 1) * capacity.codes_per_beat
        + 2 * layer.prototypes
        + 3 * sweep
        + 4 * _PIPELINE_CYCLES
    )


def resources(capacity: LearningCapacity, family: Family) -> Resources:
    distances = capacity.chunk * 4 * (capacity.signal_bits + 2)
    updates = UPDATE_LANES * capacity.synapse_bits * (9 + capacity.plastic_banks // 2)
    luts = _CONTROL_LUTS + distances + updates
    rams = family.rams(capacity.plastic_rows, capacity.plastic_banks * capacity.slice_bits)
    rams += family.rams(2 * capacity.prototypes, capacity.score_bits)
    inputs = (capacity.plastic_inputs, capacity.signal_bits)
    # This sample's inputs, the last sample's, and the teacher's values.
    for rows, bits in (inputs, inputs, (capacity.prototypes, 2)):
        if family.has_lut_ram and rows * bits < _LUT_RAM_BITS:
            luts += rows * max(bits, 4) // 8
        else:
            rams += family.rams(rows, bits)
    return Resources(luts=round(luts * family.plastic_luts_factor), rams=rams)
