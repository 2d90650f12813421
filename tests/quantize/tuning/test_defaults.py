"""What fine-tuning chooses when the user gives only the data."""

import numpy as np
import pytest
import torch
from torch import nn

import spikefold as sf
from spikefold.data import accuracy
from spikefold.nn import train
from spikefold.quantize.tuning import Tuning, Twin, schedule, verdict
from spikefold.quantize.tuning.flattery import Errors, flattery
from spikefold.quantize.tuning.warps import Warp, choose_warp
from tests.networks import random_network
from tests.quantize.tuning.test_tuning import X, Y, model


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_EPOCHS", 10)


@pytest.mark.parametrize("shape", [(20, 30), (3, 20, 30), (20, 30, 3)])
def test_a_warp_moves_pixels_a_little_and_keeps_their_channels(shape):
    torch.manual_seed(0)
    batch = torch.arange(np.prod(shape)).repeat(32).view(32, *shape)
    warped = Warp(shape, 0.04)(batch)
    assert torch.equal(warped[1::2], batch[1::2])
    before, after = (np.unravel_index(each[::2].numpy(), shape) for each in (batch, warped))
    for side, old, new in zip(shape, before, after, strict=True):
        moves = np.abs(new - old)
        assert (moves.max() == 0) if side == 3 else (0.2 < moves.mean() < 1 and moves.max() <= 5)


@pytest.mark.parametrize("shape", [(1, 24, 24), (576,)])
def test_samples_are_warped_only_if_their_classes_survive(shape):
    rng = np.random.default_rng(0)
    x = rng.random((400, 576), np.float32)
    x[::2, :288] += 1
    x[1::2, 288:] += 1
    x = x.reshape(-1, *shape)

    def brighter_half(x):
        return x.reshape(len(x), 2, -1).sum(axis=2).argmax(axis=1)

    def rare_dots(x):
        return (x.reshape(len(x), -1)[:, [25, 46, 529]] % 1 > 0.6).all(axis=1)

    assert choose_warp(x, brighter_half) == Warp((24, 24), 0.06)
    assert choose_warp(x, rare_dots) is None
    assert choose_warp(x.reshape(400, 4, 144), brighter_half) is None


def test_the_schedule_suits_the_run_and_keeps_what_was_set(monkeypatch):
    monkeypatch.undo()
    twin = Twin(random_network((784, 128, 10)))
    assert schedule.choose_schedule(Tuning(), twin, 1000) == (40, 128, 0.01)
    assert schedule.choose_schedule(Tuning(), twin, 10**6) == (10, 256, 0.01)
    assert schedule.choose_schedule(Tuning(epochs=3, batch=7, rate=0.5), twin, 1000) == (3, 7, 0.5)


def widths(network):
    layers = network.report["layer_widths"].values()
    actual = {bits for layer in layers for bits in layer.values()}
    assert actual == {network.report["weight_bits"], network.report["time_bits"]}
    return actual


@pytest.fixture(scope="module")
def easy():
    """Make a task whose classes are far apart, so that it loses nothing at 3 bits."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 1000)
    x = (rng.random((3, 24))[y] + rng.normal(0, 0.1, (1000, 24))).clip(0, 1).astype(np.float32)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 3))
    train(module, torch.tensor(x), torch.tensor(y), epochs=5, batch=50, rate=0.02, decay=0)
    return module, x, y


def test_a_classifier_is_narrowed_unless_something_is_set(easy):
    module, x, y = easy
    network = sf.convert(module, (x[:256], y[:256]), train=(x, y))
    assert widths(network) == {3} and accuracy(network.run(x), y) > 0.99
    for options in ({"train": (x, y), "epochs": 1}, {"train": (x, y), "time_bits": 4}):
        assert widths(sf.convert(module, (x[:256], y[:256]), **options)) == {4}


def test_a_narrow_network_that_loses_gives_way_to_the_usual_widths(easy, monkeypatch):
    def run(trainer):
        loss = 0.1 if trainer.twin.weight_bits == 3 else 0
        return trainer.plain._replace(error=trainer.plain.error + loss)

    monkeypatch.setattr(verdict.Trainer, "run", run)
    module, x, y = easy
    network = sf.convert(module, (x[:256], y[:256]), train=(x, y))
    assert network.report["tuning"]["kept"] == "tuned" and widths(network) == {4}


@pytest.mark.parametrize(
    ("original", "tuned", "samples", "expected"),
    [
        ((0.001, 0.001), (0.005, 0.02), 5000, 0.03),
        ((0.05, 0.05), (0.06, 0.10), 5000, 0.05),
        pytest.param((0.001, 0.02), (0.005, 0.02), 5000, 0, id="new to the float model"),
        pytest.param((0.05, 0.05), (0.01, 0.08), 5000, 0, id="overfitted"),
        pytest.param((0.05, 0.05), (0.09, 0.10), 5000, 0, id="simply worse"),
        pytest.param((0.0, 0.0), (0.0, 0.05), 500, 0, id="few samples"),
    ],
)
def test_flattery(original, tuned, samples, expected):
    assert flattery(Errors(*original), Errors(*tuned), samples) == pytest.approx(expected)


@pytest.mark.parametrize(("excused", "kept"), [(0.0, "plain"), (0.5, "tuned")])
def test_an_excused_loss_is_kept_with_a_warning(excused, kept, monkeypatch, caplog):
    monkeypatch.setattr(verdict, "flattery", lambda *_: excused)
    options = {"weight_bits": 4, "time_bits": 4, "work": 0.4, "epochs": 2, "rate": 0.1}
    network = sf.convert(model(), X[:256], train=(X, Y), **options)
    assert network.report["tuning"]["kept"] == kept
    assert ("seems to have been trained on the held-out" in caplog.text) == bool(excused)
    assert "POOR RESULT" not in caplog.text
