"""Resize, Upsample and ConvTranspose, with onnxruntime as the oracle."""

import numpy as np
import pytest
from torch import nn

from spikefold.network.errors import ModelError
from tests.quantize.frontends.onnx.models import Graph, check, export, samples
from tests.quantize.models import imported

SCALES, NONE = [1.0, 1, 2, 3], np.zeros(0)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@pytest.fixture(autouse=True)
def no_dense_layer(caplog):
    yield
    assert not any("dense layer" in record.message for record in caplog.get_records("call"))


def check_between_convolutions(resize, opset=17):
    g = Graph(2, 4, 5, opset=opset)
    y = resize(g, g.Relu(g.Conv("x", g.weights(3, 2, 1, 1))))
    return check(g.model(g.Conv(y, g.weights(2, 3, 3, 3), pads=[1] * 4)), 2, 4, 5)


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("method", ["linear", *ROUNDINGS])
def test_resize_in_each_mode(method, coordinates):
    g = Graph(2, 4, 5)
    mode = {"mode": "linear"} if method == "linear" else {"nearest_mode": method}
    y = g.Resize("x", "", [1.0, 1, 2, 4], coordinate_transformation_mode=coordinates, **mode)
    check(g.model(g.head(y, 320)), 2, 4, 5)


def by_size(g, y):
    """tf2onnx computes the size from the shape."""
    sizes = g.Mul(g.Shape(y), [1, 1, 2, 2])
    return g.Resize(y, NONE, NONE, sizes, mode="linear")


def channels_last(g, y):
    y = g.Resize(g.Transpose(y, perm=[0, 2, 3, 1]), "", [1.0, 2, 2, 1], mode="linear")
    return g.Transpose(g.Relu(g.Sub(y, 0.1)), perm=[0, 3, 1, 2])


def tiled(g, y):
    """Keras 3 repeats each row."""
    return g.Reshape(g.Tile(g.Unsqueeze(y, [3]), [1, 1, 1, 2, 1]), [-1, 3, 8, 5])


def split_and_joined(g, y):
    """Keras 2's UpSampling1D joins each position to itself."""
    parts = g.Split(y, axis=3, outputs=5)
    return g.Concat(*(part for part in parts for _ in range(2)), axis=3)


TF_NEAREST = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
SPELLINGS = {
    "Upsample 7": (7, lambda g, y: g.Upsample(y, scales=SCALES)),
    "Upsample 9": (9, lambda g, y: g.Upsample(y, SCALES)),
    "Upsample 9, linear": (9, lambda g, y: g.Upsample(y, SCALES, mode="linear")),
    "Resize 10": (10, lambda g, y: g.Resize(y, SCALES)),
    "Resize 10, linear": (10, lambda g, y: g.Resize(y, SCALES, mode="linear")),
    "Resize 11": (11, lambda g, y: g.Resize(y, NONE, SCALES, **TF_NEAREST)),
    "sizes": (11, by_size),
    "axes": (18, lambda g, y: g.Resize(y, "", "", [10, 12], axes=[3, 2])),
    "channels last": (13, channels_last),
    "tiled": (13, tiled),
    "split and joined": (13, split_and_joined),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_upsampling(name):
    opset, resize = SPELLINGS[name]
    assert check_between_convolutions(resize, opset).order.period != (1, 1)


@pytest.mark.parametrize("kernel", [(1, 2), (3, 4)])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"group": 3, "dilations": [2, 1]},
        {"pads": [1, 0, 0, 2], "output_padding": [1, 2]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
        {"output_shape": [7, 13]},
        {"output_shape": [8, 15]},
    ],
    ids=str,
)
def test_conv_transpose(kernel, attributes):
    def transposed(g, y):
        weights = g.weights(3, 3 // attributes.get("group", 1), *kernel)
        return g.Relu(g.ConvTranspose(y, weights, g.weights(3), strides=[2, 3], **attributes))

    check_between_convolutions(transposed)


@pytest.mark.parametrize("opset", [9, 11, 17])
def test_a_decoder_that_torch_exports(opset, tmp_path):
    model = nn.Sequential(
        *(nn.ConvTranspose1d(2, 4, 4, 2, 1), nn.ReLU(), nn.Upsample(scale_factor=2)),
        *(
            nn.Conv1d(4, 2, 3),
            nn.ReLU(),
            nn.Upsample(38 * 3, mode="linear" if opset > 9 else "nearest"),
        ),
    )
    check(export(model, (2, 10), tmp_path / "decoder.onnx", opset_version=opset, batch=1), 2, 10)


@pytest.mark.parametrize(
    ("scales", "attributes", "message"),
    [
        ([1.0, 1, 1.5, 2], {}, "resizes 4 values to 6.*use a whole factor"),
        ([1.0, 2, 2, 2], {}, "only along the rows and columns"),
        (SCALES, {"mode": "cubic"}, "only as nearest or linear"),
    ],
)
def test_a_resize_that_is_refused(scales, attributes, message):
    g = Graph(2, 4, 5)
    y = g.Resize(g.Conv("x", g.weights(2, 2, 1, 1)), "", scales, **attributes)
    with pytest.raises(ModelError, match=message):
        imported(g.model(y), samples(2, 4, 5))
