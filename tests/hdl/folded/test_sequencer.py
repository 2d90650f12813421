import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.sequencer import Sequencer
from tests.hdl.bench import reset, start
from tests.hdl.folded.timeline import given_shape, load, packed, play, run_on_shape

WATCHED = (
    "admit",
    "operation_row",
    "operation_replay",
    "operation_tap",
    "operation_ends_node",
    "operation_ends_layer",
)


async def watch(dut, cycles):
    return dict(zip(WATCHED, map(np.array, await play(dut, cycles, *WATCHED)), strict=True))


@cocotb.test()
async def steps_through_three_layers(dut):
    await start(dut)
    shape = given_shape()
    layers = [(4, 0, 0, 1, 0), (2, 0, 2, 1, 0), (1, 4, 4, 0, 1)]
    await load(dut, "write", [packed(layer, shape.layer_fields.values()) for layer in layers])
    await reset(dut)
    assert (await watch(dut, [{}] * 8))["admit"].sum() == 1

    arrivals = [
        {"arrivals_valid": 1},
        {"arrivals_valid": 0},
        {"arrivals_valid": 1},
        {"arrivals_last": 1},
    ]
    seen = await watch(dut, [*arrivals, {"arrivals_valid": 0, "arrivals_last": 0}, *[{}] * 30])
    tiles = -(-5 // shape.lanes)
    assert seen["operation_row"][[0, 2, 3]].tolist() == [0, 1, 2]
    assert seen["operation_row"][seen["operation_replay"] == 1].tolist() == [0, 1, 2] * (tiles - 1)
    ends = np.flatnonzero(seen["operation_ends_node"])
    assert np.diff(ends).tolist() == [2 if node % shape.lanes else 3 for node in range(1, 5)]
    assert np.flatnonzero(seen["operation_ends_layer"]).tolist() == [ends[-1]]
    assert not seen["operation_tap"].any()

    for rows, nodes in (([0, 1, 2, 3], 3), ([4, 5], 2), ([], 0)):
        seen = await watch(dut, [{"drives_last": 1}, {"drives_last": 0}, *[{}] * 30])
        assert seen["operation_row"][seen["operation_tap"] == 1].tolist() == rows * nodes
        assert seen["operation_row"][seen["operation_ends_node"] == 1].tolist() == rows[-1:] * nodes
        assert seen["operation_ends_layer"].sum() == bool(nodes)
        assert not seen["operation_replay"].any() and not seen["admit"].any()


@pytest.mark.parametrize("changes", [{}, {"lanes": 2, "block_cycles": 2, "lut_ram": 1}], ids=str)
def test_sequencer(changes, tmp_path):
    run_on_shape(Sequencer, __name__, tmp_path, **changes)
