from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional as F

from spikefold.network import INPUT, Encoding, Network, load
from spikefold.network.conv import SHIFTS, Branch, Pool
from spikefold.network.errors import ModelError
from spikefold.network.layer import Layer
from spikefold.network.neurons import Ramp


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def branches(draw, channels, bits):
    groups = draw(st.sampled_from([n for n in (1, 2, channels) if channels % n == 0]))
    view = (groups * draw(st.integers(1, 3)), *draw(pairs(1, 9)))
    kernel = draw(pairs(1, 4))
    shape = (channels, view[0] // groups, *draw(st.sampled_from([kernel, (1, 1)])))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return Branch(
        kernel=kernel,
        stride=draw(pairs(1, 3)),
        dilation=draw(pairs(1, 3)),
        padding=draw(pairs(-2, 3)),
        view=view,
        channels_last=draw(st.booleans()),
        groups=groups,
        shift=draw(st.sampled_from(SHIFTS)),
        weights=rng.integers(-(1 << (bits - 1)), 1 << (bits - 1), shape),
    )


def torch_potentials(branch, values, size):
    channels, rows, columns = branch.view
    x = torch.tensor(values, dtype=torch.float64)
    if branch.channels_last:
        x = x.view(-1, rows, columns, channels).permute(0, 3, 1, 2)
    x = F.pad(x.reshape(-1, *branch.view), (0, 30, 0, 30))
    x = F.pad(x, (branch.padding[1], 0, branch.padding[0], 0))
    weights = torch.tensor(branch.weights * 2.0**branch.shift).expand(-1, -1, *branch.kernel)
    sums = F.conv2d(x, weights, None, branch.stride, 0, branch.dilation, branch.groups)
    return sums[..., : size[0], : size[1]]


@given(st.data(), st.integers(1, 4), st.integers(2, 8), st.sampled_from([1, 15, 255]), pairs(1, 6))
def test_nodes_equal_torchs_convolution_and_pooling(data, channels, bits, window, size):
    first, *others = data.draw(st.lists(branches(channels, bits), min_size=1, max_size=3))
    drawn = (replace(first, shift=0), *others)
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, window + 1, (3, np.prod(branch.view)), np.uint8) for branch in drawn]
    rows, columns = (data.draw(st.sampled_from([1, n])) for n in size)
    biases = rng.integers(-40, 200, (channels, rows, columns))
    charges = torch.tensor(biases) + sum(map(torch_potentials, drawn, inputs, [size] * len(drawn)))
    slopes = rng.integers(1, 60, channels)
    times = charges.div(torch.tensor(slopes)[:, None, None], rounding_mode="floor").clamp(0, window)
    spikes = (times.count_nonzero(), times.numel())

    pool = None
    if data.draw(st.booleans()):
        kernel, stride, dilation = (data.draw(pairs(1, most)) for most in (3, 3, 2))
        padding = tuple(data.draw(st.integers(0, taps // 2)) for taps in kernel)
        assume(all((k - 1) * d < n for k, d, n in zip(kernel, dilation, size, strict=True)))
        options = (kernel, stride, padding, dilation, data.draw(st.booleans()))
        charges, times = F.max_pool2d(charges, *options), F.max_pool2d(times, *options)
        assume(times.isfinite().all())
        pool = Pool(
            kernel=kernel, stride=stride, dilation=dilation, padding=padding, size=times.shape[2:]
        )

    fields = {"name": "conv", "inputs": (INPUT,) * len(drawn), "weight_bits": bits}
    fields |= {"biases": biases, "size": size, "branches": drawn, "pool": pool}
    np.testing.assert_array_equal(Layer(**fields).evaluate(*inputs), charges.flatten(1))
    node = Layer(**fields, neuron=Ramp(slopes=slopes, window=window))
    np.testing.assert_array_equal(result := node.evaluate(*inputs), times.flatten(1))
    assert node.count_spikes(result, *inputs) == spikes


def test_sums_past_float32_stay_exact():
    weights = np.full((1, 601, 1, 1), 127)
    branch = Branch(kernel=(1, 1), view=(601, 1, 1), weights=weights)
    node = Layer(
        name="sum",
        inputs=(INPUT,),
        weight_bits=8,
        biases=np.zeros((1, 1, 1), int),
        size=(1, 1),
        branches=(branch,),
    )
    assert node.evaluate(np.full((1, 601), 255, np.uint8)).item() == 601 * 127 * 255


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    padded = {"kernel": (3, 2), "padding": (1, 0), "dilation": (1, 2), "channels_last": True}
    conv = Layer(
        name="conv",
        inputs=(INPUT,),
        weight_bits=4,
        biases=rng.integers(0, 99, (4, 6, 1)),
        size=(6, 4),
        branches=(Branch(**padded, view=(2, 6, 6), weights=rng.integers(-8, 8, (4, 2, 3, 2))),),
        pool=Pool(kernel=(2, 2), stride=(2, 2), size=(3, 2)),
        neuron=Ramp(slopes=rng.integers(9, 30, 4), window=15),
    )
    tied = Branch(kernel=(3, 2), view=(4, 3, 2), weights=rng.integers(-8, 8, (4, 4, 1, 1)))
    shortcut = replace(tied, groups=4, shift=2, weights=np.ones((4, 1, 1, 1), int))
    readout = Layer(
        name="out",
        inputs=("conv", "conv"),
        weight_bits=4,
        biases=rng.integers(-9, 9, (4, 1, 1)),
        size=(1, 1),
        branches=(tied, shortcut),
    )
    encoding = Encoding(shape=(6, 6, 2), window=15, low=0, step=1 / 15)
    return Network(encoding=encoding, nodes=(conv, readout))


def test_a_saved_network_gives_the_same_outputs(network, tmp_path):
    x = np.random.default_rng(1).random((20, 6, 6, 2))
    network.save(tmp_path / "net.spk")
    assert network.run(x).std(axis=0).all()
    np.testing.assert_array_equal(load(tmp_path / "net.spk").run(x), network.run(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shift": 2}, "cannot shift its first branch"),
        ({"stride": (0, 1)}, "impossible convolution"),
        ({"groups": 2}, "do not suit its channels"),
        ({"weights": np.full((4, 4, 1, 1), 8)}, "outside -8 to 7"),
        ({"view": (4, 2, 3)}, "cannot read 'conv'"),
        ({"channels_last": True}, "cannot read 'conv'"),
    ],
)
def test_impossible_branches_are_refused(network, change, message):
    conv, readout = network.nodes
    first, second = readout.branches
    with pytest.raises(ModelError, match=message):
        changed = replace(readout, branches=(replace(first, **change), second))
        replace(network, nodes=(conv, changed))
