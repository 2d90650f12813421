"""What the plastic layer takes, in cycles and of an FPGA. The LUTs are fitted to nextpnr's."""

from spikefold.network.plastic import Plastic
from spikefold.program.chip import Family, Resources
from spikefold.program.learning.shape import UPDATE_LANES, Shape

_PIPELINE = 24
_CELLS_A_LUT = 2.1  # On the iCE40, where each of the pipelines' flip-flops takes a cell too.
_LUT_RAM_BITS = 4096  # About where synthesis turns to block RAM.


def typical_latency(layer: Plastic, shape: Shape, arrived: float) -> float:
    """``arrived`` is the cycle in which the layer has the last of its inputs. They come at most one
    a cycle, and each chunk is compared with the prototypes as soon as it is whole."""
    chunks = -(-layer.fan_in // shape.chunk)
    behind = (chunks - 1) * max(layer.prototypes + 1 - shape.chunk, 3)
    return (
        arrived
        + behind
        + -layer.fan_in % shape.chunk
        + layer.prototypes
        + layer.outputs
        + _PIPELINE
    )


def cycle_bound(layer: Plastic, shape: Shape) -> int:
    """The sample and its teacher come a code a cycle, and then all is swept three times."""
    slices = -(-layer.fan_in // UPDATE_LANES) + shape.plastic_banks
    sweep = slices * (layer.prototypes + _PIPELINE)
    return (
        (shape.sample_beats + 1) * shape.codes_per_beat
        + 2 * layer.prototypes
        + 3 * sweep
        + 4 * _PIPELINE
    )


def resources(shape: Shape, family: Family) -> Resources:
    luts = 600 + shape.chunk * 4 * (shape.signal_bits + 2)
    luts += UPDATE_LANES * shape.synapse_bits * (9 + shape.plastic_banks // 2)
    rams = family.rams(shape.plastic_rows, shape.plastic_banks * shape.slice_bits)
    rams += family.rams(2 * shape.prototypes, shape.score_bits)
    inputs = (shape.plastic_inputs, shape.signal_bits)
    for rows, bits in (inputs, inputs, (shape.prototypes, 2)):
        if family.has_lut_ram and rows * bits < _LUT_RAM_BITS:
            luts += rows * max(bits, 4) // 8
        else:
            rams += family.rams(rows, bits)
    return Resources(luts=luts if family.has_lut_ram else round(luts * _CELLS_A_LUT), rams=rams)
