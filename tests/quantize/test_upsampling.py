"""Upsampling, transposed convolution and special edges, with torch as the oracle."""

import numpy as np
import pytest
import snntorch
import torch
from torch import nn
from torch.nn import functional as F

import spikefold as sf
from spikefold.network.errors import ModelError
from tests.decoders import DECODERS, decoder
from tests.quantize.models import imported, outputs, relative_error, samples
from tests.quantize.test_convolutions import Cnn, X, golden_error

UP = torch.randn(4, 4, 3, 3, generator=torch.Generator().manual_seed(0)) / 4


def nearest(x, factor=2):
    return F.interpolate(x, scale_factor=factor)


def linear(x, factor=2, **options):
    mode = "bilinear" if x.ndim == 4 else "linear"
    return F.interpolate(x, scale_factor=factor, mode=mode, **options)


def fine(s, x):
    """Maps of 16 × 16 in four phases."""
    return s.b(nearest(s.h(x))).relu()


def odd(s, x):
    """Maps of 17 × 17, whose layer has a row and a column too many."""
    return F.conv_transpose2d(s.h(x), UP, stride=2).relu()


def same_average(x):
    return F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)


# Each model is listed with the number of nodes that it needs, its last Linear layer included.
IDIOMS = {
    "nearest, flattened": (2, lambda s, x: nearest(s.h(x))),
    "bilinear, flattened": (2, lambda s, x: linear(s.a(x))),
    "nearest": (3, fine),
    "before the ReLU": (3, lambda s, x: s.b(nearest(s.a(x)).relu()).relu()),
    "of the input": (2, lambda s, x: s.h(nearest(x, (3, 2)))),
    "of an input with channels last": (
        10,
        lambda s, x: s.h(linear(x.view(-1, 8, 8, 2).movedim(3, 1))),
    ),
    "to a size": (3, lambda s, x: s.b(F.interpolate(s.h(x), (16, 8), mode="nearest-exact")).relu()),
    "downwards": (3, lambda s, x: s.b(linear(s.h(x), 0.5)).relu()),
    "pixel shuffle": (3, lambda s, x: s.h(F.pixel_shuffle(s.a(x), 2).repeat(1, 2, 1, 1))),
    "bilinear": (11, lambda s, x: s.b(linear(s.h(x))).relu()),
    "linear": (4, lambda s, x: s.line(linear(x.flatten(1, 2), 3)).relu()),
    "from one position": (
        4,
        lambda s, x: (s.b(h := s.h(x)) + linear(h.mean((2, 3), True), 8)).relu(),
    ),
    "twice": (4, lambda s, x: s.c(nearest(fine(s, x))).relu()),
    "leaky": (4, lambda s, x: s.c(F.leaky_relu(s.b(nearest(F.leaky_relu(s.a(x)))))).relu()),
    "clipped and normalised": (4, lambda s, x: s.c(s.norm(fine(s, x).clamp(max=0.2))).relu()),
    "transposed": (3, odd),
    "odd, then padded": (7, lambda s, x: s.b(odd(s, x)).relu()),
    "odd, then valid": (4, lambda s, x: F.conv2d(odd(s, x), UP).relu()),
    "odd, with a flat ReLU": (
        3,
        lambda s, x: F.conv_transpose2d(s.h(x), UP, stride=2).flatten(1).relu(),
    ),
    "strided back": (4, lambda s, x: F.conv2d(fine(s, x), UP, stride=2, padding=1).relu()),
    "added to a skip": (4, lambda s, x: (nearest(F.avg_pool2d(h := s.h(x), 2)) + s.b(h)).relu()),
    "joined to a skip": (
        3,
        lambda s, x: s.b(torch.cat([x, nearest(s.h(x)[:, :2, ::2, ::2])], 1)).relu(),
    ),
    "average": (4, lambda s, x: F.avg_pool2d(fine(s, x), 2)),
    "global average": (3, lambda s, x: odd(s, x).mean((2, 3))),
    "max-pool": (7, lambda s, x: F.max_pool2d(fine(s, x), 2)),
    "padded max-pool": (7, lambda s, x: F.max_pool1d(s.line(nearest(x.flatten(1, 2))), 3, 1, 1)),
    "global max": (10, lambda s, x: odd(s, x).amax((2, 3))),
    "'same' average": (7, lambda s, x: F.max_pool2d(s.b(same_average(s.h(x))).relu(), 2)),
    "'same' average, pooled": (6, lambda s, x: F.max_pool2d(same_average(s.h(x)), 2)),
    "reflected": (11, lambda s, x: s.b(F.pad(s.h(x), (1, 1, 1, 1), "reflect")).relu()),
    "replicated": (5, lambda s, x: s.b(F.pad(s.h(x), (2, 1, 0, 0), "replicate")).relu()),
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_idioms(idiom, caplog):
    nodes, body = IDIOMS[idiom]
    graph = imported(model := Cnn(body), X)
    assert "dense layer" not in caplog.text
    np.testing.assert_allclose(graph.run(X), outputs(model, X), atol=1e-4)
    network, error = golden_error(graph, model, X)
    assert error < 0.06
    assert len(network.nodes) == nodes


def random_layer(rng, channels, axes):
    """Give a layer that may change the size of its maps, and its number of channels."""

    def sizes(low, high):
        return tuple(rng.integers(low, high + 1, axes).tolist())

    def of(kind):
        return getattr(nn, f"{kind}{axes}d")

    groups = int(rng.choice([1, channels]))
    outputs = groups * int(rng.integers(1, 3))
    stride, dilation = sizes(1, 3), sizes(1, 2)
    match rng.integers(6):
        case 0 | 1:
            extra = tuple(
                int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True)
            )
            settings = sizes(1, 4), stride, sizes(0, 1), extra, groups, True, dilation
            return of("ConvTranspose")(channels, outputs, *settings), outputs
        case 2:
            mode = rng.choice(["nearest", "nearest-exact", "linear" if axes == 1 else "bilinear"])
            return nn.Upsample(scale_factor=stride, mode=mode), channels
        case 3:
            return of("AvgPool")(3, sizes(1, 2), 1, count_include_pad=False), channels
        case 4:
            return of("MaxPool")(2, sizes(1, 2), sizes(0, 1)), channels
    return of("Conv")(
        channels, outputs, sizes(1, 3), sizes(1, 2), sizes(0, 2), dilation, groups
    ), outputs


def random_decoder(seed):
    rng, channels, layers = np.random.default_rng(seed), 2, []
    torch.manual_seed(seed)
    axes = int(rng.integers(1, 3))
    for _ in range(3):
        layer, channels = random_layer(rng, channels, axes)
        layers += [layer, [nn.Identity(), nn.ReLU(), nn.LeakyReLU(0.3)][rng.integers(3)]]
    model = nn.Sequential(*layers, getattr(nn, f"Conv{axes}d")(channels, 2, 1))
    return model, samples(4, 2, *rng.integers(9, 13, axes))


@pytest.mark.parametrize("seed", range(25))
def test_random_decoders(seed, caplog):
    model, x = random_decoder(seed)
    graph = imported(model, x)
    assert "dense layer" not in caplog.text
    np.testing.assert_allclose(graph.run(x), outputs(model, x).reshape(len(x), -1), atol=1e-5)


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_converts_with_default_options_and_survives_its_file(name, tmp_path, caplog):
    model, x = decoder(name)
    sf.convert(model, x[:200]).save(tmp_path / "net.spk")
    assert "dense layer" not in caplog.text
    got, expected = sf.load(tmp_path / "net.spk").run(x[200:]), outputs(model, x[200:])
    assert got.shape == expected.shape and relative_error(got, expected) < 0.06


@pytest.mark.parametrize("name", ["U-Net", "autoencoder"])
def test_fine_tuning_teaches_a_decoder_other_targets(name):
    (model, x), (teacher, _) = decoder(name, 600), decoder(name)
    for weights in teacher.parameters():
        weights.data *= 1 + torch.randn_like(weights) / 8
    y, widths = outputs(teacher, x), {"weight_bits": 6, "time_bits": 6}
    y += (outputs(model, x) - y).mean(axis=0)  # Targets with an offset would be refused.
    lessons = {"train": (x[100:], y[100:]), "distill": 0, "spikes": 1, "work": 1, "batch": 64}
    tuned = sf.convert(model, x[100:300], **widths, **lessons)
    before = relative_error(outputs(model, x[:100]), y[:100])
    assert relative_error(tuned.run(x[:100]), y[:100]) < before / 2


@pytest.mark.parametrize("last", [lambda y: y.flatten(1), lambda y: y.movedim(1, 3).sigmoid()])
def test_the_host_puts_upsampled_maps_in_the_models_order(last):
    model = Cnn(odd)
    model.forward = lambda x: last(F.conv_transpose2d(model.h(x), UP, stride=2))
    network, error = golden_error(imported(model, X), model, X)
    assert error < 0.04 and network.nodes[-1].shape == (16, 9, 9)


def test_spiking_neurons_follow_an_upsampling():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(
            nn.Conv2d(2, 3, 3),
            snntorch.Leaky(0.9, 0.3, init_hidden=True),
            nn.Upsample(scale_factor=2),
        ),
        *(nn.ConvTranspose2d(3, 2, 3, 2), snntorch.Leaky(0.9, 0.2, init_hidden=True)),
    )
    graph = imported(model, X[:8], steps=4)  # The import checks it against the module's own spikes.
    assert graph.order.period == (4, 4) and 0.01 < graph.run(X[:8]).mean() < 0.99


def test_aligned_corners_convert_only_as_a_small_matrix(caplog):
    model = Cnn(lambda s, x: s.b(linear(s.h(x), align_corners=True)).relu())
    np.testing.assert_allclose(imported(model, X).run(X), outputs(model, X), atol=1e-4)
    assert "becomes a dense layer" in caplog.text
    with pytest.raises(ModelError, match="use align_corners=False"):
        imported(Cnn(lambda s, x: s.b(linear(s.h(x), 4, align_corners=True))), X)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda s, x: nearest(s.h(x), 1.5), "resizes 8 values to 12.*use a whole factor"),
        (lambda s, x: nearest(s.h(x), 2.1), "resizes 8 values to 16.8"),
        (lambda s, x: linear(s.h(x), 0.5, antialias=True), "only as nearest or linear"),
        (lambda s, x: s.b(nearest(s.h(x), 5)).amax((2, 3)), "pool before the upsampling"),
    ],
)
def test_refusals_give_the_way_out(body, message):
    with pytest.raises(ModelError, match=message):
        imported(Cnn(body), X)
