import functools
import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import spikefold as sf
from spikefold.data import accuracy
from spikefold.network.spk import serialize
from spikefold.nn import FoldedNet, train
from spikefold.quantize.judging.comparison import Reading
from spikefold.quantize.judging.standard import Standard
from spikefold.quantize.tuning import Lessons, verdict
from spikefold.quantize.tuning.trainer import Trainer
from tests.networks import random_network
from tests.quantize.models import outputs
from tests.spikefold.user import shell, write_model

USUAL = {"weight_bits": 4, "time_bits": 4}
NARROW = {"weight_bits": 2, "time_bits": 2}
FREE = {"spikes": 1, "work": 1}
CLASSIFIER = Standard(task="classifier", aims=(), reading=Reading())


def samples(count, seed=0):
    """Make noisy 6×6 pictures of four patterns, in which many pixels are redundant."""
    rng = np.random.default_rng(seed)
    patterns, y = np.random.default_rng(9).random((4, 1, 6, 6)), rng.integers(0, 4, count)
    return (patterns[y] + rng.normal(0, 0.6, (count, 1, 6, 6))).clip(0, 1).astype(np.float32), y


def quantities(x):
    """Make two regression targets, which are centred and in different units."""
    return np.stack([x[:, 0, 0].sum(1) - 3, 3 * (x[:, 0, 1:3].sum((1, 2)) - 6)], axis=1)


X, Y = samples(2000)
TEST = samples(3000, seed=1)
TARGETS = quantities(X)


@functools.cache
def model(kind="dense"):
    if kind == "softmax":
        return nn.Sequential(model(), nn.Softmax(1))
    torch.manual_seed(0)
    size = {"binary": 1, "regression": 2}.get(kind, 4)
    first = (nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) if kind == "conv" else ()
    module = nn.Sequential(*first, nn.Flatten(), nn.Linear(36, 24), nn.ReLU(), nn.Linear(24, size))
    y, loss = {
        "binary": (Y[:, None] % 2.0, functional.binary_cross_entropy_with_logits),
        "regression": (TARGETS, functional.mse_loss),
    }.get(kind, (Y, functional.cross_entropy))
    x, y = torch.tensor(X[:1500]), torch.tensor(y[:1500])
    train(module, x, y, epochs=10, batch=50, rate=0.02, decay=0, loss=loss)
    return module


def tuned(kind="dense", data=(X, Y), calibration=X[:256], **options):
    settings = USUAL | {"epochs": 4, "batch": 32} | options
    return sf.convert(model(kind), calibration, train=data, **settings)


def rms_error(got, wanted):
    return np.sqrt(np.mean(((got - wanted) / wanted.std(axis=0)) ** 2))


def same_integers(a, b):
    return np.array_equal(a.run(TEST[0]), b.run(TEST[0]))


def test_tuning_mends_narrow_widths_that_had_few_samples():
    networks = (
        sf.convert(model("conv"), X[:8], **NARROW),
        tuned("conv", calibration=X[:8], **NARROW, **FREE),
    )
    plain, mended = (accuracy(network.run(TEST[0]), TEST[1]) for network in networks)
    assert mended > plain + 0.03


@pytest.mark.parametrize("kind", ["dense", "conv"])
def test_tuning_sees_the_golden_models_accuracy(kind, capsys):
    network = tuned(kind, **NARROW, spikes=1, work=0.95, max_loss=20)
    plain, record = sf.convert(model(kind), X[:256], **NARROW), network.report["tuning"]
    assert record["kept"] == "tuned" and "fine-tuned" in capsys.readouterr().err

    held_out = Lessons((X, Y), network, CLASSIFIER, lambda x: x[:, 0, 0], 0).held_out
    for each, key in ((network, "tuned"), (plain, "plain")):
        assert 1 - accuracy(each.run(X[held_out]), Y[held_out]) == pytest.approx(
            record[key]["error"]
        )


def test_tuning_meets_its_targets_by_silencing_neurons_and_inputs():
    network = tuned(spikes=0.15, work=0.5, epochs=8, max_loss=20)
    before = sf.convert(model(), X[:256], **USUAL).spikes_per_neuron(TEST[0])
    after = network.spikes_per_neuron(TEST[0])
    assert 0.1 < after["1"] <= 0.15 < before["1"] and after["input"] < 0.65 * before["input"]
    assert accuracy(network.run(TEST[0]), TEST[1]) > 0.8
    assert 1 - network.activity["input"][0] == pytest.approx(after["input"], abs=0.02)


def test_the_default_is_three_tenths_of_a_spike_and_a_miss_is_reported():
    assert tuned(max_loss=20).spikes_per_neuron(X)["1"] <= 0.3
    hurried = tuned(spikes=0.01, epochs=1, batch=512, max_loss=100)
    assert "--spikes 0.01 was not reached" in hurried.report["warning"]


@pytest.mark.parametrize(
    ("kind", "data", "measure", "wanted"),
    [
        ("softmax", X, "disagreement", TEST[1]),
        ("dense", (X, 0.9 * np.eye(4)[Y] + 0.025), "error rate", TEST[1]),
        ("binary", (X, Y % 2), "error rate", TEST[1] % 2),
        ("regression", (X, TARGETS), "RMS error", quantities(TEST[0])),
        ("regression", X, "RMS error", quantities(TEST[0])),
    ],
)
def test_each_task_is_learnt(kind, data, measure, wanted):
    def error(network):
        got = network.run(TEST[0])
        return rms_error(got, wanted) if kind == "regression" else 1 - accuracy(got, wanted, 0)

    dim = X[:256] / 6  # The plain network saturates on all other samples, which tuning must mend.
    network = tuned(kind, data, dim, **FREE, rate=0.05)
    assert network.report["tuning"]["measure"] == measure
    assert error(network) < 0.7 * error(sf.convert(model(kind), dim, **USUAL))


def test_quantities_that_look_like_logits_keep_their_values():
    network = tuned("regression", X, max_loss=100)
    assert network.report["task"] == "presumed classifier"
    assert network.report["tuning"]["kept"] == "tuned"
    assert rms_error(network.run(TEST[0]), outputs(model("regression"), TEST[0])) < 0.25


def test_jitter_is_trained_against():
    calm, noisy = (tuned(**FREE, jitter=jitter).report["tuning"] for jitter in (0, 8))
    assert calm["plain"]["error"] < noisy["tuned"]["error"] < noisy["plain"]["error"] - 0.02


def test_an_interrupted_run_resumes_to_the_same_network(cache, monkeypatch, caplog):
    options = {"jitter": 0.5, "augment": lambda x: x + 0.05 * torch.randn_like(x), "max_loss": 50}
    # Making the model draws random numbers, so do that before checking that tuning draws none.
    model()
    state = torch.get_rng_state()
    whole = tuned(**options)
    assert torch.equal(torch.get_rng_state(), state) and not list(cache.rglob("*.*"))

    epoch, begun = Trainer.epoch, []

    def interrupted_once(trainer, number):
        begun.append(number)
        epoch(trainer, number)
        if begun == [0, 1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tuned(**options)
    assert not same_integers(tuned(**options, seed=1), whole)
    with caplog.at_level(logging.INFO):
        assert serialize(tuned(**options)) == serialize(whole)
    assert begun == [0, 1, 2, 0, 1, 2, 3, 2, 3] and "Epoch 4 of 4" in caplog.text


def test_tuning_trains_without_a_cache(cache, caplog):
    cache.write_text("a file")
    assert tuned(epochs=1).report["tuning"]["tuned"] and "cannot be resumed" not in caplog.text
    assert tuned(epochs=2).report["tuning"]["tuned"]
    assert "cannot be resumed" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [({"rate": 1000}, "diverged"), ({"spikes": 0.002, "rate": 0.1}, "worse than plain")],
)
def test_a_bad_run_says_so_and_keeps_the_plain_network(options, words, caplog):
    network = tuned(**options)
    assert words in caplog.text and words in network.report["warning"]
    assert same_integers(network, sf.convert(model(), X[:256], **USUAL))


def test_a_loss_is_accepted_only_for_less_work(monkeypatch):
    def kept(work):
        monkeypatch.setattr(
            verdict.Trainer,
            "run",
            lambda self: self.plain._replace(
                error=self.plain.error + 0.002, work=self.plain.work * work
            ),
        )
        return tuned().report["tuning"]["kept"]

    assert (kept(0.8), kept(1)) == ("tuned", "plain")


def test_the_end_of_each_class_is_held_out():
    y = np.repeat([2, 0, 1], [100, 200, 700])
    x, network = np.zeros((1000, 2), np.float32), random_network((2, 3))
    lessons = Lessons((x, y), network, CLASSIFIER, lambda x: x, 0)
    assert lessons.held_out.tolist() == [*range(90, 100), *range(280, 300), *range(930, 1000)]
    assert sorted([*lessons.trained, *lessons.held_out]) == list(range(1000))


def test_each_layer_has_its_own_widths():
    widths = {"windows": {"input": 3, "1": 5}, "layer_bits": {"1": 2}}
    network = tuned(**widths, **FREE, epochs=1, max_loss=50)
    hidden, readout = network.nodes
    assert (network.encoding.window, hidden.window) == (3, 5)
    assert (hidden.weight_bits, readout.weight_bits) == (2, 4)
    assert accuracy(network.run(TEST[0]), TEST[1]) > 0.8


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"spikes": 30}, sf.OptionError, "spikes must be a number from"),
        ({"epochs": 1.5}, sf.OptionError, "whole number"),
        ({"rate": float("nan")}, sf.OptionError, "rate must"),
        ({"device": "tpu"}, sf.OptionError, "no device 'tpu'"),
        ({"spike": 0.1}, sf.OptionError, "no option 'spike'"),
        ({"train": None, "spikes": 0.2}, sf.OptionError, "Give --train"),
        ({"core": "folded"}, sf.OptionError, "for the TTFS core"),
        ({"windows": {"fc9": 3}}, sf.OptionError, "takes input, 1, and not 'fc9'"),
        ({"windows": 16, "time_bits": 4}, sf.OptionError, "from 1 to 15"),
        ({"layer_bits": {"1": 5}, "weight_bits": 4}, sf.OptionError, "from 2 to 4"),
        ({"augment": lambda x: x[:1]}, sf.OptionError, "keep the shape"),
        ({"augment": True}, sf.OptionError, "must be a function"),
        ({"train": (X[:50], Y[:50])}, sf.DataError, "too few"),
        ({"train": (X, Y + 1)}, sf.DataError, "from 0 to 3"),
        ({"train": (X * 255, Y)}, sf.DataError, "calibrated on"),
        ({"train": (X[:, :, :5], Y)}, sf.DataError, "shaped"),
        ({"train": (np.where(X > 0.999, np.nan, X), Y)}, sf.DataError, "NaN"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        sf.convert(model(), X[:128], **{"train": (X, Y)} | USUAL | options)


@pytest.mark.parametrize("test", [X[:, :, :5], X * 255, (X, Y[:9])])
def test_bad_test_data_is_refused_before_any_training(test, monkeypatch):
    monkeypatch.setattr(Trainer, "run", lambda trainer: pytest.fail("It began to train."))
    with pytest.raises(sf.DataError):
        tuned(test=test)


def test_a_folded_network_is_refused():
    with pytest.raises(sf.OptionError, match="train a FoldedNet in torch"):
        sf.convert(FoldedNet(36, [8], 4), X[:128], train=(X, Y))


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    cli, line = shell(capsys), "convert model.py:Model --calibrate data.npz -o net.spk --json"
    reply = cli(
        f"{line} --train data.npz --spikes 0.9 --work 0.9 --jitter 0.1 --epochs 3 --rate 0.02 "
        "--train-seed 5 --max-loss 50 --windows 'input=7, 1=9' --layer-bits 3=3"
    )
    assert reply.json["tuning"]["seed"] == 5 and "Epoch 3 of 3" in reply.err
    network = sf.load("net.spk")
    hidden, readout = network.nodes
    assert (network.encoding.window, hidden.window, readout.weight_bits) == (7, 9, 3)
    assert "Give --train" in cli(f"{line} --spikes 0.2").error
    assert "pairs such as" in cli(f"{line} --windows 3,4").error
    assert sf.load("net.spk").report == network.report
