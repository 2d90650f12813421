"""Random multi-step networks, made from single-step ones."""

from dataclasses import fields, replace

import numpy as np

from spikefold.network import INPUT, Network
from spikefold.network.conv import Conv
from spikefold.network.membrane import DECAY_BITS, RESETS, LeakyReadout, LifConv, LifDense
from spikefold.network.ttfs import Dense, Readout, slope_bits
from spikefold.sim.stimulus import random_codes

STATEFUL = {Dense: LifDense, Conv: LifConv, Readout: LeakyReadout}


def stepping(network, steps, seed=0):
    """Most layers get membranes, with thresholds that keep them firing now and then."""
    rng = np.random.default_rng(seed)
    sequence, encoding = bool(seed % 2), network.encoding
    if sequence:
        encoding = replace(encoding, shape=(steps, *encoding.shape))
    values = {INPUT: random_codes(network.encoding, 16 * steps, seed=seed)}
    nodes = []
    for node in network.nodes:
        inputs = [values[name] for name in node.inputs]
        if type(node) in STATEFUL and rng.random() < 0.8:
            kind, names = STATEFUL[type(node)], {field.name for field in fields(node)}
            shared = {f.name: getattr(node, f.name) for f in fields(kind) if f.name in names}
            decays = rng.choice([0, 1, 2047, 3840, 4095, 1 << DECAY_BITS], node.channels)
            shared |= {"steps": steps, "decays": decays}
            shared["biases"] = rng.integers(-2, 8, node.biases.shape)
            if node.spiking:
                highest = min(2 ** slope_bits(node.weight_bits), 2**node.weight_bits * node.reach)
                shared["thresholds"] = rng.integers(1, max(highest // 8, 2), node.channels)
                shared |= {"reset": str(rng.choice(RESETS)), "strict": bool(rng.integers(2))}
            node = kind(**shared)
        nodes.append(node)
        values[node.name] = node.evaluate(*inputs)
    return Network(encoding=encoding, nodes=tuple(nodes), steps=steps, sequence=sequence)
