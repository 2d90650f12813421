from functools import partial

import pytest
import torch

from spikefold.network.errors import OptionError
from spikefold.nn import IF, LIF, PLIF, SEWBlock, SEWResNet
from tests.spiking_models import lively, pixels, spikes

FUNCTIONS = ("add", "and", "iand")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("neuron", [IF, partial(LIF, 3, rest=-0.2), PLIF])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_fresh_block_is_the_identity(function, neuron, training):
    x = spikes(4, 2, 3, 5, 5)
    assert SEWBlock(3, 3, function=function, neuron=neuron).train(training)(x).equal(x)


def test_a_downsampling_shortcut_fires():
    y = SEWBlock(3, 6, stride=2)(spikes(4, 2, 3, 6, 6))
    assert y.shape == (4, 2, 6, 3, 3) and y.unique().tolist() == [0, 1]


@pytest.mark.parametrize(("function", "most"), [("add", 4), ("and", 1), ("iand", 1), ("plain", 1)])
def test_only_add_counts_above_one(function, most):
    x = spikes(4, 8, 4, 6, 6)
    torch.manual_seed(0)
    blocks = SEWResNet(1, 1, widths=[4], blocks=[3], function=function).blocks
    assert lively(blocks, x)(x).max() == most


def test_an_image_is_the_same_as_its_repeated_frames():
    x = pixels(5, 2, 8, 8)
    model = lively(SEWResNet(2, 7, widths=(4, 6, 8), blocks=(0, 2, 1), steps=3), x)
    assert len(model.blocks) == 3 and model(x).shape == (5, 7)
    torch.testing.assert_close(model(x), model(x.expand(3, *x.shape)))


@pytest.mark.parametrize(
    "options", [{"function": "or"}, {"blocks": (1, 0, 1)}, {"blocks": (1,)}, {"steps": 0}], ids=str
)
def test_impossible_networks_are_refused(options):
    with pytest.raises(OptionError):
        SEWResNet(1, 10, **options)
