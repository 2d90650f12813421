import pytest
import torch

from spikefold.network.errors import DataError, OptionError
from spikefold.nn import DelayReservoir, FoldedNet


def test_fit_minimises_the_ridge_loss():
    torch.manual_seed(0)
    x, y = torch.randn(5000, 4).double(), torch.randn(5000, 2).double() + 3
    net = DelayReservoir(4, 12, 2).double().fit(x, y, ridge=0.01)
    loss = (net(x) - y).square().sum(1).mean() + 0.01 * net.output.weight.square().sum()
    loss.backward()
    assert max(part.grad.abs().max() for part in net.output.parameters()) < 1e-10


def test_learns_classes_that_no_line_separates_by_its_readout_alone():
    torch.manual_seed(0)
    x = torch.rand(600, 2) * 2 - 1
    y = (x.prod(1) > 0).long()
    net = DelayReservoir(2, 40, 2)
    before = {name: value.clone() for name, value in net.state_dict().items()}
    net.fit(x[:400].numpy(), y[:400].byte().numpy())
    assert (net(x[400:]).argmax(1) == y[400:]).float().mean() > 0.9
    changed = {name for name, value in net.state_dict().items() if (value != before[name]).any()}
    trainable = {name for name, value in net.named_parameters() if value.requires_grad}
    assert changed == trainable == {"output.weight", "output.bias"}


def test_is_a_folded_network_with_one_unmodulated_loop():
    reservoir = DelayReservoir(4, 6, rounds=3, input_gain=3, feedback=0.75)
    assert reservoir.delays == (6,)
    assert reservoir.input.weight.unique().tolist() == [-1.5, 1.5]
    assert all(torch.equal(layer.weight, 0.75 * torch.eye(6)) for layer in reservoir.layers)
    plain, x = FoldedNet(4, [6] * 3), torch.rand(2, 4)
    plain.load_state_dict(reservoir.state_dict())
    assert torch.equal(plain(x), reservoir(x))


def test_mask_depends_on_the_seed():
    first, again, other = (DelayReservoir(8, seed=seed).input.weight for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_single_round_is_refused():
    with pytest.raises(OptionError, match=r"rounds is 1; .* 2 or more"):
        DelayReservoir(4, rounds=1)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (torch.ones(2, 4), torch.tensor([0, 3]), "labels from 0 to 2"),
        (torch.ones(2, 4), torch.tensor([0]), "must be 2 whole labels"),
        (torch.ones(2, 4), torch.tensor([0.0, 1.0]), r"floats of shape \(2, 3\)"),
        (torch.ones(2, 5), torch.tensor([0, 1]), "flat samples of 4 values"),
        (torch.ones(2, 4).byte(), torch.tensor([0, 1]), "/ 255"),
        (torch.full((2, 4), torch.nan), torch.tensor([0, 1]), "NaN"),
    ],
)
def test_bad_data_is_refused_and_the_readout_kept(x, y, message):
    net = DelayReservoir(4, 6, 3)
    readout = net.output.weight.clone()
    with pytest.raises(DataError, match=message):
        net.fit(x, y)
    assert torch.equal(net.output.weight, readout)
