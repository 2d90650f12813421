"""Driving a component of the folded core cycle by cycle."""

from cocotb.triggers import RisingEdge

from spikefold.program.folded import FoldedCapacity
from tests.hdl.bench import parameters, run_bench

SMALL = {
    "port_bits": 32,
    "lanes": 1,
    "weight_bits": 8,
    "time_bits": 8,
    "inputs": 64,
    "width": 16,
    "layers": 4,
    "line_rows": 16,
    "tap_rows": 16,
    "node_rows": 64,
    "weight_rows": 128,
    "section_rows": 128,
}


def run_on_shape(component, module, folder, testcase=None, **changes):
    shape = FoldedCapacity(**SMALL | changes)
    run_bench(component(shape), module, folder, testcase=testcase, shape=shape.sizes)


def given_shape():
    return FoldedCapacity.from_sizes(parameters()["shape"])


async def play(dut, cycles, *watched):
    """Set each cycle's inputs, which then hold. Gives each watched port's values, None for X."""
    seen = [[] for _ in watched]
    for inputs in cycles:
        for name, value in inputs.items():
            if hasattr(dut, name):  # An input of no bits is no port.
                port = getattr(dut, name)
                port.value = int(value) % (1 << len(port))
        await RisingEdge(dut.clk)
        for values, name in zip(seen, watched, strict=True):
            bits = str(getattr(dut, name).value)
            values.append(int(bits, 2) if set(bits) <= set("01") else None)
    return seen


async def load(dut, port, rows):
    names = (f"{port}_addr", f"{port}_data", f"{port}_en")
    writes = [dict(zip(names, (row, data, 1), strict=True)) for row, data in enumerate(rows)]
    await play(dut, [*writes, {f"{port}_en": 0}])


def packed(values, widths):
    """Fields as one integer, lowest first. One width serves for all."""
    widths = [widths] * len(values) if isinstance(widths, int) else list(widths)
    return sum(
        int(value) % (1 << width) << sum(widths[:place])
        for place, (value, width) in enumerate(zip(values, widths, strict=True))
    )
