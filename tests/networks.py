"""Random integer networks for tests."""

from spikefold.sim import stimulus
from spikefold.sim.stimulus import random_network

__all__ = ["random_codes", "random_network"]


def random_codes(network, samples, seed=0, density=0.5):
    return stimulus.random_codes(network.encoding, samples, seed, density)
