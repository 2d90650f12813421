"""Against the states and gradients that the Fit-DNN authors' own program computed."""

import json

import pytest
import torch

from spikefold.nn import FoldedNet

pytestmark = pytest.mark.reference

CASES = [
    "sparse_theta0.125",
    "sparse_theta0.5",
    "sparse_theta2.0",
    "sparse_theta8.0",
    "full_theta0.5",
    "sparse_alpha2",
]
SOLVERS = {
    "network": {"solver": "coupled"},
    "network_decoupled": {"solver": "limit"},
    "dde_heun": {"solver": "heun"},
    "dde_ibp": {"solver": "parts"},
    "dde_ibp_Nh4096": {"solver": "parts", "substeps": 4096},
}


@pytest.fixture(params=CASES)
def case(request, data_dir):
    cases = json.loads((data_dir / "fitdnn/fitdnn_reference.json").read_text())["cases"]
    return {case["name"]: case for case in cases}[request.param]


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def assert_same(got, expected):
    torch.testing.assert_close(got, doubles(expected), rtol=0, atol=1e-12)


def affine_layers(net):
    return [net.input, *net.layers, net.output]


def network_of(case, **options):
    net = FoldedNet(
        case["M"],
        [case["N"]] * case["L"],
        case["P"],
        theta=case["theta"],
        alpha=case["alpha"],
        delays=case["delays_n_d"],
        **{"substeps": case["N_h"], **options},
    ).double()
    matrices = [case["W_in"], *case["W_hidden"], case["W_out"]]
    for layer, matrix in zip(affine_layers(net), map(doubles, matrices), strict=True):
        layer.weight.data, layer.bias.data = matrix[:, :-1], matrix[:, -1]
    return net


@pytest.mark.parametrize("name", SOLVERS)
def test_states_and_logits(case, name):
    net, sample = network_of(case, **SOLVERS[name]), doubles(case["u"])
    assert_same(torch.stack(net.states(sample)), case["solvers"][name]["x"])
    assert_same(net(sample), case["solvers"][name]["logits"])


def test_gradients(case):
    net, expected = network_of(case), case["solvers"]["network"]
    logits = net(doubles([case["u"]]))
    torch.nn.functional.cross_entropy(logits, torch.tensor([case["label"]])).backward()
    gradients = [expected["grad_W_in"], *expected["grad_W_hidden"], expected["grad_W_out"]]
    for layer, gradient in zip(affine_layers(net), gradients, strict=True):
        assert_same(torch.column_stack([layer.weight.grad, layer.bias.grad]), gradient)
