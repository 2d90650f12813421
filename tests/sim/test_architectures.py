"""Random torch models, all the way through conversion and the planner to the RTL."""

import numpy as np
import pytest

import spikefold as sf
from spikefold.sim.rig import Rig
from spikefold.sim.scoreboard import Trial, score
from tests.architectures import random_model


@pytest.mark.parametrize("seed", range(6))
def test_the_rtl_equals_the_golden_model(seed, tmp_path):
    model, x = random_model(seed)
    network = sf.convert(model, x[:96], weight_bits=4 + seed % 3, time_bits=(4, 3, 5)[seed % 3])
    assert np.ptp(network.run(x[:2]), axis=0).any()
    board = "ulx3s-25f" if seed % 2 else "icebreaker"
    design = sf.generate(network, board=board, out=tmp_path / "design", lanes=8)
    rig = Rig(design.folder / "rtl/core.v", design.manifest.capacity, tmp_path, "icarus")
    trials = [Trial("samples", network, network.encoding.encode(x[:2]))]
    journal = rig.run(trials)
    assert len(journal.answers[0]) == 2
    assert not list(score(trials, journal))
