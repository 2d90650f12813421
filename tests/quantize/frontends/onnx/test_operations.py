"""Hand-built graphs, each held to onnxruntime's outputs."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from spikefold.network.errors import DataError, ModelError
from spikefold.quantize.frontends.onnx.operations import HANDLERS
from tests.quantize.frontends.onnx.models import Graph, check, imported, oracle, samples

OPSETS = [9, 11, 13, 18, 21]


@pytest.mark.parametrize(("a", "b", "on_left"), [*itertools.product((0, 1), repeat=3)])
@pytest.mark.parametrize("batch", ["N", 1, 4])
def test_gemm_with_any_transposition(a, b, on_left, batch):
    g = Graph(5, batch=batch)
    options = {"transA": a, "transB": b, "alpha": 0.5, "beta": -2.0}
    if on_left:
        x, weights = g.Transpose("x") if a else "x", g.weights(7, 5)
        y = g.Gemm(x, weights if b else weights.T, g.weights(1, 7), **options)
    else:
        x, weights = "x" if b else g.Transpose("x"), g.weights(7, 5)
        y = g.Transpose(g.Gemm(weights.T if a else weights, x, g.weights(7, 1), **options))
    check(g.model(g.Gemm(g.Relu(y), g.weights(7, 3))), 5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-2), (np.float32, 1e-5), (np.float64, 1e-9)]
)
def test_matmul_and_add_in_any_float_type(dtype, tolerance):
    g = Graph(5, dtype=dtype)
    y = g.Relu(g.Add(g.weights(7), g.MatMul("x", g.weights(5, 7))))
    check(g.model(g.MatMul(y, g.weights(7))), 5, tolerance=tolerance)


@pytest.mark.parametrize("seed", range(150))
def test_random_convolutions_and_pools(seed):
    rng = np.random.default_rng(seed)
    kind, axes = ("Conv", "MaxPool", "AveragePool")[seed % 3], int(rng.integers(1, 3))
    kernel, shape = rng.integers(1, 4, axes), (4, *rng.integers(6, 10, axes).tolist())
    options = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, kernel + 1).tolist()}
    mode = rng.choice(["none", "pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"])
    if mode in ("none", "pads"):
        options["pads"] = (rng.integers(0, np.tile(kernel, 2)) * (mode == "pads")).tolist()
        options["dilations"] = rng.integers(1, 3, axes).tolist()
        if kind != "Conv":
            options["ceil_mode"] = int(rng.integers(2))
    else:
        options["auto_pad"] = str(mode)
    if kind == "AveragePool":
        options["count_include_pad"] = int(rng.integers(2))
    g = Graph(*shape, opset=19, seed=seed)
    y = g.Relu(g.Conv("x", g.weights(4, 4, *[1] * axes), g.weights(4)))
    if kind == "Conv":
        groups = int(rng.choice([1, 2, 4]))
        y = g.Relu(g.Conv(y, g.weights(4, 4 // groups, *kernel), group=groups, **options))
    else:
        y = getattr(g, kind)(y, **options)
    check(g.model(g.Conv(y, g.weights(2, 4, *[1] * axes))), *shape)


@pytest.mark.parametrize("opset", OPSETS)
def test_settings_that_moved_from_attributes_to_inputs(opset):
    g = Graph(2, 6, 5, opset=opset)

    def node(kind, x, since, **settings):
        add = getattr(g, kind)
        return add(x, *settings.values()) if opset >= since else add(x, **settings)

    y = node("Pad", "x", 11, pads=[0, 0, 1, 0, 0, 0, 2, 1], value=0.5)
    y = g.Conv(y, g.weights(4, 2, 3, 3))
    y = g.BatchNormalization(y, *g.weights(3, 4), g.weights(4) ** 2, momentum=0.9, epsilon=0.01)
    y = node("Dropout", node("Clip", y, 11, min=0.0), 12, ratio=0.5)
    y = node("Squeeze", node("ReduceMean", y, 18, axes=[2, 3]), 13, axes=[2, 3])
    y = g.Flatten(node("Unsqueeze", g.Identity(y), 13, axes=[1]))
    graph = check(g.model(g.LogSoftmax(g.dense(g.Cast(y, to=TensorProto.FLOAT), 4))), 2, 6, 5)
    assert graph.function == "log_softmax"


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_along_named_axes(mode):
    g = Graph(2, 4, 5, opset=19)
    y = g.Pad("x", [1, 2, 0, 1], "", [-1, 2], mode=mode)
    check(g.model(g.Conv(y, g.weights(3, 2, 3, 3))), 2, 4, 5)


def test_softmax_flattens_before_opset_13():
    def model(opset, **axis):
        g = Graph(5, opset=opset)
        return g.model(g.Softmax(g.Reshape(g.dense("x", 5, 6), [-1, 2, 3]), **axis))

    assert check(model(11), 5).output_shape == (2, 3)
    for refused in (model(13), model(13, axis=1), model(11, axis=2)):
        with pytest.raises(ModelError, match=r"Softmax .* not over each sample's outputs"):
            imported(refused, samples(5))


@pytest.mark.parametrize("pool", ["flatten", "global", "mean", "max"])
def test_channels_last_as_tf2onnx_writes_it(pool):
    g = Graph(8, 6, 3, opset=13)
    y = g.Transpose(g.Mul("x", [0.5, 2.0, 1.0]), perm=[0, 3, 1, 2])
    y = g.Conv(y, g.weights(4, 3, 3, 3), pads=[0, 0, 1, 1], strides=[2, 2])
    y = g.Relu(g.Add(g.Transpose(y, perm=[0, 2, 3, 1]), g.weights(4)))
    if pool == "flatten":
        y = g.Reshape(y, [-1, 48])
    elif pool == "global":
        y = g.Squeeze(g.GlobalAveragePool(g.Transpose(y, perm=[0, 3, 1, 2])), [2, 3])
    else:
        y = (g.ReduceMean if pool == "mean" else g.ReduceMax)(y, axes=[1, 2], keepdims=0)
    check(g.model(g.Softmax(g.dense(y, 48 if pool == "flatten" else 4))), 8, 6, 3)


def test_branches_are_added_joined_and_split():
    g = Graph(4, 5, 5)
    a, b = (g.Relu(g.Conv("x", g.weights(4, 4, 3, 3), pads=[1] * 4)) for _ in range(2))
    left, right = g.Split(g.Relu(g.Sum(g.weights(4, 1, 1), a, g.Neg(b), "x")), axis=1, outputs=2)
    y = g.Concat(right, g.Max(0.0, g.Conv(left, g.weights(3, 2, 1, 1))), a, axis=1)
    check(g.model(g.head(g.GlobalMaxPool(y), 9)), 4, 5, 5)


def test_shapes_and_weights_that_are_computed():
    g = Graph(2, 3)
    index = g.Constant(value=numpy_helper.from_array(np.array(0)))
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), index), [0])
    flat = g.Reshape("x", g.Concat(batch, g.Constant(value_ints=[-1]), axis=0))
    halves = g.Cast(g.weights(4, 6), to=TensorProto.FLOAT16)
    weights = g.Mul(g.Transpose(g.Cast(halves, to=TensorProto.FLOAT)), g.Sqrt(2.0))
    y = g.MatMul(flat, weights)
    y = g.Max(y, g.ConstantOfShape(g.Shape(y)))
    check(g.model(g.dense(g.Slice(y, [3], [0], [1], [-1]), 3)), 2, 3, tolerance=2e-3)


def test_a_branch_on_a_shape():
    """As torch's older exporter writes ``squeeze(dim)`` when the length is not known."""
    g = Graph(4, 1)

    def branch(kind, *inputs):
        result = helper.make_tensor_value_info(kind, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, inputs, [kind])], kind, [], [result])

    y, axes = g.Relu(g.MatMul(g.weights(4, 4), "x")), g.Constant(value_ints=[2])
    is_one = g.Equal(g.Gather(g.Shape("x"), 2), 1)
    y = g.If(is_one, then_branch=branch("Squeeze", y, axes), else_branch=branch("Erf", y))
    check(g.model(g.dense(y, 4)), 4, 1)


@pytest.mark.parametrize(
    "view",
    [
        lambda g: g.DepthToSpace("x", blocksize=2, mode="CRD"),
        lambda g: g.SpaceToDepth("x", blocksize=2),
        lambda g: g.Gather("x", [3, 0, 0, -2], axis=1),
        lambda g: g.Tile(g.Slice("x", [0], [2], [1]), [1, 2, 1, 1]),
        lambda g: g.Expand(g.Slice("x", [1], [2], [1]), [1, 4, 1, 1]),
        lambda g: g.Mean("x", g.CastLike(g.Cast(0.5, to=TensorProto.BFLOAT16), "x")),
        lambda g: g.LeakyRelu(g.ThresholdedRelu("x", alpha=0.0), alpha=0.0),
    ],
)
def test_rarer_operations(view):
    g = Graph(4, 2, 2, opset=19)
    check(g.model(g.head(view(g), 16)), 4, 2, 2)


def test_a_graph_as_it_is_written_by_hand():
    """Nodes out of order and unused, initializers listed as inputs, and a function."""
    g = Graph(5)
    g.Erf("x")
    model = g.model(g.dense(g.Block(g.dense("x", 5, 4), domain="own"), 4), domains=["own"])
    body = [helper.make_node("Relu", ["a"], ["b"])]
    opsets = [helper.make_opsetid("", 17)]
    model.functions.append(helper.make_function("own", "Block", ["a"], ["b"], body, opsets))
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    model.graph.node.reverse()
    check(model, 5)


def test_inputs_of_every_declared_shape():
    g = Graph(6, batch=None)
    check(g.model(g.MatMul(g.Relu(g.MatMul("x", g.weights(6, 4))), g.weights(4, 2))), 6)
    g = Graph(2, 3)  # A free batch size, with a size of 1 spelt out inside.
    check(g.model(g.dense(g.Reshape("x", [1, -1]), 6)), 2, 3)
    g = Graph(1, "H", "W")
    model = g.model(g.head(g.Conv("x", g.weights(2, 1, 3, 3)), 12))
    check(model, 1, 5, 4)
    assert imported(model, samples(5, 4)).input_shape == (1, 5, 4)
    with pytest.raises(DataError, match=r"does not run on samples shaped \(6, 6\): Gemm"):
        imported(model, samples(6, 6))
    with pytest.raises(DataError, match=r"shaped \(3, 5, 4\).* is \(any, 1, any, any\)"):
        imported(model, samples(3, 5, 4))


def test_a_model_that_takes_bytes():
    g = Graph(6)
    model = g.model(g.dense(g.Div(g.Cast("x", to=TensorProto.FLOAT), 255.0), 6))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    x = np.arange(240, dtype=np.float32).reshape(-1, 6)
    np.testing.assert_allclose(imported(model, x).run(x), oracle(model, x), atol=1e-5)
    with pytest.raises(DataError, match="--scale 1"):
        imported(model, x / 255)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_as_skl2onnx_writes_it(classes, caplog):
    g, ml = Graph(4), {"domain": "ai.onnx.ml"}
    y = g.Scaler("x", offset=[1.0, 2.0, 0.0, -1.0], scale=[0.5, 1.0, 2.0, 3.0], **ml)
    y = g.Relu(g.dense(y, 4, 8))
    if classes == 2:
        p = g.Sigmoid(g.dense(y, 8, 1))
        scores = g.Concat(g.Sub(1.0, p), p, axis=1)
    else:
        scores = g.Softmax(g.dense(y, 8))
    label = helper.make_tensor_value_info(g.ArgMax(scores, axis=1), TensorProto.INT64, None)
    x = samples(4)
    expected = oracle(g.model(label, scores, domains=["ai.onnx.ml"]), x)
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    zipped = g.ZipMap(scores, classlabels_int64s=range(classes), **ml)
    graph = imported(
        g.model(label, helper.make_value_info(zipped, maps), domains=["ai.onnx.ml"]), x
    )
    np.testing.assert_allclose(
        graph.run(x), expected[:, 1:] if classes == 2 else expected, atol=1e-5
    )
    assert ("p alone" in caplog.text) == (classes == 2)


def test_every_unsupported_node_is_named_at_once():
    g = Graph(2, 6, 6)
    y = g.Elu(g.Conv("x", g.weights(2, 2, 3, 3)), name="first")
    y = g.Clip(g.Resize(y, "", [1.0, 1, 1.5, 1.5]), 0.0, 6.0, name="relu6")
    y, where = g.MaxPool(g.Mul(y, g.Sigmoid(y)), kernel_shape=[2, 2], outputs=2)
    y = g.Add(g.Round(y), g.Cast(where, to=TensorProto.FLOAT))
    y = g.Mystery(y, domain="own")
    y = g.Add(g.Reshape(y, g.Abs(g.Shape(y))), g.RandomNormal(shape=[1]))
    with pytest.raises(ModelError) as refusal:
        imported(g.model(g.Softplus(g.head(y, 50)), domains=["own"]), samples(2, 6, 6))
    named = [line.split()[1] for line in str(refusal.value).splitlines() if line.startswith("  -")]
    assert set(named) == {
        *("Elu", "Resize", "Sigmoid", "Mul", "Round", "Cast"),
        *("own.Mystery", "RandomNormal", "Softplus"),
    }
    for words in (
        "Elu in node 'first'",
        "Resize in node 2, which gives 't2',",
        "custom operators",
    ):
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.dense(g.Sub("x", g.ReduceMean("x", axes=[0])), 5), "mixes them"),
        (lambda g: g.Gemm("x", np.full((5, 2), np.nan)), "NaN or infinite weights"),
        (lambda g: g.dense("x", 4), r"not valid: Gemm .* multiplies \(3, 5\) by \(4, 3\)"),
        (lambda g: g.dense("gone", 5), "nothing gives the tensor 'gone'"),
        (lambda g: g.Add("x", "t0"), "depends on itself"),
        (lambda g: g.Add("x", g.ConstantOfShape([1 << 20, 1 << 20])), "passes the limit"),
        (lambda g: g.Cast(g.dense("x", 5), to=TensorProto.INT32), "converts to INT32"),
        (lambda g: g.Relu(g.weights(3)), "depends on 0 inputs"),
    ],
)
def test_refusals(build, message):
    g = Graph(5)
    with pytest.raises(ModelError, match=message):
        imported(g.model(build(g)), samples(5))


def test_a_wrong_import_is_caught(monkeypatch):
    g = Graph(5)
    monkeypatch.setitem(HANDLERS, "Sub", HANDLERS["Add"])
    with pytest.raises(ModelError, match="differs from the ONNX model itself"):
        imported(g.model(g.dense(g.Sub("x", 1.0), 5)), samples(5))


@pytest.mark.parametrize("shape", [(6, 5, 2), (4, 4, 4), (3, 7), (9, 2)])
@pytest.mark.parametrize("kind", ["Relu", "Clip", "LeakyRelu", "Min"])
def test_an_activation_on_a_channels_last_input_keeps_its_maps(kind, shape, caplog):
    g, channels = Graph(*shape), shape[-1]
    bounds = {"Clip": (-0.5, 1.0), "Min": (g.weights(channels),)}.get(kind, ())
    y = g.Transpose(getattr(g, kind)("x", *bounds), perm=[0, len(shape), *range(1, len(shape))])
    y = g.Relu(g.Conv(y, g.weights(3, channels, *[2] * (len(shape) - 1))))
    graph = check(g.model(g.head(y, 3 * np.prod(np.subtract(shape[:-1], 1)))), *shape)
    assert not graph.layers[1].dense and "dense layer" not in caplog.text


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.9, "beta": 0.3}])
def test_a_hard_sigmoid_and_an_absolute_value(settings):
    g = Graph(5)
    y = g.HardSigmoid(g.Mul(g.dense("x", 5, 8), 4.0), **settings)
    check(g.model(g.dense(g.Abs(g.dense(y, 8, 8)), 8)), 5)
