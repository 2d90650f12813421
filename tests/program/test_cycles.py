"""The TTFS core's cycle model against its RTL."""

import numpy as np
import pytest

import spikefold as sf
from spikefold.program.capacity import core_for
from spikefold.program.ttfs.cycles import timeline
from tests.conv_networks import random_conv_network
from tests.networks import random_codes, random_network
from tests.stepping_networks import stepping


@pytest.mark.parametrize(
    ("networks", "board", "tolerance"),
    [
        ([random_network([90, 21, 9, 13], time_bits=t, seed=t) for t in (2, 6)], "icebreaker", 0),
        ([stepping(random_network([70, 30, 5], time_bits=1), 6, 1)], "ulx3s-25f", 0.02),
        ([random_conv_network(seed) for seed in (20, 21, 22, 23)], "ulx3s-25f", 0.02),
    ],
    ids=["dense", "steps", "convolutions"],
)
def test_latency(networks, board, tolerance, tmp_path):
    capacity = sf.generate(networks, board=board, out=tmp_path, lanes=8, banks=2).manifest.capacity
    with sf.connect(f"sim:{tmp_path}") as device:
        for network in networks:
            device.load(network)
            x = random_codes(network, 6).astype(np.float32)
            counted = []
            for sample in x:
                device.run(sample[np.newaxis])
                counted.append(device.latency_cycles)
            model = timeline(capacity, network, x)
            assert model.latency.mean() == pytest.approx(np.mean(counted), rel=tolerance)
            assert max(counted) < core_for(capacity).cycle_bound(network)
