"""Real exports from torch, and ONNX files as they reach users."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spikefold as sf
from spikefold.network.errors import DataError, ModelError, OptionError
from spikefold.quantize.frontends.onnx import file
from tests.quantize.frontends.onnx.models import Graph, check, export, imported, oracle, samples

pytestmark = pytest.mark.filterwarnings("ignore:Using padding=")


class LeNet(nn.Module):
    shape = (1, 14, 14)

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 3, 4, padding="same"), nn.Conv2d(3, 4, 3)
        self.fc1, self.fc2 = nn.Linear(36, 8), nn.Linear(8, 5)

    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv1((x - 0.3) / 0.5), 2))
        x = F.avg_pool2d(self.conv2(x).clamp(min=0), 2, ceil_mode=True)
        x = F.dropout(self.fc1(x.view(x.size(0), -1)).relu(), 0.5, self.training)
        return F.log_softmax(self.fc2(x), dim=1)


class ResNet(nn.Module):
    shape = (3, 8, 8)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4))
        self.body = nn.Sequential(
            *(nn.Conv2d(4, 6, 3, 2, 1, bias=False), nn.BatchNorm2d(6, affine=False), nn.ReLU()),
            nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=6),
        )
        self.shortcut, self.fc = nn.Conv2d(4, 6, 1, 2), nn.Linear(10, 5)

    def forward(self, x):
        x = self.stem(x)
        y = F.adaptive_avg_pool2d(F.relu(self.body(x) + self.shortcut(x)), 1)
        return self.fc(torch.cat([y.squeeze(3).squeeze(2), x.mean((2, 3))], dim=1))


class Signal(nn.Module):
    shape = (12, 2)

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv1d(2, 4, 3), nn.Linear(24, 1)

    def forward(self, x):
        x = self.conv(F.pad(x.transpose(1, 2), (2, 0))).relu()
        return self.fc(F.max_pool1d(x, 3, 2, 1).reshape(-1, 24)).sigmoid().squeeze(1)


def trained(kind):
    torch.manual_seed(0)
    module = kind()
    module(torch.randn(16, *kind.shape) + 1)  # So that batch norm has statistics of its own.
    return module.eval()


@pytest.mark.parametrize("kind", [LeNet, ResNet, Signal])
@pytest.mark.parametrize(
    "options",
    [
        {"opset_version": 10, "batch": 1, "keep_initializers_as_inputs": True},
        {"opset_version": 11, "do_constant_folding": False},
        {"opset_version": 17, "batch": 4},
        {"opset_version": 20},
        {"dynamo": True},
    ],
    ids=str,
)
def test_both_of_torchs_exporters(kind, options, tmp_path):
    check(export(trained(kind), kind.shape, tmp_path / "m.onnx", **options), *kind.shape)


@pytest.mark.parametrize("kind", [LeNet, ResNet])
def test_a_model_exported_in_training_mode_gives_torchs_own_graph(kind, tmp_path):
    module, x = trained(kind), samples(*kind.shape)
    expected = imported(module, x)
    for layer in module.modules():
        layer.momentum = 0.0  # Tracing would move the statistics.
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    graph = imported(export(module.train(), kind.shape, tmp_path / "m.onnx", **options), x)
    np.testing.assert_allclose(graph.run(x), expected.run(x), atol=1e-5)
    assert [(a.dense, type(a.neuron)) for a in graph.layers] == [
        (b.dense, type(b.neuron)) for b in expected.layers
    ]


@pytest.mark.parametrize("core", ["ttfs", "folded"])
def test_convert_gives_the_network_that_the_module_gives(core, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 3))
    path, x = export(module, (3, 4), tmp_path / "m.onnx"), samples(3, 4, count=128)
    options = {"core": core, "weight_bits": 8, "time_bits": 8}
    expected = sf.convert(module, x, **options)
    for model in (path, str(path), onnx.load(path)):
        network = sf.convert(model, x, **options)
        assert list(network.spans) == list(expected.spans)
        np.testing.assert_array_equal(network.run(x), expected.run(x))
    with pytest.raises(DataError, match=r"shaped \(4, 3\).*\(any, 3, 4\)"):
        sf.convert(path, samples(4, 3))


def small_model(opset=17):
    g = Graph(5, opset=opset)
    return g.model(g.dense(g.Relu(g.dense("x", 5, 4)), 4))


@pytest.fixture
def split_model(tmp_path):
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    onnx.save(small_model(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_weights_beside_the_file(split_model):
    check(split_model, 5)
    with pytest.raises(ModelError, match=r"not loaded. Pass the file's path"):
        imported(onnx.load(split_model, load_external_data=False), samples(5))
    weights = split_model.with_name("m.data")
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(ModelError, match="cannot read the weights"):
        imported(split_model, samples(5))
    weights.unlink()
    with pytest.raises(ModelError, match=r"weights in 'm.data'. Copy that file"):
        imported(split_model, samples(5))


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_weights_elsewhere_are_not_read(split_model, tmp_path, route):
    moved = split_model.with_name("m.data").rename(tmp_path / "m.data")
    split_model.with_name("m.data").symlink_to(moved)
    model = onnx.load(split_model, load_external_data=False)
    for tensor in model.graph.initializer:
        places = {"relative": "../m.data", "absolute": str(moved), "link": "m.data"}
        tensor.external_data[0].value = places[route]
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside its folder"):
        imported(split_model, samples(5))


def test_the_size_limit_counts_the_weights(split_model, monkeypatch):
    monkeypatch.setattr(file, "MAX_BYTES", split_model.stat().st_size + 10)
    with pytest.raises(ModelError, match="the limit is"):
        imported(split_model, samples(5))


def test_every_truncation_is_refused(tmp_path):
    content, path = small_model().SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated, damaged or not ONNX"):
            imported(path, samples(5))


def test_a_changed_byte_never_gives_a_traceback(tmp_path):
    content, path = small_model().SerializeToString(), tmp_path / "m.onnx"
    rng, refused = np.random.default_rng(0), 0
    for place in range(len(content)):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            imported(path, samples(5))
        except sf.SpikefoldError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(("opset", "message"), [(6, "opset 6, and 7 to"), (99, "Upgrade the onnx")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(ModelError, match=message):
        imported(small_model(opset), samples(5))


def test_two_outputs_are_refused():
    g = Graph(5)
    with pytest.raises(OptionError, match=r"--output N.*0 is 't0'; 1 is 't1'"):
        imported(g.model(g.dense("x", 5), g.dense("x", 5)), samples(5))


@pytest.mark.parametrize("opset", [7, 8])
def test_old_opsets_are_upgraded(opset):
    g = Graph(2, 6, 6, opset=opset)
    y = g.Conv("x", g.weights(3, 2, 3, 3))
    y = g.BatchNormalization(y, *(1 + g.weights(3) ** 2 for _ in range(4)), spatial=1)
    y = g.MaxPool(g.Relu(y), kernel_shape=[2, 2], strides=[2, 2])
    check(g.model(g.Softmax(g.head(y, 12))), 2, 6, 6)


def with_fixed_batch(batch):
    g = Graph(2, 4, 4, batch=batch)
    y = g.Reshape(g.Relu(g.Conv("x", g.weights(3, 2, 3, 3))), [batch * 3, 4])
    y = g.Reshape(g.MatMul(y, g.weights(4, 2)), [batch, -1])
    return g.model(g.dense(y, 6))


@pytest.mark.parametrize("batch", [1 << 10, 1 << 40])
def test_a_huge_fixed_batch_is_never_run(batch):
    x = samples(2, 4, 4)
    expected = oracle(with_fixed_batch(2), x)
    np.testing.assert_allclose(imported(with_fixed_batch(batch), x).run(x), expected, atol=1e-5)


@pytest.mark.parametrize("batch", [4096, 1 << 30])
def test_a_batch_that_cannot_be_made_smaller(batch):
    g, x = Graph(6, batch=batch), samples(6)
    weights = g.weights(6, 2)
    model = g.model(g.MatMul(g.Transpose(g.Reshape(g.Transpose("x"), [6, batch])), weights))
    if batch == 4096:
        np.testing.assert_allclose(imported(model, x).run(x), x @ weights, atol=1e-5)
    else:
        with pytest.raises(ModelError, match=r"too large to run.*free batch size"):
            imported(model, x)
