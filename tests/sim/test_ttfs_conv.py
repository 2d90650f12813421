"""The TTFS core with spike memory against the golden model."""

import random
from dataclasses import replace

import pytest

from spikefold.program.ttfs import TtfsCapacity
from tests.conv_networks import random_conv_network
from tests.networks import random_network
from tests.sim.test_ttfs_core import check


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_on_random_cores(seed, tmp_path):
    rng = random.Random(seed)
    time_bits, banks = rng.choice((1, 3, 4, 4, 4, 6, 8)), 1 << seed % 4
    network = random_conv_network(seed, weight_bits=rng.randint(2, 8), time_bits=time_bits)
    capacity = TtfsCapacity.holding(
        [network],
        lanes=banks * rng.randint(1, max(16 // banks, 3)),
        banks=banks,
        port_bits=64 if banks == 8 else rng.choice((32, 64)),
    )
    check(replace(capacity, lut_ram=seed // 4 % 2), network, tmp_path)


def test_other_networks_run_on_the_same_core(tmp_path):
    networks = [
        random_conv_network(1, time_bits=6),
        random_conv_network(2, weight_bits=3),
        random_network([50, 20, 7], time_bits=2),
    ]
    capacity = TtfsCapacity.holding(networks, lanes=8, banks=2)
    for network in networks:
        check(capacity, network, tmp_path)
