import math

import pytest
import torch
from safetensors.torch import load, save

from spikefold.network.errors import DataError, OptionError
from spikefold.nn import FoldedNet
from spikefold.nn.folded_neuron import SOLVERS


@pytest.mark.parametrize("solver", SOLVERS)
def test_learns_exclusive_or_and_keeps_to_its_loops(solver):
    torch.manual_seed(0)
    x = torch.rand(128, 2) * 2 - 1
    y = (x.prod(1) > 0).long()
    net = FoldedNet(2, [12, 8], 2, loops=9, solver=solver, substeps=2)
    optimizer = torch.optim.Adam(net.parameters(), 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
    assert (net(x).argmax(1) == y).float().mean() > 0.95
    assert not net.layers[0].weight[~net.layers[0].mask].any()


def test_state_dict_restores_the_connection_pattern():
    saved, restored = (FoldedNet(4, [9, 7, 9], loops=5, density=0.5, seed=seed) for seed in (1, 2))
    assert saved.delays != restored.delays
    restored.load_state_dict(load(save(saved.state_dict())))
    x = torch.rand(3, 4)
    assert saved.delays == restored.delays
    assert torch.equal(saved(x), restored(x))


def test_weights_off_the_loops_do_not_count():
    net, x = FoldedNet(4, [9, 9], loops=3), torch.rand(3, 4)
    (layer,), before = net.layers, net(x)
    layer.weight.data[~layer.mask] = 5
    assert torch.equal(net(x), before)
    assert not net.describe().hidden[0].weight[~layer.mask.numpy()].any()


def test_description_is_a_copy():
    net = FoldedNet(4, [5]).double()
    net.describe().input.weight[:] = 0
    assert net.input.weight.any()


def test_autoencoder_clips_its_outputs():
    net = FoldedNet(3, [4, 2, 4], 3, clip_outputs=True)
    net.output.weight.data.zero_()
    net.output.bias.data = torch.tensor([-1, 0.25, 2])
    assert net(torch.rand(3)).tolist() == [0, 0.25, 1]


@pytest.mark.parametrize(
    "change", [{"theta": 2}, {"alpha": 2}, {"solver": "heun"}, {"nonlinearity": "tanh"}]
)
def test_settings_can_be_changed_later(change):
    changed, fresh = FoldedNet(4, [6, 6]), FoldedNet(4, [6, 6], **change)
    fresh.load_state_dict(changed.state_dict())
    x = torch.rand(3, 4)
    before = changed(x)
    setattr(changed, *change.popitem())
    assert torch.equal(changed(x), fresh(x))
    assert not torch.equal(changed(x), before)


def test_a_bad_later_setting_is_refused_at_the_next_call():
    net = FoldedNet(4, [6, 6])
    net.solver = "euler"
    with pytest.raises(OptionError, match="limit, coupled, heun, parts"):
        net(torch.rand(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": 0}, "theta is 0; .* above 0"),
        ({"theta": -0.5}, "theta is -0.5; .* above 0"),
        ({"theta": math.nan}, "theta is nan; .* above 0"),
        ({"alpha": math.inf}, "alpha is inf; .* finite"),
        ({"substeps": 0}, "from 1 to 65536"),
        ({"nonlinearity": torch.sin}, "one of sin, tanh, sigmoid, relu"),
        ({"hidden": 100}, "must list 1 or more widths"),
        ({"hidden": []}, "must list 1 or more widths"),
        ({"hidden": [4, 0]}, "width is 0; .* 1 or more"),
        ({"outputs": 0}, "outputs is 0; .* 1 or more"),
    ],
)
def test_errors_state_the_legal_range(options, message):
    with pytest.raises(OptionError, match=message):
        FoldedNet(3, **options)


def test_unflattened_images_are_refused():
    with pytest.raises(DataError, match=r"\(2, 28, 28\).* 784 values.*flatten"):
        FoldedNet(784)(torch.rand(2, 28, 28))
