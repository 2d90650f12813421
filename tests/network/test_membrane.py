"""Tests the golden model's membranes against a model of one neuron, and against the frameworks."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import snntorch
import torch
from spikingjelly.activation_based import neuron
from torch.nn import functional

from spikefold.network import INPUT, Encoding, Network, load
from spikefold.network.conv import Branch, Pool
from spikefold.network.errors import ModelError
from spikefold.network.layer import Layer
from spikefold.network.neurons import RESETS, LeakyIntegrator, Lif
from spikefold.network.ttfs import dense_layer
from spikefold.network.widths import MEMBRANE_BITS

STEPS, TOP = 12, 2 ** (MEMBRANE_BITS - 1)


def one_neuron(charges, decay, threshold=None, reset="none", strict=False):
    results, kept = [], 0
    for charge in charges:
        membrane = min(max(kept + 16 * int(charge), -TOP), TOP - 1)
        level = math.inf if threshold is None else 16 * int(threshold)
        fires = membrane > level if strict else membrane >= level
        results.append(membrane if threshold is None else int(fires))
        if fires:
            membrane = {"hard": 0, "soft": membrane - level}.get(reset, membrane)
        kept = math.floor(Fraction(membrane * int(decay), 4096) + Fraction(1, 2))
        kept -= level if fires and reset == "late" else 0
    return results


def dense(kind=Lif, steps=STEPS, biases=(0, 1, 2, 3, -1, 5, 60_000, -60_000), **changes):
    rng = np.random.default_rng(0)
    weights = rng.integers(-8, 8, (8, 6))
    fields = {"steps": steps, "decays": np.array([4096, 3840, 2048, 1, 0, 4095, 4096, 4096])}
    if kind is Lif:
        fields |= {"thresholds": rng.integers(1, 12, 8), "reset": "hard", "strict": False}
    layer = {"name": "fc", "inputs": (INPUT,), "weight_bits": 4}
    return dense_layer(**layer, weights=weights, biases=biases, neuron=kind(**fields | changes))


def network_of(node, frame=(6,)):
    encoding = Encoding(shape=(node.time_steps, *frame), window=1, low=0, step=1)
    return Network(encoding=encoding, nodes=(node,), steps=node.time_steps, sequence=True)


def frames(*shape):
    return np.random.default_rng(1).integers(0, 2, shape).astype(np.float32)


def by_neuron(node, x):
    """The charges and the results, both ``[samples, neurons, steps]``."""
    results = network_of(node).trace(x)["fc"].reshape(len(x), node.time_steps, -1)
    return (x @ node.weights.T + node.biases).swapaxes(1, 2), results.swapaxes(1, 2)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("reset", RESETS)
def test_spikes_follow_the_rules_step_by_step(reset, strict):
    node = dense(reset=reset, strict=strict)
    charges, got = by_neuron(node, frames(9, STEPS, 6))
    for sample, n in np.ndindex(got.shape[:2]):
        expected = one_neuron(
            charges[sample, n], node.neuron.decays[n], node.neuron.thresholds[n], reset, strict
        )
        assert got[sample, n].tolist() == expected


def test_a_leaky_readout_gives_its_membrane_and_saturates():
    node = dense(LeakyIntegrator)
    charges, got = by_neuron(node, frames(4, STEPS, 6))
    for sample, n in np.ndindex(got.shape[:2]):
        assert got[sample, n].tolist() == one_neuron(charges[sample, n], node.neuron.decays[n])
    assert (got.min(), got.max()) == (-TOP, TOP - 1)


def leaky(reset):
    return lambda decay: snntorch.Leaky(decay, 6.0, reset_mechanism=reset, init_hidden=True)


def jelly(v_reset):
    common = {"v_threshold": 6.0, "v_reset": v_reset}
    return lambda decay: (
        neuron.IFNode(**common) if decay == 1 else neuron.LIFNode(2.0, False, **common)
    )


# Neither decay causes any rounding.
@pytest.mark.parametrize(("decay", "steps"), [(1.0, 30), (0.5, 5)])
@pytest.mark.parametrize(
    ("reset", "strict", "make"),
    [
        ("late", True, leaky("subtract")),
        ("hard", True, leaky("zero")),
        ("none", True, leaky("none")),
        ("hard", False, jelly(0.0)),
        ("soft", False, jelly(None)),
    ],
)
def test_spikes_equal_the_frameworks(reset, strict, make, decay, steps):
    rules = {"decays": np.full(8, int(4096 * decay)), "thresholds": np.full(8, 6)}
    node = dense(steps=steps, reset=reset, strict=strict, biases=np.arange(8), **rules)
    charges, got = by_neuron(node, frames(40, steps, 6))
    theirs = make(decay)
    expected = torch.stack([theirs(step) for step in torch.tensor(charges).unbind(2)], dim=2)
    assert np.array_equal(got, expected) and 0.1 < got.mean() < 0.9


def test_a_pool_fires_if_any_of_its_neurons_does():
    weights = np.random.default_rng(0).integers(-8, 8, (3, 2, 3, 3))
    node = Layer(
        name="conv",
        inputs=(INPUT,),
        weight_bits=4,
        branches=(Branch(kernel=(3, 3), padding=(1, 1), view=(2, 6, 6), weights=weights),),
        biases=np.zeros((3, 1, 1), int),
        size=(6, 6),
        pool=Pool(kernel=(2, 2), stride=(2, 2), size=(3, 3)),
        neuron=Lif(
            steps=4, decays=np.full(3, 4096), thresholds=np.full(3, 20), reset="soft", strict=False
        ),
    )
    network, x = network_of(node, (2, 6, 6)), frames(5, 4, 2, 6, 6)
    theirs, kernel = neuron.IFNode(20.0, None), torch.tensor(weights).float()
    fired = [theirs(functional.conv2d(f, kernel, padding=1)) for f in torch.tensor(x).unbind(1)]
    pooled = torch.stack([functional.max_pool2d(each, 2) for each in fired], dim=1)
    assert np.array_equal(network.trace(x)["conv"], pooled.flatten(1))
    assert network.count_spikes(x)["conv"] == (sum(map(torch.sum, fired)), 5 * 4 * 3 * 36)
    assert np.allclose(network.run(x), pooled.mean(dim=1).flatten(1))


def test_a_still_sample_is_shown_at_every_step_and_survives_a_file(tmp_path):
    moving, x = network_of(dense(reset="late", strict=True)), frames(7, 6)
    encoding = replace(moving.encoding, shape=(6,))
    replace(moving, encoding=encoding, sequence=False).save(tmp_path / "still.spk")
    repeated = x[:, None].repeat(STEPS, axis=1)
    assert np.array_equal(load(tmp_path / "still.spk").run(x), moving.run(repeated))


@pytest.mark.parametrize(
    "changes",
    [
        {"reset": "zero"},
        {"decays": np.full(8, 4097)},
        {"decays": np.ones(7, int)},
        {"thresholds": np.zeros(8, int)},
        {"thresholds": np.full(8, 1024)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_impossible_layers_are_refused(changes):
    with pytest.raises(ModelError, match="layer 'fc'"):
        dense(**changes)
