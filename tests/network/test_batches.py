import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import spikefold as sf
from spikefold.network import batches
from spikefold.network.batches import gather
from spikefold.network.errors import DataError
from spikefold.quantize.calibration.samples import MAX_SAMPLES, CalibrationData

X = torch.rand(10, 2, 3, generator=torch.Generator().manual_seed(0))
Y = torch.arange(10) % 3


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


class Counted:
    """A million samples, sorted by class, that count how many are read."""

    reads = 0

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        self.reads += 1
        return np.float32([index, 1]), index // 10**5


def refilled():
    buffer = np.empty((5, 2, 3), np.float32)
    for part in X.split(5):
        buffer[:] = part.numpy()
        yield buffer


LABELLED = [
    lambda: (X, Y),
    lambda: [X.numpy(), Y.tolist()],
    lambda: TensorDataset(X, Y),
    lambda: DataLoader(TensorDataset(X, Y), 4),
    lambda: DataLoader(TensorDataset(X, Y), 1),
    lambda: DataLoader(TensorDataset(X, Y), None),
    lambda: DataLoader(Streamed(), 4),
    lambda: list(DataLoader(TensorDataset(X, Y), 5)),
    lambda: list(Streamed()),
    lambda: zip(X.split(2), Y.split(2), strict=True),
    Streamed,
]
BARE = [
    lambda: X.clone().requires_grad_(),
    lambda: X.tolist(),
    lambda: list(X.numpy()),
    lambda: [list(sample) for sample in X.numpy()],
    lambda: (X, None),
    lambda: TensorDataset(X),
    lambda: DataLoader(X, 4),
    lambda: DataLoader(TensorDataset(X), 4),
    lambda: [(sample, "a name") for sample in X],
    refilled,
]


@pytest.mark.parametrize("make", LABELLED + BARE)
def test_every_form_gives_the_same_samples(make):
    x, y = gather(make())
    assert np.array_equal(x, X)
    assert np.array_equal(y, Y) if make in LABELLED else y is None


@pytest.mark.parametrize("make", LABELLED)
def test_calibration_keeps_each_sample_with_its_label(make):
    x, y = CalibrationData(make(), None).first
    order = np.argsort(x[:, 0, 0])
    wanted = np.argsort(X[:, 0, 0].numpy())
    assert np.array_equal(x[order], X[wanted]) and np.array_equal(y[order], Y[wanted])


@pytest.mark.parametrize("named", [(X, list("abcdefghij")), [(sample, "cat") for sample in X]])
def test_labels_that_are_names_get_a_warning_only_where_labels_matter(named, caplog):
    gather(named)
    gather(TensorDataset(X), wants_labels=True)
    gather(TensorDataset(X, Y), wants_labels=True)
    assert not caplog.text
    assert gather(named, wants_labels=True)[1] is None and "not used" in caplog.text


def test_two_samples_are_not_a_sample_and_its_label():
    assert gather([X[0].numpy(), X[1].numpy()])[0].shape == (2, 2, 3)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: DataLoader(data, 64)])
def test_calibration_reads_a_bounded_and_fair_sample(wrap):
    x, y = CalibrationData(wrap(data := Counted()), None).first
    assert data.reads == len(x) == MAX_SAMPLES
    assert np.bincount(y).min() > 300 and np.array_equal(x[:, 0] // 10**5, y)


def test_calibration_keeps_to_a_sampler_and_leaves_an_endless_stream():
    loader = DataLoader(Counted(), 16, sampler=SubsetRandomSampler(range(50)))
    assert sorted(CalibrationData(loader, None).first[0][:, 0]) == [*range(50)]
    assert len(CalibrationData(itertools.repeat(X), None).first[0]) < MAX_SAMPLES + len(X)


def test_convert_and_run_take_loaders():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    x = torch.randn(200, 2, 3)
    loader = DataLoader(TensorDataset(x, model(x).argmax(1)), 32)
    network = sf.convert(model, loader, test=loader, weight_bits=8, time_bits=8)
    assert network.report["test"]["float_accuracy"] == 1
    for data in (loader, iter(loader), loader.dataset):
        assert np.array_equal(network.run(data), network.run(x))
    with pytest.raises(DataError, match="labels= goes with an array"):
        sf.convert(model, loader, labels=Y)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (iter([]), "yields no samples"),
        ("data.npz", "load_data"),
        ({"image": X}, "the keys 'image'"),
        (DataLoader([{"image": X[0]}]), "the keys 'image'"),
        ([(X[0], 1), (X[0, :1], 1)], r"sample 1 is float32 shaped \(1, 3\)"),
        ([(X[0], 1), (X[0].byte(), 1)], "sample 1 is uint8"),
        (itertools.repeat(X), "the limit is"),
    ],
)
def test_refusals(data, message, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BYTES", 10_000)
    with pytest.raises(DataError, match=message):
        gather(data)


def test_a_data_set_past_the_limit_is_refused_at_its_first_sample(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BYTES", 10_000)
    with pytest.raises(DataError, match="the limit is"):
        gather(data := Counted())
    assert data.reads == 1
