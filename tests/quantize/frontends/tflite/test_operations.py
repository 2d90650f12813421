"""The float graph gives LiteRT's outputs."""

import numpy as np
import pytest

from spikefold.network.errors import DataError, ModelError, OptionError
from tests.quantize.frontends.tflite.models import (
    EXPORTS,
    Sketch,
    error,
    imported,
    interpreter,
    litert,
    packed,
    samples,
    saved,
    unpacked,
)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape)


_LEFT_OUT = ("heads", "any_size")


@pytest.mark.parametrize("name", [name for name in EXPORTS if not name.startswith(_LEFT_OUT)])
def test_keras_exports_match_litert(name, tmp_path, caplog):
    x = samples(content := EXPORTS[name])
    outputs = imported(saved(tmp_path, content), x).run(x)
    # LiteRT rounds every tensor of a quantized model, and the float graph rounds none.
    exact = name.endswith(("float", "float16", "batch"))
    expected, step = (
        litert(content, x),
        interpreter(content).get_output_details()[0]["quantization"][0],
    )
    nearest = outputs.clip(expected - step / 2, expected + step / 2)
    assert error(expected + outputs - nearest, expected) < (1e-4 if exact else 0.1)
    assert "dense layer" not in caplog.text


def test_layers_keep_their_keras_names_and_quantization_adds_none(tmp_path):
    for form in ("float", "int8"):
        x = samples(content := EXPORTS[f"mlp-{form}"])
        layers = imported(saved(tmp_path, content), x).layers
        assert [layer.name for layer in layers] == ["dense", "hidden", "scores"]


@pytest.mark.parametrize("shape", [(6, 9, 2), (7, 4, 2)])
def test_free_lengths_come_from_the_data(shape, tmp_path):
    x = samples(content := EXPORTS["any_size-float"], shape=shape)
    assert error(imported(saved(tmp_path, content), x).run(x), litert(content, x)) < 1e-4


def test_an_output_is_chosen_and_the_others_need_not_convert(tmp_path):
    x, path = samples(content := EXPORTS["heads-float"]), saved(tmp_path, content)
    with pytest.raises(OptionError, match=r"0 is 'output_1', shaped \(1, 2\); 1 is 'output_0'"):
        imported(path, x)
    for output in (1, 2):
        assert error(imported(path, x, output).run(x), litert(content, x, output)) < 1e-4
    with pytest.raises(ModelError, match=r"ELU in operator 3 is not supported: .* use ReLU"):
        imported(path, x, 0)


def test_channels_first_data_is_refused(tmp_path):
    x = samples(content := EXPORTS["cnn-float"]).transpose(0, 3, 1, 2)
    with pytest.raises(DataError, match=r"\(any, 12, 9, 3\). TFLite keeps the channels last"):
        imported(saved(tmp_path, content), x)


@pytest.mark.parametrize("signed", [False, True])
def test_a_range_that_does_an_activations_work_is_kept(signed, tmp_path):
    model = unpacked("mlp-int8")
    graph = model.subgraphs[0]
    hidden = graph.operators[-3]
    hidden.builtinOptions.fusedActivationFunction = 0
    grid = graph.tensors[hidden.outputs[0]].quantization
    grid.scale, grid.zeroPoint = grid.scale / 3, [-40 if signed else -128]
    bias = graph.tensors[graph.operators[-2].inputs[2]].quantization
    bias.scale = bias.scale / 3
    x = samples(content := packed(model))
    float_graph = imported(saved(tmp_path, content), x)
    assert error(float_graph.run(x), litert(content, x)) < 0.15
    assert signed or len(float_graph.layers) == 3


def _conv(**settings):
    return ("CONV_2D", weights(3, 2, 3, 4), weights(3)), {"options": "Conv2D", **settings}


def _resize(size, **settings):
    return ("RESIZE_NEAREST_NEIGHBOR", size), {"options": "ResizeNearestNeighbor", **settings}


def _bilinear(size, **settings):
    return ("RESIZE_BILINEAR", size), {"options": "ResizeBilinear", **settings}


def _sliced(starts, ends, strides, **masks):
    return ("STRIDED_SLICE", starts, ends, strides), {"options": "StridedSlice", **masks}


_PADS = [[0, 0], [1, 2], [2, 0], [0, 0]]
_POOL = {"options": "Pool2D", "strideH": 2, "strideW": 3, "filterHeight": 3, "filterWidth": 2}
OPERATORS = [
    _conv(strideH=1, strideW=1, dilationHFactor=3, dilationWFactor=2, fusedActivationFunction=2),
    _conv(strideH=3, strideW=2, fusedActivationFunction=3),
    _conv(strideH=2, strideW=3, padding=1),
    (("AVERAGE_POOL_2D",), _POOL),
    (("MAX_POOL_2D",), _POOL | {"fusedActivationFunction": 3}),
    _resize([12, 8]),
    _resize([3, 12], halfPixelCenters=True),
    _resize([18, 2], alignCorners=True),
    _bilinear([12, 12]),
    _bilinear([3, 8], halfPixelCenters=True),
    _bilinear([12, 8], alignCorners=True),
    (("RELU6",), {}),
    (("MINIMUM", weights(4)), {}),
    _sliced([0, 4, 1, 0], [1, 0, -1, 0], [1, -2, 1, 2], endMask=8),
    _sliced([0, -2, 1, 1], [1, 0, 3, 0], [1, 1, 1, 1], shrinkAxisMask=2, beginMask=4, endMask=8),
    _sliced([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
    (("SLICE", [0, 1, 2, 0], [1, 3, -1, 2]), {}),
    (("GATHER", [3, 0, 3]), {"options": "Gather", "axis": 2}),
    (("SPLIT_V", [1, -1, 2], 1), {"options": "SplitV", "numSplits": 3, "results": 3}),
    (("UNPACK",), {"options": "Unpack", "num": 6, "axis": 1, "results": 6}),
    (("SQUEEZE",), {"options": "Squeeze", "squeezeDims": [0]}),
    (("DEPTH_TO_SPACE",), {"options": "DepthToSpace", "blockSize": 2}),
    (("SPACE_TO_DEPTH",), {"options": "SpaceToDepth", "blockSize": 2}),
    (("PADV2", _PADS, 1.5), {}),
    (("MIRROR_PAD", _PADS), {"options": "MirrorPad", "mode": 0}),
    (("MIRROR_PAD", _PADS), {"options": "MirrorPad", "mode": 1}),
    (("SUM", [1]), {"options": "Reducer", "keepDims": True}),
    (("DIV", weights(4)), {"options": "Div", "fusedActivationFunction": 1}),
    (("MAXIMUM", 0.5), {}),
    (("NEG",), {}),
    (("ABS",), {}),
    (("RELU_0_TO_1",), {}),
    (("BATCH_MATMUL", weights(3, 4)), {"options": "BatchMatMul", "adjY": True}),
    (("FULLY_CONNECTED", weights(3, 4)), {"options": "FullyConnected", "keepNumDims": True}),
    (("FULLY_CONNECTED", weights(3, 8)), {"options": "FullyConnected"}),
]


def assert_matches(sketch, folder):
    x = samples(content := packed(sketch.model), 4)
    outputs = imported(saved(folder, content), x).run(x)
    np.testing.assert_allclose(outputs, litert(content, x), rtol=1e-4, atol=1e-4)


def rectified_maps():
    sketch = Sketch((1, 6, 4, 2))
    settings = {"options": "Conv2D", "strideH": 1, "strideW": 1, "fusedActivationFunction": 1}
    return sketch, sketch.add("CONV_2D", sketch.input, weights(4, 2, 2, 2), weights(4), **settings)


@pytest.mark.parametrize(("arguments", "settings"), OPERATORS, ids=[a[0] for a, _ in OPERATORS])
def test_operators_match_litert(arguments, settings, tmp_path):
    sketch, x = rectified_maps()
    sketch.add(arguments[0], x, *arguments[1:], **settings)
    assert_matches(sketch, tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_transposed_convolutions_match_litert(seed, tmp_path):
    """Several lengths of the result suit one input, and each has its own padding."""
    rng, (sketch, x) = np.random.default_rng(seed), rectified_maps()
    kernel, stride = rng.integers(1, 5, (2, 2))
    valid = seed % 2
    size = (np.array([6, 4]) - 1) * stride + (kernel if valid else 1) + rng.integers(stride)
    options = {"strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": seed % 3}
    inputs = [1, *size, 3], weights(3, *kernel, 4), x, *[weights(3)] * (seed > 3)
    sketch.add("TRANSPOSE_CONV", *inputs, options="TransposeConv", padding=valid, **options)
    assert_matches(sketch, tmp_path)


@pytest.mark.parametrize("from_torch", [False, True])
@pytest.mark.parametrize("arguments", [("RELU6",), ("MINIMUM", 0.5), ("PRELU", [0.3])])
def test_neurons_on_the_input_keep_its_rows_and_columns(arguments, from_torch, tmp_path, caplog):
    sketch = Sketch((1, 2, 6, 4) if from_torch else (1, 6, 4, 2))
    x = sketch.add(arguments[0], sketch.input, *arguments[1:])
    x = sketch.add("TRANSPOSE", x, [0, 2, 3, 1]) if from_torch else x
    sketch.add(
        "CONV_2D", x, weights(3, 2, 2, 2), weights(3), options="Conv2D", strideH=1, strideW=1
    )
    assert_matches(sketch, tmp_path)
    assert "dense layer" not in caplog.text


def test_a_resize_by_no_whole_factor_is_refused(tmp_path):
    sketch, x = rectified_maps()
    sketch.add("RESIZE_BILINEAR", x, [9, 4], options="ResizeBilinear")
    with pytest.raises(ModelError, match="RESIZE_BILINEAR in operator 1 resizes 6 values to 9"):
        assert_matches(sketch, tmp_path)


def test_branches_and_a_softmax_with_a_temperature_match_litert(tmp_path):
    sketch, x = rectified_maps()
    half = sketch.add("SPLIT", 3, x, options="Split", numSplits=2, results=2)
    total = sketch.add("ADD_N", half, sketch.input, half)
    both = sketch.add("PACK", total, half, options="Pack", valuesCount=2, axis=2)
    flat = sketch.add("RESHAPE", both, options="Reshape", newShape=[1, -1])
    scores = sketch.add("SOFTMAX", flat, options="Softmax", beta=0.3)
    assert_matches(sketch, tmp_path)
    sketch.add("LOG", scores)
    assert_matches(sketch, tmp_path)
