import numpy as np
import pytest
import torch

import spikefold as sf
from bench.rival.core import MacCore
from bench.rows.models import dense_model
from spikefold.boards.catalog import load_board
from spikefold.generation.target import Target
from spikefold.hdl.cores import make_core
from spikefold.hdl.verilog import to_verilog
from spikefold.program.planner import plan
from spikefold.sim.verification import verify


def converted(sizes):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(64, sizes[0])).clip(0).astype(np.float32)
    return sf.convert(dense_model(*sizes), x, weight_bits=4, time_bits=4), x[:3]


# 40 lanes make a tile wait for the one before, and 8 send the outputs as two tiles.
@pytest.mark.parametrize(
    ("lanes", "banks", "dsps", "sizes"), [(40, 2, 6, (37, 83, 6)), (8, 4, 0, (20, 9, 5, 11))]
)
def test_the_rival_equals_the_golden_model(tmp_path, lanes, banks, dsps, sizes):
    (network, x), verilog = converted(sizes), tmp_path / "core.v"
    capacity = MacCore.holding([network], lanes=lanes, banks=banks, dsps=dsps)
    verilog.write_text(to_verilog(make_core(capacity), "spikefold_core"))
    result = verify(verilog, capacity, network, x, workdir=tmp_path)
    assert (result.samples, result.mismatches) == (3, 0), str(result)


def test_a_core_from_outside_the_package_is_planned_generated_and_run(tmp_path):
    network, x = converted((100, 20, 6))
    planned = plan([network], load_board("ulx3s-25f").chip, goal="area", core=MacCore)
    design = sf.Design(Target.checked(board="ulx3s-25f", out=tmp_path).generate(network, planned))
    assert design.manifest.capacity == planned.capacity
    with sf.connect(f"sim:{tmp_path}") as device:
        device.load(network)
        assert np.array_equal(device.run(x), network.run(x))
        assert device.identity.capacity.core == "mac"
        assert planned.cycles[0] == pytest.approx(device.latency_cycles, rel=0.2)
