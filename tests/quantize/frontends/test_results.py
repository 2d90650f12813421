from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import snntorch
import torch
from torch import nn

from spikefold import ModelError, OptionError, convert

STEPS = 6
Pair = namedtuple("Pair", "first second")


@dataclass
class Both:
    first: torch.Tensor
    second: torch.Tensor


PACKINGS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, b],
    "dict": lambda a, b: {"z": a, "a": b},
    "named tuple": Pair,
    "dataclass": Both,
    "nested": lambda a, b: (a, {"more": [b]}),
}


class TwoHeads(nn.Module):
    def __init__(self, pack):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.a, self.b, self.pack = (
            nn.Linear(8, 16),
            nn.Linear(16, 4),
            nn.Linear(16, 4),
            pack,
        )

    def heads(self, x):
        hidden = self.body(x).relu()
        return self.a(hidden).tanh().cumsum(1), self.b(hidden)  # The first cannot be converted.

    def forward(self, x):
        return self.pack(*self.heads(x))


class SpikesAndMembranes(TwoHeads):
    def __init__(self, pack, collect=torch.stack):
        super().__init__(pack)
        self.hidden, self.collect = snntorch.Leaky(0.9, 0.5), collect
        self.last = snntorch.Leaky(0.9, 0.3, reset_mechanism="none")

    def heads(self, x):
        u, v, spikes, membranes = self.hidden.init_leaky(), self.last.init_leaky(), [], []
        for _ in range(STEPS):
            s, u = self.hidden(self.body(x), u)
            s, v = self.last(self.a(s), v)
            spikes.append(s)
            membranes.append(v)
        return spikes, membranes

    def forward(self, x):
        return self.pack(*map(self.collect, self.heads(x)))


X = torch.rand(128, 8, generator=torch.Generator().manual_seed(0)) * 2
WIDE = {"weight_bits": 8, "time_bits": 8}


def assert_gives(net, expected):
    expected = expected.detach().numpy()
    assert np.abs(net.run(X) - expected).mean() < 0.1 * expected.std()


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_relu_models_result_is_chosen_by_its_number(packing, capsys):
    model = TwoHeads(PACKINGS[packing])
    with pytest.raises(OptionError, match=r"2 results.*--output N.*1 is .*\(samples, 4\)"):
        convert(model, X)
    net = convert(model, X, output=1, **WIDE)
    assert_gives(net, model.heads(X)[1])
    assert net.report["output"]["index"] == 1
    assert "took --output 1 of the model's 2 results" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("packing", "collect"), [*((packing, torch.stack) for packing in PACKINGS), ("tuple", list)]
)
@pytest.mark.parametrize("output", [None, 1])
def test_a_spiking_model_gives_its_first_result_or_the_chosen_one(packing, collect, output):
    model = SpikesAndMembranes(PACKINGS[packing], collect)
    net = convert(model, X, steps=STEPS, output=output, **WIDE)
    assert_gives(net, torch.stack(model.heads(X)[output or 0]).mean(0))
    assert net.report["output"]["index"] == (output or 0)
    assert len(net.report["output"]["results"]) == 2


def test_none_keeps_its_number_and_is_never_taken():
    model = TwoHeads(lambda _, b: (None, b))
    assert convert(model, X, **WIDE).report["output"]["index"] == 1
    with pytest.raises(ModelError, match=r"None, and must return a tensor.*--output N"):
        convert(model, X, output=0)


@pytest.mark.parametrize("output", [1, -1, 0.5, "0"])
def test_a_result_that_the_model_lacks_is_refused(output):
    with pytest.raises(OptionError, match="counted from 0"):
        convert(nn.Linear(8, 2), X, output=output)


def test_an_onnx_output_is_chosen_by_its_number(tmp_path):
    model = TwoHeads(PACKINGS["tuple"]).eval()
    torch.onnx.export(model, (X[:1],), tmp_path / "two.onnx", output_names=["a", "b"])
    net = convert(tmp_path / "two.onnx", X, output=1, **WIDE)
    assert_gives(net, model.heads(X)[1])
    assert net.report["output"] == {"index": 1, "results": ["'a'", "'b'"]}
