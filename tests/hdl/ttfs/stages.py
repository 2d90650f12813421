"""What the benches of the TTFS core's stages share."""

from cocotb.triggers import RisingEdge

from spikefold.program.ttfs import TtfsCapacity
from tests.hdl.bench import parameters, read, run_bench, start


def shaped(**changes):
    widths = {"port_bits": 32, "weight_bits": 4, "time_bits": 4, "code_bits": 4}
    rows = {"fan_in": 64, "reach": 64, "weight_rows": 64, "neuron_rows": 16}
    return TtfsCapacity(**{"lanes": 6, "banks": 2} | widths | rows | changes)


def with_memory(**changes):
    rows = {"input_rows": 40, "hidden_rows": 24, "gather_rows": 2, "pattern_rows": 16}
    return shaped(**rows | changes)


def run_stage(stage, shape, module, tmp_path, testcase):
    run_bench(stage, module, tmp_path, testcase=testcase, shape=shape.sizes)


async def begin(dut):
    await start(dut)
    return TtfsCapacity.from_sizes(parameters()["shape"])


async def step(dut, **inputs):
    """Drive some inputs for one cycle. Afterwards, outputs read as they were in that cycle."""
    for name, value in inputs.items():
        if hasattr(dut, name):  # An input of no bits is no port.
            getattr(dut, name).value = int(value)
    await RisingEdge(dut.clk)


def join(values, bits):
    return sum((int(value) % (1 << bits)) << place * bits for place, value in enumerate(values))


def split(signal, count, signed=False):
    bits, word = len(signal) // count, read(signal)
    values = [word >> place * bits & (1 << bits) - 1 for place in range(count)]
    return [value - (value >> bits - 1 << bits) * signed for value in values]


def record(fields, **values):
    word = 0
    for name, bits in reversed(fields.items()):
        word = word << bits | int(values.get(name, 0)) % (1 << bits)
    return word
