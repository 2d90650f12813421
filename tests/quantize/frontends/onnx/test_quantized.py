"""Models that onnxruntime's own tools quantized, against onnxruntime."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn
from torch.ao import quantization as ao

import spikefold as sf
from spikefold.network.errors import DataError, ModelError, PoorResultError
from tests.quantize.frontends.onnx.models import Graph, check, oracle, samples
from tests.quantize.models import imported, relative_error

SHAPE = (2, 8, 8)
X = samples(*SHAPE, count=96) * np.linspace(0.2, 3, 96, dtype=np.float32)[:, None, None, None]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


def float_model(opset):
    """It has most of the operations that onnxruntime quantizes."""
    g, same = Graph(*SHAPE, opset=opset), {"pads": [1] * 4}
    y = g.Relu(g.Conv("x", g.weights(6, 2, 3, 3), g.weights(6) / 4, **same))
    y = g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Relu(g.Add(y, g.Conv(y, g.weights(6, 6, 3, 3), **same)))
    y = g.Concat(y, g.Relu(g.Conv(y, g.weights(2, 6, 1, 1))), axis=1)
    y = g.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2])
    y = g.Mul(g.Relu(g.Conv(y, g.weights(16, 8, 1, 1))), np.full((16, 1, 1), 0.5))
    y = g.Relu(g.MatMul(g.Flatten(g.GlobalAveragePool(y)), g.weights(16, 12)))
    return g.model(g.dense(y, 12, 5))


def quantized(model, folder, x=X, **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "q.onnx", Reader(x), **options)
    return onnx.load(folder / "q.onnx")


def kinds(model):
    return {node.op_type for node in model.graph.node}


UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
OPERATORS = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
WIDE = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt16}


@pytest.mark.parametrize(
    ("opset", "options", "tolerance"),
    [
        (11, UNSIGNED, 0.06),
        (13, {"per_channel": True}, 0.06),
        (19, {"extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}}, 0.12),
        (21, {"weight_type": QuantType.QInt4, "per_channel": True}, 0.06),
        (21, WIDE, 0.002),
        (17, WIDE | {"extra_options": {"UseQDQContribOps": True}}, 0.002),
        (11, OPERATORS | UNSIGNED, 0.06),
        (17, OPERATORS | {"per_channel": True}, 0.06),
    ],
)
def test_a_static_model_becomes_the_float_models_layers(opset, options, tolerance, tmp_path):
    """The tolerance is for onnxruntime's rounding of activations, which the graph leaves out."""
    model = quantized(float_model(opset), tmp_path, **options)
    if "quant_format" in options:
        fused = ("Conv", "MatMul", "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool")
        assert kinds(model) >= {"QGemm", *(f"QLinear{kind}" for kind in fused)}
    graph = imported(model, X)
    assert relative_error(graph.run(X), oracle(model, X)) < tolerance
    assert len(graph.layers) == len(imported(float_model(opset), X).layers)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_model(per_channel, tmp_path):
    onnx.save(float_model(17), tmp_path / "float.onnx")
    path, operations = tmp_path / "q.onnx", ["MatMul"] if per_channel else None
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", path, operations, per_channel, weight_type=QuantType.QUInt8
    )
    model = onnx.load(path)
    assert kinds(model) >= {"DynamicQuantizeLinear", "MatMulInteger"}
    assert per_channel or "ConvInteger" in kinds(model)
    assert relative_error(imported(path, X).run(X), oracle(model, X)) < 0.06


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_weights_with_a_scale_for_each_block(form, symmetric):
    g = Graph(40, opset=21)
    model = g.model(g.MatMul(g.Relu(g.MatMul("x", g.weights(40, 32))), g.weights(32, 3)))
    model.ir_version = 10
    tool = MatMulNBitsQuantizer(model, block_size=16, is_symmetric=symmetric, quant_format=form)
    tool.process()
    assert kinds(tool.model.model) & {"MatMulNBits", "DequantizeLinear"}
    check(tool.model.model, 40)


@pytest.mark.parametrize("options", [{}, OPERATORS])
@pytest.mark.parametrize("last", ["Softmax", "Sigmoid"])
def test_a_final_function_stays_on_the_host(last, options, tmp_path):
    g, x = Graph(6), samples(6, count=64)
    model = g.model(getattr(g, last)(g.dense(g.Relu(g.dense("x", 6, 8)), 8)))
    model = quantized(model, tmp_path, x, **options)
    graph = imported(model, x)
    assert (graph.function, len(graph.layers)) == (last.lower(), 2)
    np.testing.assert_allclose(graph.run(x), oracle(model, x), atol=0.02)


@pytest.mark.parametrize("bounds", [(0.0, 0.5), (-0.5, 0.5)])
def test_a_clip_that_only_the_quantizers_range_shows_is_kept(bounds, tmp_path):
    g, x = Graph(6), samples(6, count=64)
    model = quantized(g.model(g.dense(g.Clip(g.dense("x", 6, 8), *bounds), 8)), tmp_path, x)
    assert "Clip" not in kinds(model)
    assert relative_error(imported(model, x).run(x), oracle(model, x)) < 0.03


def test_a_bound_that_only_a_few_late_samples_reach_is_kept(tmp_path):
    g, x = Graph(6), samples(6, count=400)
    model = g.model(g.dense(g.Relu(g.dense("x", 6, 8)), 8))
    model = quantized(model, tmp_path, x, extra_options={"ActivationSymmetric": True})
    x[[200, 300], 2] = 50
    assert relative_error(imported(model, x).run(x), oracle(model, x)) < 0.06


@pytest.mark.parametrize("options", [{}, OPERATORS])
def test_a_model_that_an_outlier_made_coarse_misses_the_aim(options, tmp_path):
    g, x = Graph(6), samples(6, count=200)
    model = g.model(g.dense(g.Relu(g.dense("x", 6, 8)), 8, 1))
    model = quantized(model, tmp_path, np.vstack([x, 60 * x[:1]]), **options)
    np.testing.assert_allclose(imported(model, x).exact.run(x), oracle(model, x), atol=1e-5)
    with pytest.raises(PoorResultError, match="coarse on this data"):
        sf.convert(model, x)


def test_a_float_model_that_takes_bytes_keeps_the_usual_aim():
    g, pixels = Graph(6), np.random.default_rng(0).integers(0, 256, (200, 6), np.uint8)
    scaled = g.Div(g.Cast("x", to=TensorProto.FLOAT), 255.0)
    model = g.model(g.dense(g.Relu(g.dense(scaled, 6, 8)), 8, 1))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    for options in ({}, {"scale": 1}):
        network = sf.convert(model, pixels, **options)
        assert network.report["aim"] == "an error of at most 5%"
        for data in (pixels, np.float32(pixels)):
            assert relative_error(network.run(data), oracle(model, pixels)) < 0.05


def test_the_inputs_grid_says_how_pixels_are_scaled(tmp_path):
    g, pixels = Graph(6), np.random.default_rng(0).integers(0, 256, (200, 6), np.uint8)
    plain = g.model(g.dense(g.Relu(g.dense("x", 6, 8)), 8, 1))
    for x in (pixels / np.float32(255), np.float32(pixels)):
        model = quantized(plain, tmp_path, x)
        network = sf.convert(model, pixels, weight_bits=8, time_bits=8)
        assert relative_error(network.run(pixels), oracle(model, x)) < 0.05
    with pytest.raises(DataError, match=r"was quantized for .* --scale"):
        sf.convert(quantized(plain, tmp_path, x / 64 - 1), pixels)


def test_a_module_that_torch_quantized_is_pointed_to_its_export(tmp_path):
    torch.manual_seed(0)
    layers = (nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))
    module, x = ao.QuantWrapper(nn.Sequential(*layers)), torch.tensor(X)
    module.qconfig = ao.get_default_qat_qconfig()
    with warnings.catch_warnings(action="ignore"):
        training = ao.prepare_qat(module)
        training(x)
        module = ao.convert(training.eval())
        torch.onnx.export(module, (x[:1],), tmp_path / "m.onnx", dynamo=False)
        for each in (training, module):
            with pytest.raises(ModelError, match=r"with torch\.onnx\.export"):
                imported(each, X)
    assert relative_error(imported(tmp_path / "m.onnx", X).run(X), module(x).numpy()) < 0.08


def test_a_plain_8_bit_model_gets_narrower_widths(tmp_path):
    g, x = Graph(16), samples(16, count=600)
    model = quantized(g.model(g.dense(g.Relu(g.dense("x", 16, 32)), 32, 1)), tmp_path, x)
    network = sf.convert(model, x)
    assert max(node.weight_bits for node in network.nodes) < 8 and network.nodes[0].window < 255
    assert relative_error(network.run(x), oracle(model, x)) < 0.1


@pytest.mark.parametrize("zero", [0, 3])
def test_narrow_qdq_keeps_its_levels_and_its_integers(zero):
    """A Clip between the two nodes is how Brevitas writes 3 bits. Many of the values are ties."""
    g, rng = Graph(12, opset=13), np.random.default_rng(0)
    first, second = rng.integers(-3, 4, (12, 8), np.int8), rng.integers(-3, 4, (8, 4), np.int8)

    def narrow(x, scale):
        codes = g.Clip(g.QuantizeLinear(x, scale, np.uint8(zero)), np.uint8(0), np.uint8(7))
        return g.DequantizeLinear(codes, scale, np.uint8(zero))

    y = narrow(g.MatMul(narrow("x", 0.25), g.DequantizeLinear(first, 0.5)), 0.5)
    model, x = g.model(g.MatMul(y, g.DequantizeLinear(second, 0.5))), samples(12, count=300)
    np.testing.assert_array_equal(imported(model, x).run(x), oracle(model, x))
    network = sf.convert(model, x, accept_poor=True)
    assert (network.encoding.window, network.nodes[0].window) == (7, 7)
    np.testing.assert_array_equal(network.nodes[1].weights, second.T)


def test_a_model_that_takes_and_gives_integers():
    g, x = Graph(6, opset=10), np.arange(-120, 120, dtype=np.float32).reshape(-1, 6)
    y = g.QuantizeLinear(g.dense(g.DequantizeLinear("x", 0.01, np.int8(5)), 6), 0.05, np.int8(-9))
    model = g.model(helper.make_tensor_value_info(y, TensorProto.INT8, None))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT8
    np.testing.assert_allclose(imported(model, x).run(x), (oracle(model, x) + 9) * 0.05, atol=0.026)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.QuantizeLinear("x", 0.0), "not a positive number"),
        (lambda g: g.QuantizeLinear("x", g.ReduceMean("x", [1])), "scale from the input"),
        (lambda g: g.QuantizeLinear("x", 1.0, output_dtype=TensorProto.FLOAT8E5M2), "small floats"),
        (lambda g: g.QuantizeLinear(g.Elu("x"), 0.1), r"converted:\n  - Elu[^\n]*\nSupported"),
    ],
)
def test_refusals(build, message):
    g = Graph(5, opset=21)
    with pytest.raises(ModelError, match=message):
        imported(g.model(g.dense(g.DequantizeLinear(build(g), 0.1), 5)), samples(5))
