"""Tests the integer laws against the float laws and closed forms, and a new layer's first
weights."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import spikefold as sf
from spikefold.network import load
from spikefold.network.errors import DataError, ModelError, OptionError
from spikefold.network.laws import Law, reference
from spikefold.network.prototypes import add_plastic_layer, name_prototypes, vacant, with_layer
from tests.networks import random_network
from tests.plastic_networks import blank_network, plastic_network, stream

CENTRES = np.random.default_rng(0).integers(2, 14, (4, 24))
FIXED = random_network([24, 40, 4])


def clusters(samples, seed=0, spread=1):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 4, samples)
    return np.rint(rng.normal(CENTRES[labels], spread)).clip(0, 15), labels


def starting_at(ticks, **fields):
    network = blank_network(*np.shape(ticks)[::-1], **fields)
    weights = np.rint(np.multiply(ticks, 64)).astype(int)
    return with_layer(network, replace(network.nodes[-1], weights=weights, named=True))


def synapses(network):
    return network.nodes[-1].synapses


def accuracy(network, x, labels):
    return np.mean(network.run(x).argmax(axis=1) == labels)


def test_a_class_scores_minus_the_distance_to_its_nearest_prototype():
    network = plastic_network([30], 9, 4)
    x, _ = stream(network, 50)
    middles = np.floor(synapses(network)) + 0.5
    scores = -(np.abs(x[:, np.newaxis] - middles) - 0.5).sum(axis=2)
    classes = network.nodes[-1].classes
    assert_array_equal(network.run(x).T, [scores[:, classes == c].max(axis=1) for c in range(4)])


@pytest.mark.parametrize("rate", [1 / 8, 1 / 64, 1 / 1024])
@pytest.mark.parametrize("law", [Law.HEBBIAN, Law.DIFFERENTIAL_HEBBIAN])
def test_hebbian_laws_follow_the_float_reference(law, rate):
    x, _ = clusters(1500)
    post = (np.random.default_rng(1).random((1500, 4)) < x[:, :4] / 15).astype(int)
    learned = sf.learn(starting_at(CENTRES), x, signals=post, law=law, rate=rate)
    assert_allclose(synapses(learned), reference(law, CENTRES, x, post, rate=rate), atol=0.35)


def test_with_no_teacher_a_neuron_takes_its_inputs_sign():
    x, _ = clusters(300)
    learned = sf.learn(starting_at(CENTRES, bipolar=True), x, law="hebbian", rate=1 / 16)
    pre = 2 * x - 15
    expected = reference("hebbian", CENTRES, pre, np.sign(pre[:, :4]), rate=1 / 16)
    assert_allclose(synapses(learned), expected, atol=0.1)


@pytest.mark.parametrize("taught", [False, True])
@pytest.mark.parametrize("law", [Law.COMPETITIVE, Law.DIFFERENTIAL_COMPETITIVE])
def test_competitive_laws_follow_the_float_reference(law, taught):
    x, labels = clusters(12, seed=2)
    labels[::3] = (labels[::3] + 1) % 4  # Mistakes, for LVQ to learn from.
    learned = sf.learn(starting_at(CENTRES), x, labels if taught else None, law=law, rate=1 / 8)
    expected = reference(law, CENTRES, x, np.eye(4)[labels] if taught else None, rate=1 / 8)
    assert np.abs(expected - CENTRES).max() > 0.4
    assert_allclose(synapses(learned), expected, atol=0.05)


@pytest.mark.parametrize("rate", [1 / 16, 1 / 1024])
@pytest.mark.parametrize("product", [1, 0, -1])
def test_forgetting_and_the_limits_never_stall(product, rate):
    for spans in (1, 7):
        samples = int(spans / rate)
        x, post = np.full((samples, 1), 15.0), np.full((samples, 1), product)
        learned = sf.learn(starting_at([[9]]), x, signals=post, law="hebbian", rate=rate)
        expected = 15 * product + (9 - 15 * product) * (1 - rate) ** samples
        assert_allclose(synapses(learned), expected, atol=0.05)


@pytest.mark.parametrize("law", [Law.COMPETITIVE, Law.DIFFERENTIAL_COMPETITIVE])
def test_competition_finds_the_centroids(law):
    x, labels = clusters(6000)
    learned = sf.learn(starting_at(CENTRES + 1.5), x, law=law, rate=(1 / 16, 1 / 256))
    assert_allclose(synapses(learned), [x[labels == c].mean(axis=0) for c in range(4)], atol=0.3)


def test_weights_saturate():
    pushed = sf.learn(starting_at([[0, 15], [-7, 15.5]]), [[15.0, 0]], [0], rate=1)
    assert_array_equal(pushed.nodes[-1].weights, [[960, 0], [-1024, 1023]])


def test_a_stream_can_be_cut_and_saved_anywhere(tmp_path):
    x, labels = clusters(200, spread=5)
    first = sf.learn(FIXED, x, labels, prototypes=12)
    for law in ("competitive", "hebbian"):
        sf.learn(first, x[:71], labels[:71], law=law).save(tmp_path / "half.spk")
        resumed = sf.learn(load(tmp_path / "half.spk"), x[71:], labels[71:])
        assert_array_equal(synapses(resumed), synapses(sf.learn(first, x, labels, law=law)))
        assert (resumed.nodes[-1].law, resumed.nodes[-1].updates) == (law, 400)


@pytest.mark.parametrize("law", ["competitive", "hebbian", "differential-competitive"])
def test_a_layer_is_added_and_classifies(law):
    network = sf.learn(FIXED, *clusters(1000), law=law)
    assert [node.kind for node in network.nodes] == ["dense", "plastic"]
    assert synapses(network).shape == (100, 40)
    assert accuracy(network, *clusters(200, seed=1)) > 0.95


def test_labels_come_one_hot_or_with_the_samples():
    x, labels = clusters(50)
    expected = synapses(sf.learn(FIXED, x, labels))
    assert_array_equal(synapses(sf.learn(FIXED, x, np.eye(4)[labels])), expected)
    assert_array_equal(synapses(sf.learn(FIXED, (x, labels.astype(float)))), expected)


def test_clusters_are_named_by_their_votes():
    x, labels = clusters(400)
    unnamed = sf.learn(FIXED, x, prototypes=16, over="input")
    assert unnamed.outputs == 16
    for network in (name_prototypes(unnamed, x, labels), sf.learn(unnamed, x, labels)):
        assert (network.outputs, accuracy(network, *clusters(200, seed=1))) == (4, 1)


@pytest.mark.parametrize("missing", [1, 3])
def test_a_class_can_be_added_later(missing):
    x, labels = clusters(400)
    known = labels != missing
    first = sf.learn(FIXED, x[known], labels[known], prototypes=12, over="input")
    assert missing not in first.run(x).argmax(axis=1)
    later = sf.learn(first, x[~known][:3], labels[~known][:3])
    assert np.bincount(later.nodes[-1].classes).tolist() == [3] * 4
    assert accuracy(later, x, labels) == 1 and not vacant(later.nodes[-1]).any()


def test_samples_sorted_by_class_get_a_warning(caplog):
    x, labels = clusters(200)
    sf.learn(FIXED, x, labels)
    assert not caplog.text
    sf.learn(FIXED, x, np.sort(labels))
    assert "Shuffle" in caplog.text


def test_labels_that_are_names_are_not_dropped_quietly(caplog):
    x, labels = clusters(20)
    assert not sf.learn(FIXED, (x, labels.astype(str))).nodes[-1].named
    assert "Number the classes" in caplog.text


X, LABELS = clusters(10)
PLASTIC = sf.learn(FIXED, X, LABELS, prototypes=50)


@pytest.mark.parametrize(
    ("error", "cause", "options"),
    [
        (OptionError, "one of hebbian", {"law": "oja"}),
        (OptionError, "power of two", {"rate": 0.1}),
        (OptionError, "power of two", {"rate": (1, 1 / 2048)}),
        (OptionError, "from 1/4 to", {"rate": 1, "law": "hebbian", "labels": LABELS}),
        (OptionError, "1 to 4,096", {"prototypes": 10**9}),
        (OptionError, "not 12.0", {"prototypes": 12.0}),
        (OptionError, "power of two", {"rate": np.array([0.5, 0.1])}),
        (OptionError, "input or fc1", {"over": "fc2"}),
        (OptionError, "already has 50", {"network": PLASTIC, "prototypes": 7}),
        (OptionError, "pairs each neuron", {"network": PLASTIC, "law": "hebbian"}),
        (OptionError, "Hebbian laws", {"signals": np.ones((10, 3))}),
        (DataError, "−1, 0 or 1", {"signals": np.full((10, 3), 2), "law": "hebbian"}),
        (DataError, "50 neurons", {"network": PLASTIC, "signals": X * 0, "law": "hebbian"}),
        (DataError, "10 samples", {"labels": LABELS[:9]}),
        (DataError, "must be classes", {"labels": LABELS - 0.5}),
        (DataError, "more prototypes", {"labels": LABELS + 100}),
        (DataError, "one sample", {"x": X[:0]}),
        (DataError, "two samples", {"x": X[:1], "law": "differential-hebbian"}),
        (DataError, "NaN", {"x": X * np.nan}),
    ],
)
def test_refusals(error, cause, options):
    with pytest.raises(error, match=cause):
        sf.learn(**{"network": FIXED, "x": X} | options)


@pytest.mark.parametrize(
    "fields",
    [{"classes": [0, 2, 2]}, {"window": 7}, {"weights": np.full((3, 40), 1024)}, {"law": "oja"}],
    ids=lambda fields: min(fields),
)
def test_a_layer_that_breaks_the_rules_is_refused(fields):
    network = add_plastic_layer(FIXED, 3)
    with pytest.raises(ModelError, match="layer 'plastic'"):
        with_layer(network, replace(network.nodes[-1], **fields))


def test_a_plastic_layer_comes_last_and_only_after_the_ttfs_core():
    with pytest.raises(ModelError, match="one core"):
        replace(PLASTIC, nodes=(*PLASTIC.nodes, FIXED.nodes[-1]))
    with pytest.raises(ModelError, match="one time step"):
        add_plastic_layer(replace(FIXED, steps=2))
