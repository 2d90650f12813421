import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.weights import InputList, Weights
from tests.hdl.bench import start
from tests.hdl.folded.timeline import given_shape, load, packed, play, run_on_shape


@cocotb.test()
async def replays_what_arrived(dut):
    await start(dut)
    shape = given_shape()
    entries, wait = [(1, 200), (9, 1), (63, 255)], shape.block_cycles
    words = [packed(entry, shape.entry_fields.values()) for entry in entries]
    cycles = [
        *(
            {"arrivals_valid": 1, "arrivals_entry": w, "operation_row": n}
            for n, w in enumerate(words)
        ),
        *({"arrivals_valid": 0, "operation_replay": 1, "operation_row": n} for n in range(3)),
        {"operation_replay": 0, "operation_tap": 1, "operation_row": 40},
        *[{"operation_tap": 0}] * 6,
    ]
    gaps, codes = await play(dut, cycles, "gap", "code")
    assert gaps == [1, 9, 63, *[0] * wait, 1, 9, 63, 1, *[0] * (6 - wait)]
    assert codes[1 + wait :][: 8 + wait] == [200, 1, 255, *[0] * wait, 200, 1, 255, 0, 0]


@cocotb.test()
async def moves_on_by_each_gap(dut):
    await start(dut)
    shape, rng = given_shape(), np.random.default_rng(0)
    rows = rng.integers(-16, 16, (shape.weight_rows, shape.lanes))
    words = rows.reshape(-1, shape.rows_per_word * shape.lanes)
    await load(dut, "write", [packed(word, shape.weight_bits) for word in words])
    gaps = [*rng.integers(0, 6, 40), 0, 0, 0]
    (weights,) = await play(dut, [{"gap": gap} for gap in gaps], "weights")
    expected = [packed(row, shape.weight_bits) for row in rows[np.cumsum(gaps)[:40]]]
    assert weights[1 + shape.block_cycles :][:40] == expected


@pytest.mark.parametrize("cycles", [1, 2])
def test_input_list(cycles, tmp_path):
    run_on_shape(InputList, __name__, tmp_path, "replays_what_arrived", block_cycles=cycles)


@pytest.mark.parametrize(
    "changes",
    [
        {"spram": 1, "section_rows": 8, "weight_bits": 6},
        {"lanes": 3, "section_rows": 32, "block_cycles": 2, "weight_bits": 5},
    ],
    ids=["single-ported", "block"],
)
def test_weights(changes, tmp_path):
    run_on_shape(Weights, __name__, tmp_path, "moves_on_by_each_gap", **changes)
