"""Under default settings, a conversion gives a sound network or an error that names the cause."""

import numpy as np
import pytest
import snntorch
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import spikefold as sf
from spikefold.nn import LIF
from tests.quantize.models import mlp, outputs, samples, trained

mse = nn.functional.mse_loss


def rare_class(count, seed, shift):
    x = samples(count, 12, seed=seed)
    y = (np.random.default_rng(seed).random(count) < 0.004).astype(int)
    x[y == 1, 5] += shift
    return x, y


def recall(scores):
    return (scores[:, 1] > scores[:, 0]).mean()


@pytest.mark.parametrize(
    ("shift", "labelled", "count"), [(6, True, 4000), (-6, False, 30_000), (7, False, 1500)]
)
def test_a_rare_class_keeps_its_recall(shift, labelled, count):
    x, y = rare_class(30_000, 0, shift)
    often = np.argsort(-y)[:3000]  # So that a short training learns the class.
    model = trained(mlp(12, 24, 2), x[often], y[often], rate=0.02)
    network = sf.convert(model, x[:count], labels=y[:count] if labelled else None)
    rare = samples(1000, 12, seed=1) + shift * np.eye(12, dtype=np.float32)[5]
    assert recall(network.run(rare)) > recall(outputs(model, rare)) - 0.05 > 0.8


@pytest.fixture(scope="module")
def clusters():
    y = np.random.default_rng(0).integers(6, size=6000)
    x = samples(6000, 10) + 5 * samples(6, 10, seed=1)[y]
    return trained(mlp(10, 24, 6), x, y), x, y


@pytest.mark.parametrize("labelled", [True, False])
def test_calibration_that_is_nearly_all_one_class_keeps_the_others(clusters, labelled):
    model, x, y = clusters
    chosen = np.concatenate([np.flatnonzero(y == n)[: 2 if n else 490] for n in range(6)])
    network = sf.convert(model, x[chosen], labels=y[chosen] if labelled else None)
    assert np.mean(network.run(x).argmax(1) == y) > 0.97


@pytest.mark.parametrize("labelled", [True, False])
def test_calibration_on_one_class_is_refused(clusters, labelled):
    model, x, y = clusters
    model = model if labelled else nn.Sequential(model, nn.Softmax(1))
    with pytest.raises(sf.PoorResultError, match="only 1 of the model's 6 classes"):
        sf.convert(model, x[y == 2], labels=y[y == 2] if labelled else None)


@pytest.mark.parametrize("core", ["ttfs", "folded"])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_regression_needs_no_standardised_targets(core, labelled, tmp_path):
    model, x = mlp(6, 24, 40), samples(2000, 6)
    model[2].weight.data *= torch.logspace(-3, 4, 40)[:, None]
    model[2].bias.data[-5:] += 1e7
    model[2].bias.data[20] = -3e4
    wanted = outputs(model, x)
    labels = wanted[:600] if labelled else None
    sf.convert(model, x[:600], labels=labels, core=core).save(tmp_path / "net.spk")
    errors = np.sqrt(np.mean((sf.load(tmp_path / "net.spk").run(x) - wanted) ** 2, axis=0))
    assert (errors / wanted.std(axis=0)).max() < 0.06


def test_each_channel_of_a_convolution_has_its_own_scale():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 6, 3), nn.ReLU(), nn.Conv1d(6, 2, 3))
    model[2].weight.data[0] *= 1e4
    x = samples(300, 2, 12)
    wanted = outputs(model, x)
    errors = sf.convert(model, x, labels=wanted).run(x) - wanted
    assert (np.sqrt(np.mean(errors**2, axis=(0, 2))) / wanted.std(axis=(0, 2))).max() < 0.06


def test_calibration_that_lacks_one_class_is_refused(clusters):
    model, x, y = clusters
    with pytest.raises(sf.PoorResultError, match="cannot be fitted to class 4,"):
        sf.convert(model, x[y != 4], labels=y[y != 4])


def test_an_output_that_the_model_never_learnt_needs_no_samples(clusters):
    _, x, y = clusters
    model = trained(mlp(10, 24, 7), x, y + 1)
    assert sf.convert(model, x[:500], labels=y[:500] + 1).report["warning"] is None


@pytest.mark.parametrize("labelled", [True, False])
def test_a_loader_is_searched_for_a_rare_class_even_of_a_lone_logit(labelled):
    model, x = mlp(12, 2, 1), samples(40_000, 12)
    model[0].weight.data, model[0].bias.data = torch.eye(12)[[5, 0]], torch.tensor([-2.0, 4])
    model[2].weight.data, model[2].bias.data = torch.tensor([[5, 0.3]]), torch.tensor([-16.0])
    x[::5000, 5] = np.linspace(6, 8, 8)
    columns = [torch.tensor(x), torch.tensor(outputs(model, x)[:, 0] > 0).long()]
    network = sf.convert(model, DataLoader(TensorDataset(*columns[: 1 + labelled]), 4096))
    assert (network.run(x[::5000]) > 0).all()


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        (lambda logits: logits > 0, "not in the units"),
        (lambda logits: np.sign(logits[:, :1]), "not in the units"),
        (lambda logits: 1 + (logits[:, 0] > 0), "counted from 1"),
    ],
    ids=["several labels", "±1", "1 and 2"],
)
def test_training_labels_in_other_units_are_refused(relabel, message):
    x = samples(400, 6)
    model = mlp(6, 16, relabel(x[:, :3]).size // 400)
    model[2].weight.data *= 30
    model[2].bias.data -= torch.tensor(outputs(model, x).mean(axis=0)).float()
    with pytest.raises(sf.DataError, match=message):
        sf.convert(model, x, train=(x, relabel(outputs(model, x))), distill=0)


@pytest.mark.parametrize("seed", [4, 27])
def test_labels_made_by_the_model_do_not_ask_for_every_near_tie(seed):
    model = mlp(8, 32, 3, seed=seed)
    x = torch.randn(512, 8)
    report = sf.convert(model, x, labels=model(x).argmax(1)).report
    assert report["warning"] is None and 0.97 < report["calibration"]["agreement"] < 0.995


def test_a_classifiers_largest_integer_stays_its_answer(clusters):
    model, x, y = clusters
    output = sf.convert(model, x[:300], labels=y[:300]).output
    assert isinstance(output.scale, float) and output.offset == 0


@pytest.mark.parametrize("size", [12, 48])
def test_an_autoencoder_keeps_its_anomaly_scores(size):
    mixing = samples(3, size, seed=1) / 2
    x = samples(6000, 3) @ mixing + 0.03 * samples(6000, size, seed=2)
    model = trained(trained(mlp(size, 16, size), x, x, mse), x, x, mse, rate=1e-3)
    gross = x[-300:] + 9 * (np.arange(300) % 3 == 0)[:, None]
    network = sf.convert(model, x[:600], test=gross)
    assert network.report["task"] == "autoencoder"
    assert network.report["calibration"]["agreement"] is None

    def area_under_curve(run):
        odd = x[-1000:] + 0.25 * np.eye(size, dtype=np.float32)[2]
        good, bad = (np.mean((run(each) - each) ** 2, axis=1) for each in (x[-2000:-1000], odd))
        return np.mean(bad[:, None] > good)

    assert (
        area_under_curve(network.run) > area_under_curve(lambda v: outputs(model, v)) - 0.02 > 0.9
    )


def cancelling():
    """Its output is a small difference of large values, which 8-bit times cannot hold."""
    model = mlp(4, 2, 1)
    model[0].weight.data = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 1.001]])
    model[0].bias.data[:] = 0
    model[2].weight.data = torch.tensor([[1.0, -1]])
    return model


def test_a_missed_aim_is_an_error_unless_it_is_accepted(caplog):
    x = samples(200, 4)
    with pytest.raises(sf.PoorResultError, match=r"more precision than.*--accept-poor"):
        sf.convert(cancelling(), x)
    for options in ({"accept_poor": True}, {"time_bits": 5}, {"windows": 15}):
        caplog.clear()
        warning = sf.convert(cancelling(), x, **options).report["warning"]
        assert warning.startswith("POOR RESULT") and warning in caplog.text


def test_a_miss_on_the_test_data_is_an_error_that_names_the_range():
    model, x = mlp(6, 16, 1), samples(400, 6)
    with pytest.raises(sf.PoorResultError, match=r"on the test data.*(clamped|outside)"):
        sf.convert(model, x, test=4 * samples(200, 6, seed=1))
    assert sf.convert(model, x, test=samples(5000, 6, seed=1)).report["warning"] is None


def test_a_model_that_always_answers_alike_is_refused():
    dead = mlp(6, 8, 3)
    dead[0].bias.data[:] = -100
    with pytest.raises(sf.ModelError, match=r"(?s)same output for every.*--scale"):
        sf.convert(dead, samples(200, 6), accept_poor=True)
    silent = nn.Sequential(nn.Linear(6, 3), LIF(threshold=1e3))
    with pytest.raises(sf.ModelError, match="never fire"):
        sf.convert(silent, samples(200, 6), steps=4)


def test_only_an_untrained_model_may_answer_alike_and_only_at_set_widths():
    model = nn.Sequential(
        nn.Linear(6, 3), nn.BatchNorm1d(3), snntorch.Leaky(0.5, 1e3, init_hidden=True)
    )
    with pytest.raises(sf.ModelError, match="never fire"):
        sf.convert(model, samples(200, 6), steps=4)
    assert "untrained" in sf.convert(model, samples(200, 6), steps=4, time_bits=4).report["warning"]
    model[1](torch.randn(8, 3))
    with pytest.raises(sf.ModelError, match="never fire"):
        sf.convert(model, samples(200, 6), steps=4, time_bits=4)


def test_a_chaotic_model_with_no_labels_is_refused_and_asked_for_them():
    torch.manual_seed(0)
    layers = [part for _ in range(6) for part in (nn.Linear(24, 24), LIF(4, decay_input=False))]
    for linear in layers[::2]:
        linear.weight.data *= 9
    with pytest.raises(sf.PoorResultError, match=r"at most 30%.*Give labels"):
        sf.convert(nn.Sequential(*layers, nn.Linear(24, 5)), samples(120, 24), steps=12)


@pytest.mark.parametrize("sign", [1, -1], ids=["lower is better", "higher is better"])
def test_the_users_own_metric_sets_the_widths(sign):
    model, x = mlp(6, 16, 2), samples(400, 6)
    y = outputs(model, x) + 0.02 * samples(400, 2, seed=1)

    def metric(got, targets):
        return sign * np.abs(got - targets).mean()

    loose, tight = (
        sf.convert(model, x, labels=y, metric=metric, metric_tolerance=tolerance).report
        for tolerance in (0.1, 0.0005)
    )
    assert loose["time_bits"] == 4 < tight["time_bits"]
    scores = tight["calibration"]
    assert scores["float_metric"] == pytest.approx(metric(outputs(model, x), y), rel=1e-4)
    assert 0 < sign * (scores["fixed_metric"] - scores["float_metric"]) <= 0.0005
    with pytest.raises(sf.PoorResultError, match="where the float model scores"):
        sf.convert(model, x, metric=metric, metric_tolerance=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": lambda got, y: 1.0}, "cannot tell"),
        ({"metric": lambda got: 1.0}, r"called as metric\(outputs, labels\)"),
        ({"metric": "auc"}, "must be a function"),
        ({"metric_tolerance": 0.1}, "Give metric="),
    ],
)
def test_a_metric_that_cannot_judge_is_refused(options, message):
    with pytest.raises(sf.OptionError, match=message):
        sf.convert(mlp(6, 16, 2), samples(200, 6), **options)
