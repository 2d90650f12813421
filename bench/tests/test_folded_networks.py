"""The committed reference networks, and the code that made them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.recipes import folded, folded_models
from spikefold import convert
from spikefold.models import load_model


@pytest.mark.parametrize("name", folded.WEIGHTS)
def test_loads_as_the_command_line_would(name):
    spec = f"{folded_models.__file__}:{'denoiser' if name == 'denoise' else 'classifier'}"
    model = load_model(spec, folded.WEIGHTS[name])
    assert (model.hidden, model.loops, model.theta) == ((100, 100), 100, 0.5)
    x = torch.rand(2, 784)
    assert torch.equal(model(x), folded.trained(name)(x))


@pytest.mark.reference
@pytest.mark.parametrize(("name", "least"), [("mnist", 0.986), ("fashion-mnist", 0.888)])
def test_classifiers_reach_their_accuracy(data_dir, name, least):
    x, y = folded.images(data_dir, name, "t10k")
    assert (folded.trained(name)(x).argmax(1) == y).float().mean() >= least


@pytest.mark.reference
def test_denoiser_reaches_its_error(data_dir):
    noisy, clean = folded.noisy_images(data_dir, "t10k")
    assert (folded.trained("denoise")(noisy) - clean).square().mean() <= 0.0245
    assert torch.equal(noisy, folded.noisy_images(data_dir, "t10k")[0])


@pytest.mark.reference
@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_a_short_recipe_learns_and_repeats(data_dir, name):
    x, y = folded.images(data_dir, name, "train", 2000)
    first, again = (folded.fit(replace(folded.RECIPES[name], epochs=5), x, y) for _ in range(2))
    assert (first(x).argmax(1) == y).float().mean() > 0.6
    assert torch.equal(first(x), again(x))


@pytest.mark.reference
@pytest.mark.parametrize(("name", "least"), [("mnist", 0.98), ("fashion-mnist", 0.88)])
def test_reference_classifiers_keep_their_accuracy(name, least, data_dir):
    model = folded.trained(name)
    calibration, _ = folded.images(data_dir, name, "train", 512)
    test = convert(model, calibration, test=folded.images(data_dir, name, "t10k")).report["test"]
    assert test["fixed_accuracy"] >= max(least, test["float_accuracy"] - 0.003)


@pytest.mark.reference
def test_the_reference_denoiser_keeps_its_error(data_dir):
    network = convert(folded.trained("denoise"), folded.noisy_images(data_dir, "train", 512)[0])
    noisy, clean = folded.noisy_images(data_dir, "t10k")
    assert np.mean((network.run(noisy) - clean.numpy()) ** 2) <= 0.0254
