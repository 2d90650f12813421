"""Files that are damaged, huge, laid out unusually, or not TFLite at all."""

import contextlib
import shlex

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import spikefold as sf
from spikefold.models import open_model
from spikefold.network.errors import ModelError, SpikefoldError
from spikefold.quantize.frontends.tflite.file import MAX_BYTES
from tests.quantize.frontends.tflite.models import (
    EXPORTS,
    Sketch,
    error,
    imported,
    litert,
    packed,
    samples,
    saved,
    unpacked,
)


def with_buffers_outside(name):
    """The layout of large models, in which the values follow the flatbuffer."""
    model, start, tail = unpacked(name), 1 << 15, b""
    for buffer in model.buffers:
        if buffer.data is not None:
            buffer.offset, buffer.size = start + len(tail), len(buffer.data)
            tail, buffer.data = tail + bytes(buffer.data).ljust(buffer.size + 15 & ~15), None
    return packed(model).ljust(start, b"\0") + tail


def test_buffers_may_follow_the_flatbuffer(tmp_path):
    x = samples(content := with_buffers_outside("mlp-float"))
    assert error(imported(saved(tmp_path, content), x).run(x), litert(content, x)) < 1e-4
    with pytest.raises(ModelError, match="past the end of the file"):
        imported(saved(tmp_path, content[:-2000]), x)


def test_a_truncated_file_is_refused(tmp_path):
    x = samples(content := EXPORTS["cnn-int8"], 2)
    for length in (*range(12), *range(12, len(content) - 8, 131)):
        with pytest.raises(ModelError, match=r"damaged.*Copy or export it again"):
            imported(saved(tmp_path, content[:length]), x)


@pytest.mark.parametrize("name", ["cnn-int8", "dilated-float", "signal-int8"])
def test_changed_bytes_give_a_graph_or_a_clear_error(name, tmp_path):
    x, rng, refused = samples(EXPORTS[name], 2), np.random.default_rng(0), 60
    for _ in range(60):
        content = np.frombuffer(EXPORTS[name], np.uint8).copy()
        content[rng.integers(len(content), size=4)] = rng.integers(256, size=4)
        with contextlib.suppress(SpikefoldError):
            imported(saved(tmp_path, content.tobytes()), x)
            refused -= 1
    assert 0 < refused < 60


def test_a_shape_that_the_operator_does_not_give_is_damage(tmp_path):
    model = unpacked("cnn-float")
    model.subgraphs[0].operators[0].builtinOptions.strideW = 2
    with pytest.raises(ModelError, match=r"damaged: CONV_2D in operator 0 gives \(1, 6, 5, 6\)"):
        imported(saved(tmp_path, packed(model)), samples(EXPORTS["cnn-float"]))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (path := saved(tmp_path, EXPORTS["mlp-float"])).open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ModelError, match="larger than the limit of 256 MiB"):
        imported(path, np.zeros((2, 4, 5)))


@pytest.mark.parametrize(
    "arguments",
    [
        ("TILE", [1, 1 << 20, 1 << 20, 1]),
        ("RESIZE_NEAREST_NEIGHBOR", [1 << 30, 1]),
        ("RESIZE_BILINEAR", [1 << 30, 1 << 20]),
        ("PAD", [[0, 0], [0, 1 << 30], [0, 1 << 20], [0, 0]]),
        ("MIRROR_PAD", [[0, 0], [0, 1 << 30], [0, 1 << 20], [0, 0]]),
    ],
)
def test_a_few_bytes_cannot_ask_for_a_huge_tensor(arguments, tmp_path):
    sketch = Sketch((1, 2, 2, 1))
    sketch.add(arguments[0], sketch.input, *arguments[1:])
    with pytest.raises(ModelError, match="the limit is"):
        imported(saved(tmp_path, packed(sketch.model)), np.zeros((2, 2, 2, 1)))


@pytest.mark.parametrize("stride", [1, 1 << 20])
def test_a_transposed_convolution_cannot_ask_for_a_huge_tensor(stride, tmp_path):
    sketch, settings = Sketch((1, 2, 2, 1)), {"strideH": stride, "strideW": stride}
    inputs = [1, 1 << 21, 1 << 21, 1], np.ones((1, 2, 2, 1)), sketch.input
    sketch.add("TRANSPOSE_CONV", *inputs, options="TransposeConv", **settings)
    with pytest.raises(ModelError, match="the limit is"):
        imported(saved(tmp_path, packed(sketch.model)), np.zeros((2, 2, 2, 1)))


def test_custom_operators_are_refused_once(tmp_path):
    sketch = Sketch((1, 4))
    sketch.add("CUSTOM", sketch.add("CUSTOM", sketch.input))
    for code in sketch.model.operatorCodes:
        code.customCode = "edgetpu-custom-op"
    with pytest.raises(ModelError, match="'edgetpu-custom-op' in operator 0 is never run") as info:
        imported(saved(tmp_path, packed(sketch.model)), np.zeros((2, 4)))
    assert str(info.value).count("never run") == 1


def test_sparse_weights_are_refused(tmp_path):
    model = unpacked("mlp-float")
    graph = model.subgraphs[0]
    graph.tensors[graph.operators[-2].inputs[1]].sparsity = schema.SparsityParametersT()
    with pytest.raises(ModelError, match="stored as a sparse tensor"):
        imported(saved(tmp_path, packed(model)), samples(EXPORTS["mlp-float"]))


@pytest.mark.parametrize("name", ["net.keras", "net.h5", 'it\'s "a" $net.h5', "folder"])
def test_keras_files_get_the_line_that_exports_them(name, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "saved_model.pb").touch()
    for attempt in (open_model, lambda path: sf.convert(path, np.zeros((2, 4)))):
        with pytest.raises(ModelError, match="TFLiteConverter") as info:
            attempt(tmp_path / name)
        python, option, script = shlex.split(str(info.value).splitlines()[-1])
        assert (python, option) == ("python", "-c")
        assert str(tmp_path / name) in compile(script, "line", "exec").co_consts
