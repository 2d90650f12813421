"""Brevitas modules, and the ONNX files that Brevitas exports, against Brevitas itself."""

import warnings

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas import quant
from brevitas.core.function_wrapper import FloorSte
from brevitas.export import export_onnx_qcdq, export_qonnx
from brevitas.quant.float import Fp8e4m3ActPerTensorFloat
from brevitas.quant.scaled_int import Int32Bias
from torch import nn

import spikefold as sf
from spikefold.network.errors import ModelError
from tests.quantize.models import imported, outputs, relative_error, samples

TENSOR = {"return_quant_tensor": True}


def calibrated(model, x):
    """Runs in training mode set the scales and the batch norms' statistics.

    One batch alone would make each scale a simple multiple of the one before. Many values would
    then be exact ties, which float32's noise decides.
    """
    for batch in np.array_split(x, 3):
        model(torch.tensor(batch))
    return model.eval()


def wrong_share(got, expected):
    """The share of samples that differ by more than float32's noise."""
    return np.mean(np.abs(got - expected).max(axis=1) > 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    "activation",
    [
        lambda: qnn.QuantReLU(bit_width=3),
        lambda: qnn.QuantIdentity(bit_width=4, narrow_range=True),
        lambda: qnn.QuantIdentity(bit_width=4, float_to_int_impl=FloorSte),
        lambda: qnn.QuantHardTanh(bit_width=2, min_val=-1.0, max_val=1.0),
        lambda: qnn.QuantIdentity(quant.ShiftedUint8ActPerTensorFloat),
        lambda: qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst),
        lambda: qnn.QuantIdentity(quant.SignedTernaryActPerTensorConst, threshold=0.3),
        lambda: nn.Sequential(nn.ReLU6(), qnn.QuantIdentity(bit_width=4)),
    ],
)
def test_each_quantizer_becomes_its_layers_levels(activation):
    torch.manual_seed(0)
    x = samples(200, 8)
    model = calibrated(nn.Sequential(qnn.QuantLinear(8, 16), activation(), nn.Linear(16, 3)), x)
    graph = imported(model, x)
    assert [layer.name for layer in graph.layers] == ["0", "2"]
    assert wrong_share(graph.run(x), outputs(model, x)) <= 0.01


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        weights = {"weight_bit_width": 4, "padding": 1}
        self.start = nn.Sequential(
            qnn.QuantIdentity(bit_width=5, **TENSOR),
            qnn.QuantConv2d(2, 6, 3, bias_quant=Int32Bias, **weights),
            qnn.QuantReLU(bit_width=4, **TENSOR),
            nn.MaxPool2d(2),
        )
        self.conv = qnn.QuantConv2d(6, 6, 3, weight_scaling_per_output_channel=True, **weights)
        self.shared = qnn.QuantIdentity(bit_width=4, **TENSOR)
        self.relu = qnn.QuantReLU(bit_width=4, **TENSOR)
        self.pool = qnn.TruncAvgPool2d(2, bit_width=4, float_to_int_impl_type="floor")
        self.last = qnn.QuantLinear(24, 3, weight_bit_width=3)

    def forward(self, x):
        x = self.start(x)
        x = self.relu(self.shared(self.conv(x)) + self.shared(x))
        return self.last(self.pool(x).flatten(1))


X = samples(300, 2, 8, 8)


def test_a_residual_cnn_keeps_its_grids():
    model = calibrated(Residual(), X)
    assert wrong_share(imported(model, X).run(X), outputs(model, X)) <= 0.02
    network = sf.convert(model, X, weight_bits=4)
    assert network.encoding.window == 31 and max(node.window for node in network.nodes) == 15
    nodes = {node.name: node for node in network.nodes}
    own = model.start[1].quant_weight().int().flatten(1).numpy()
    np.testing.assert_array_equal(nodes["start.1"].weights, own)
    assert relative_error(sf.convert(model, X, weight_bits=8).run(X), outputs(model, X)) < 0.06


@pytest.mark.parametrize("export", [export_qonnx, export_onnx_qcdq])
def test_exported_files(export, tmp_path):
    model = Residual()
    if export is export_onnx_qcdq:  # It has no truncation.
        model.pool = nn.AvgPool2d(2)
    calibrated(model, X)
    with warnings.catch_warnings(action="ignore"):
        export(model, torch.tensor(X[:1]), export_path=str(tmp_path / "m.onnx"), dynamo=False)
    graph = imported(tmp_path / "m.onnx", X)
    assert graph.input_levels.levels.window == 31 and graph.largest_weight == 7
    assert wrong_share(graph.run(X), outputs(model, X)) <= 0.02


def test_a_quant_tensor_and_a_quantized_sigmoid_as_results():
    x = samples(100, 8)
    model = calibrated(nn.Sequential(qnn.QuantLinear(8, 2), qnn.QuantSigmoid(**TENSOR)), x)
    graph = imported(model, x)
    assert graph.function == "sigmoid"
    np.testing.assert_allclose(graph.run(x), model(torch.tensor(x)).value.detach(), atol=0.02)


class FollowingScale(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x, largest):
        return (x.abs().max() + 0.01) / largest


@pytest.mark.parametrize(
    "activation",
    [
        lambda: qnn.QuantIdentity(Fp8e4m3ActPerTensorFloat),
        lambda: qnn.QuantIdentity(scaling_impl=FollowingScale),
    ],
)
def test_other_quantizers_are_refused_once(activation):
    x = samples(100, 8)
    blocks = [layer for _ in range(2) for layer in (nn.Linear(8, 8), activation())]
    with pytest.raises(ModelError, match=r"converted:\n[^\n]*evenly spaced[^\n]*likewise.*\nSup"):
        imported(calibrated(nn.Sequential(*blocks, nn.Linear(8, 2)), x), x)


def test_a_model_that_keeps_a_state_is_still_caught():
    class Drifting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x + self.calls

    x = samples(100, 8)
    model = calibrated(nn.Sequential(nn.Linear(8, 8), qnn.QuantReLU(), nn.Linear(8, 2)), x)
    with pytest.raises(ModelError, match="differs from the model itself"):
        imported(nn.Sequential(model, Drifting()), x)


def test_the_aim_stays_as_it_is_if_some_widths_meet_it():
    """This model moves by over 25% with its thresholds, and yet a network can follow it."""
    torch.manual_seed(1)
    x = np.random.default_rng(0).random((128, 2, 6, 6), np.float32)
    model = nn.Sequential(qnn.QuantIdentity(bit_width=4))
    for inputs in (2, 8):
        model.extend(
            [qnn.QuantConv2d(inputs, 8, 3, weight_bit_width=2), qnn.QuantReLU(bit_width=2)]
        )
    model.extend([nn.Flatten(), qnn.QuantLinear(32, 1, weight_bit_width=2)])(torch.tensor(x))
    network = sf.convert(model.eval(), x)
    assert network.report["aim"] == "an error of at most 5%"
    assert relative_error(network.run(x), outputs(model, x)) < 0.05
