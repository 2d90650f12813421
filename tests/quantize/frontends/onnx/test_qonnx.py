"""QONNX's quantizers, and the networks that keep their grids, against qonnx itself."""

from contextlib import nullcontext

import numpy as np
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.infer_shapes import InferShapes
from qonnx.util.cleanup import cleanup_model

import spikefold as sf
from spikefold.network.errors import ModelError, PoorResultError
from tests.quantize.frontends.onnx.models import Graph, samples
from tests.quantize.models import imported, relative_error

DOMAIN = "qonnx.custom_op.general"
COUNT = 256


class Qonnx(Graph):
    def __init__(self, *shape):
        super().__init__(*shape, batch=COUNT, opset=13)
        self.x = samples(*shape, count=COUNT)

    def quant(self, x, scale, bits, zero=0.0, *, signed=1, narrow=0, mode="ROUND", kind="Quant"):
        settings = {"signed": signed, "narrow": narrow, "rounding_mode": mode, "domain": DOMAIN}
        return getattr(self, kind)(x, scale, zero, float(bits), **settings)

    def bipolar(self, x, scale):
        return self.BipolarQuant(x, scale, domain=DOMAIN)

    def norm(self, x, channels, gain=1.0):
        gains = gain * self.rng.uniform(0.5, 1.5, channels) * self.rng.choice([-1, 1], channels)
        mean, bias = self.weights(2, channels)
        return self.BatchNormalization(x, gains, bias, mean, np.ones(channels))

    def done(self, output, version=1):
        """Return the model, and what qonnx makes of the samples."""
        model = self.model(output, domains=[DOMAIN])
        model.opset_import[1].version = version
        wrapped = ModelWrapper(model, make_deepcopy=True).transform(InferShapes())
        return model, execute_onnx(wrapped, {"x": self.x})[output].reshape(COUNT, -1)


@pytest.mark.parametrize(
    "settings",
    [
        *({"mode": m} for m in ("ROUND", "FLOOR", "CEIL", "HALF_UP", "HALF_DOWN", "UP", "DOWN")),
        {"signed": 0, "narrow": 1, "kind": "IntQuant"},
        {"zero": 1.0, "narrow": 1},
        {"bits": 1},
        {"bits": 1, "zero": 1.0},
    ],
)
def test_every_way_to_round(settings):
    """The scales are powers of two, as in QKeras, so many of the values are ties."""
    g, settings = Qonnx(12), {"bits": 3} | settings
    g.x = np.rint(g.x * 8) / 8
    weights = g.quant(g.weights(12, 8), 0.25, **settings)
    y = g.quant(g.MatMul(g.quant("x", 0.25, **settings), weights), 0.25, **settings)
    model, expected = g.done(g.dense(y, 8))
    np.testing.assert_allclose(imported(model, g.x).run(g.x), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["FLOOR", "CEIL", "ROUND"])
def test_the_encoding_breaks_ties_as_the_model_does(mode):
    g = Qonnx(12)
    g.x = np.rint(g.x * 8) / 8
    y = g.MatMul(g.quant("x", 0.25, 3, mode=mode), g.quant(g.weights(12, 3), 0.25, 3))
    model, expected = g.done(y)
    np.testing.assert_array_equal(sf.convert(model, g.x).run(g.x), expected)


@pytest.mark.parametrize("domain", ["onnx.brevitas", "finn.custom_op.general", "qonnx"])
def test_older_domains(domain):
    g = Qonnx(6)
    model, expected = g.done(g.dense(g.quant("x", 0.3, 4), 6))
    model.graph.node[0].domain = domain
    del model.opset_import[1]
    np.testing.assert_allclose(imported(model, g.x).run(g.x), expected, atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_truncated_average(version):
    g = Qonnx(2, 4, 4)
    y = g.quant(g.Relu(g.Conv("x", g.weights(3, 2, 1, 1))), 0.1, 4, signed=0)
    y = g.Mul(g.AveragePool(y, kernel_shape=[2, 2], strides=[2, 2]), 4.0)
    settings, floor = (0.1, 0.0, 6.0), {"rounding_mode": "FLOOR", "domain": DOMAIN}
    if version == 1:
        y = g.Trunc(y, *settings, 4.0, **floor)
    else:
        y = g.Trunc(y, *settings, 0.4, 4.0, signed=0, **floor)
    model, expected = g.done(g.head(y, 12), version)
    graph = imported(model, g.x)
    np.testing.assert_allclose(graph.run(g.x), expected, atol=1e-5)
    assert [layer.neuron.window for layer in graph.layers[:-1]] == [15, 15]


def test_a_ternary_network_is_exact_at_its_own_two_bits():
    g, narrow = Qonnx(40), {"bits": 2, "narrow": 1}
    matrices = [g.rng.normal(size=shape) for shape in ((40, 24), (24, 24), (24, 5))]
    y = g.quant(g.Sub(g.Mul("x", 2.0), 1.0), 1.0, **narrow)
    for matrix in matrices[:-1]:
        y = g.quant(g.norm(g.MatMul(y, g.quant(matrix, 1.0, **narrow)), 24, 0.2), 1.0, **narrow)
    model, expected = g.done(g.MatMul(y, g.quant(matrices[-1], 1.0, **narrow)))
    network = sf.convert(model, g.x[:128])
    np.testing.assert_array_equal(network.run(g.x), expected)
    assert [network.encoding.window, *(node.window for node in network.nodes)] == [2, 2, 2, 0]
    for node, matrix in zip(network.nodes, matrices, strict=True):
        assert node.weight_bits == 2
        # A batch norm's negative gain turns a neuron's weights around.
        integers = np.rint(matrix).clip(-1, 1).T
        signs = np.sign((node.weights * integers).sum(axis=1, keepdims=True))
        np.testing.assert_array_equal(node.weights * signs, integers)


def test_a_bipolar_cnn_with_padding_is_exact():
    g, y = Qonnx(2, 6, 6), "x"
    y = g.Conv(g.bipolar(y, 1.0), g.bipolar(g.weights(4, 2, 3, 3), 0.5), pads=[1] * 4)
    y = g.MaxPool(g.bipolar(g.norm(y, 4), 1.0), kernel_shape=[2, 2], strides=[2, 2])
    y = g.bipolar(g.Conv(y, g.bipolar(g.weights(4, 4, 3, 3), 1.0), pads=[1] * 4), 1.0)
    model, expected = g.done(g.MatMul(g.Flatten(y), g.bipolar(g.weights(36, 3), 1.0)))
    network = sf.convert(model, g.x[:128])
    np.testing.assert_array_equal(network.run(g.x), expected)
    assert [(node.weight_bits, node.window) for node in network.nodes] == [(2, 1), (2, 1), (2, 0)]


def four_bits(g, *, weights=True, levels=True):
    y = g.quant("x", 0.3, 4)
    for size, last in (((32, 24), False), ((24, 3), True)):
        matrix = g.rng.normal(0, 0.2, size)
        y = g.MatMul(y, g.quant(matrix, 0.0731, 4, narrow=1) if weights else matrix)
        if not last:
            y = g.Relu(g.norm(y, 24))
            y = g.quant(y, 0.2, 4, signed=0) if levels else y
    return g.done(y)


def test_spare_weight_bits_bring_the_ticks_nearer_to_the_thresholds():
    model, expected = four_bits(g := Qonnx(32))
    own, spare = (sf.convert(model, g.x, weight_bits=bits) for bits in (4, 8))
    errors = [relative_error(network.run(g.x), expected) for network in (own, spare)]
    assert errors[1] < errors[0] / 2 < 0.03
    narrow, wide = own.nodes[0].weights.astype(int), spare.nodes[0].weights
    multiples = np.abs(wide).max(axis=1) // np.abs(narrow).max(axis=1)
    np.testing.assert_array_equal(wide, narrow * multiples[:, None])


def test_levels_are_kept_under_float_weights():
    model, expected = four_bits(g := Qonnx(32), weights=False)
    network = sf.convert(model, g.x, weight_bits=8)
    assert [network.encoding.window, network.nodes[0].window] == [15, 15]
    assert relative_error(network.run(g.x), expected) < 0.06


def test_integers_are_kept_around_a_float_relu():
    model, expected = four_bits(g := Qonnx(32), levels=False)
    network = sf.convert(model, g.x, weight_bits=4, time_bits=4)
    (matrix,) = (t for t in model.graph.initializer if list(t.dims) == [24, 3])
    integers = np.rint(np.frombuffer(matrix.raw_data, np.float32) / 0.0731).clip(-7, 7)
    np.testing.assert_array_equal(network.nodes[1].weights.T.ravel(), integers)
    assert relative_error(network.run(g.x), expected) < 0.15


def test_narrower_widths_of_the_users_are_obeyed():
    model, expected = four_bits(g := Qonnx(32))
    network = sf.convert(model, g.x, weight_bits=3, time_bits=3)
    assert {node.weight_bits for node in network.nodes} == {3}
    assert max(network.encoding.window, network.nodes[0].window) <= 7
    assert relative_error(network.run(g.x), expected) < 0.45


def qkeras_cnn(g):
    """QKeras keeps the channels last, and gives each channel a scale that is a power of two."""
    kernel = g.rng.normal(0, 0.2, (3, 3, 2, 4))
    scales = 2.0 ** np.ceil(np.log2(np.abs(kernel).max(axis=(0, 1, 2), keepdims=True))) / 8
    kernel = g.Transpose(g.quant(kernel, scales, 4, narrow=1), perm=[3, 2, 0, 1])
    y = g.Transpose(g.quant("x", 1 / 8, 6), perm=[0, 3, 1, 2])
    y = g.Conv(
        y, kernel, kernel_shape=[3, 3], pads=[1] * 4, strides=[1, 1], dilations=[1, 1], group=1
    )
    y = g.quant(g.Relu(g.norm(y, 4)), 1 / 4, 4, signed=0)
    y = g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2], pads=[0] * 4)
    y = g.Reshape(g.Transpose(y, perm=[0, 2, 3, 1]), [-1, 36])
    return g.done(g.MatMul(y, g.quant(g.weights(36, 3) / 2, 1 / 8, 4)))


def test_qonnx_operations_with_the_channels_last():
    model, expected = qkeras_cnn(g := Qonnx(6, 6, 2))
    moved = cleanup_model(ModelWrapper(model)).transform(ConvertToChannelsLastAndClean()).model
    assert sum(node.domain.endswith("channels_last") for node in moved.graph.node) == 3
    for each in (model, moved):
        np.testing.assert_allclose(imported(each, g.x).run(g.x), expected, atol=1e-5)


@pytest.mark.parametrize("rounds_input", [True, False])
def test_the_aim_allows_for_what_no_core_can_follow(rounds_input):
    """It cannot follow ties that are rounded to even, or an input that has more than 8 bits."""
    g = Qonnx(16)
    y = g.quant("x", 0.5, 4) if rounds_input else "x"
    for size in ((16, 32), (32, 32)):
        y = g.MatMul(y, g.quant(g.rng.normal(0, 0.3, size), 1 / 8, 4))
        y = g.quant(g.Relu(y), 1 / 4, 4, signed=0)
    model, expected = g.done(g.MatMul(y, g.quant(g.rng.normal(0, 0.3, (32, 1)), 1 / 8, 4)))
    network = sf.convert(model, g.x)
    assert 0.05 < relative_error(network.run(g.x), expected) < 0.2
    assert [node.window for node in network.nodes] == [15, 15, 0]


def test_a_quantized_relu_on_the_input_takes_no_layer():
    g = Qonnx(12)
    y = g.MatMul(g.quant(g.Relu("x"), 0.25, 4), g.quant(g.weights(12, 3), 0.25, 3))
    model, expected = g.done(y)
    network = sf.convert(model, g.x)
    assert (network.encoding.window, len(network.nodes)) == (7, 1)
    np.testing.assert_array_equal(network.run(g.x), expected)


@pytest.mark.parametrize(
    ("build", "coarse"),
    [
        (lambda g: g.dense(g.quant("x", 1.0, 12), 6), True),
        (lambda g: g.dense(g.quant("x", 1 / 64, 12), 6), False),
        (lambda g: g.quant(g.Sigmoid(g.dense("x", 6)), 0.25, 2, signed=0), True),
    ],
)
def test_coarse_rounding_that_is_left_out_misses_the_aim(build, coarse):
    g = Qonnx(6)
    model, expected = g.done(build(g))
    np.testing.assert_allclose(imported(model, g.x).exact.run(g.x), expected, atol=1e-5)
    with pytest.raises(PoorResultError, match="coarse on this data") if coarse else nullcontext():
        sf.convert(model, g.x)


def test_levels_too_fine_for_a_window_are_dropped():
    g = Qonnx(6)
    y = g.quant(g.dense(g.quant("x", 2.0**-10, 16), 6, 8), 2.0**-10, 16)
    model, expected = g.done(g.quant(g.dense(g.Relu(y), 8), 2.0**-10, 16))
    graph = imported(model, g.x)
    assert len(graph.layers) == 2
    np.testing.assert_allclose(graph.run(g.x), expected, atol=0.005)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Add(g.quant("x", 0.5, 2), "x"), "before its quantizer"),
        (lambda g: g.FloatQuant("x", 1.0, domain=DOMAIN), "small floats"),
        (lambda g: g.MultiThreshold("x", [[0.5]], domain=DOMAIN), "file that FINN was given"),
        (lambda g: g.quant("x", 0.5, 1e9), "whole number of bits"),
        (lambda g: g.quant("x", 0.5, 4, mode="STOCHASTIC"), "not one of QONNX's modes"),
    ],
)
def test_refusals(build, message):
    g = Qonnx(5)
    with pytest.raises(ModelError, match=message):
        imported(g.model(g.dense(build(g), 5), domains=[DOMAIN]), g.x)
