import pytest

from bench.rival.core import MacCore
from spikefold.hdl.cores import make_core
from spikefold.hdl.verilog import to_verilog
from spikefold.sim.verification import verify
from tests.networks import random_codes, random_network


# 40 lanes make a tile wait for the one before, and 8 send the outputs as two tiles.
@pytest.mark.parametrize(
    ("lanes", "banks", "dsps", "sizes"), [(40, 2, 6, (37, 83, 6)), (8, 4, 0, (20, 9, 5, 11))]
)
def test_the_rival_equals_the_golden_model(tmp_path, lanes, banks, dsps, sizes):
    network, verilog = random_network(sizes), tmp_path / "core.v"
    capacity = MacCore.holding([network], lanes=lanes, banks=banks, dsps=dsps)
    verilog.write_text(to_verilog(make_core(capacity), "spikefold_core"))
    x = random_codes(network, 3).astype(float)
    result = verify(verilog, capacity, network, x, workdir=tmp_path)
    assert (result.samples, result.mismatches) == (3, 0), str(result)
