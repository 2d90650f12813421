import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from spikefold.network.errors import DataError, ModelError
from spikefold.quantize import convert
from spikefold.quantize.graph import limits
from tests.quantize.models import Net, imported, mlp, outputs, samples


def batch_norm(size, **options):
    torch.manual_seed(1)
    layer = nn.BatchNorm1d(size, **options)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 2)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


def plain(s, x):
    return s.fc2(s.fc1(x).relu())


def in_place(s, x):
    hidden = s.fc1(x)
    hidden.view(-1, 2, 4).mul_(-2)
    hidden += 1
    F.relu(hidden, inplace=True)
    return s.fc2(hidden)


def keeps_activations(s, x):
    s.features = s.fc1(x).relu()
    torch.sin(s.features)
    return s.fc2(s.features)


def without_gradients(s, x):
    with torch.no_grad():
        x = x / 2
    return plain(s, x)


def logs_what_cannot_be_converted(s, x):
    s.confidence = s.fc1(x).softmax(1).max().item()
    return plain(s, x)


def changes_its_constants(s, x):
    scale, total = torch.ones(12), torch.ones(len(x), 8)
    x = x * scale
    scale *= 3
    total += s.fc1(x * scale)
    return s.fc2(total.relu())


CALLS = itertools.count()


def changes_a_part(s, x):
    hidden = s.fc1(x)
    hidden[:, :4] = 0
    return s.fc2(hidden)


IDIOMS = {
    "logs what cannot be converted": logs_what_cannot_be_converted,
    "changes its constants": changes_its_constants,
    "composed of known operations": lambda s, x: plain(s, x.type_as(s.w).true_divide(3).clip(0)),
    "in place": in_place,
    "keeps activations": keeps_activations,
    "no_grad": without_gradients,
    "matmul": lambda s, x: s.fc2(torch.relu(x @ s.w + s.b)),
    "addmm": lambda s, x: s.fc2(torch.addmm(s.b, x, s.w, beta=2, alpha=3).clamp(min=0)),
    "columns": lambda s, x: s.fc2((s.w.T @ x.T + s.b[:, None]).clamp_min(0).t()),
    "F.linear": lambda s, x: s.fc2(F.threshold(F.linear(x, s.w.t()), 0, 0)),
    "maximum": lambda s, x: s.fc2(torch.max(h := s.fc1(x), torch.zeros_like(h))),
    "tied and masked": lambda s, x: F.linear(s.fc1(x).relu(), (s.w * (s.w > 0)).tanh()),
    "normalising": lambda s, x: plain(s, (1 - x.float() - torch.arange(12)) / torch.tensor(3.0)),
    "transposed": lambda s, x: plain(s, x.view(x.size(0), 3, 4).transpose(1, 2).reshape(-1, 12)),
    "picked": lambda s, x: plain(s, x[:, [3, 3, 1, 0, 5, 4, 7, 8, 9, 11, 10, 2]].flip(1))[:, 1:],
    "chunked": lambda s, x: plain(s, x).chunk(2, dim=1)[1],
    "squeezed": lambda s, x: plain(s, x.unsqueeze(1)).squeeze(),
    "one value": lambda s, x: s.fc1(x).relu() @ s.b,
    "shaped output": lambda s, x: plain(s, x).view(-1, 2, 2).sigmoid().transpose(1, 2),
    "dictionary": lambda s, x: {"logits": plain(s, x), "loss": None},
    "two ReLUs": lambda s, x: s.fc2(F.relu(2 - s.fc1(x).relu().relu())),
    "ReLU first": lambda s, x: plain(s, x.relu()),
    "scaled after a ReLU": lambda s, x: -s.fc1(x).relu() * 3 + 1,
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_idioms_give_the_models_outputs(idiom):
    model, x = Net(IDIOMS[idiom]), samples(100, 12)
    result = model(torch.tensor(x))
    expected = (result["logits"] if idiom == "dictionary" else result).detach().numpy()
    graph = imported(model, x)
    assert graph.output_shape == expected.shape[1:]
    np.testing.assert_allclose(graph.run(x), expected.reshape(100, -1), atol=1e-4)


def test_everything_linear_folds_and_the_model_is_left_alone():
    model = nn.Sequential(
        *(batch_norm(3), nn.Flatten(), nn.Linear(12, 9, bias=False), batch_norm(9), nn.ReLU(True)),
        *(batch_norm(9, affine=False), nn.Dropout(), nn.Identity(), nn.Linear(9, 7)),
        *(nn.AlphaDropout(), nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 4), batch_norm(4)),
    )
    x = samples(100, 3, 4)
    before = model[0].running_mean.clone()
    graph = imported(model, x)
    assert model.training and torch.equal(model[0].running_mean, before)
    assert [layer.name for layer in graph.layers] == ["2", "10", "12"]
    np.testing.assert_allclose(graph.run(x), outputs(model, x), atol=1e-4)


def test_layers_keep_the_users_names():
    model = Net(lambda s, x: s.fc2(s.again(s.again((x @ s.w).relu()).relu()).relu()))
    model.again = nn.Linear(8, 8)
    names = [layer.name for layer in imported(model, samples(9, 12)).layers]
    assert names == ["w", "again", "again_2", "fc2"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: s.fc2(F.dropout(s.fc1(x).relu(), 0.5)),
        lambda s, x: plain(s, x.view(-1)),
        lambda s, x: plain(s, x.view(64, -1)),
    ],
    ids=["dropout that eval misses", "no batch", "batch of 64"],
)
def test_models_that_cannot_be_their_own_oracle(forward):
    x = samples(100, 12)
    np.testing.assert_allclose(imported(Net(forward), x).run(x), outputs(Net(plain), x), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.Softmax(1), "softmax"),
        (nn.LogSoftmax(-1), "log_softmax"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.Tanh(), "tanh"),
        (nn.ReLU(), "relu"),
        (nn.Hardtanh(0, 1), "unit_clip"),
    ],
)
def test_a_final_function_is_left_to_the_host(layer, function):
    model, x = mlp(12, 8, 4, last=[layer]), 5 * samples(100, 12)
    graph = imported(model, x)
    assert (graph.function, len(graph.layers)) == (function, 2)
    np.testing.assert_allclose(graph.run(x), outputs(model, x), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_types(dtype):
    model, x = mlp(12, 8, 4).to(dtype), samples(100, 12)
    np.testing.assert_allclose(imported(model, x).run(x), outputs(model, x), atol=0.02)


def test_pruned_normalised_and_wrapped_models():
    model, x = mlp(12, 8, 4), samples(100, 12)
    prune.l1_unstructured(model[0], "weight", 0.5)
    parametrizations.weight_norm(model[2])
    graph = imported(nn.DataParallel(model), x)
    assert np.count_nonzero(graph.layers[0].matrix) == 48
    np.testing.assert_allclose(graph.run(x), outputs(model, x), atol=1e-5)


@pytest.mark.parametrize(
    ("front", "stored", "taken"),
    [
        ([], (4, 4), (16,)),
        ([nn.Flatten()], (4, 4), (4, 4)),
        ([nn.BatchNorm2d(1), nn.Flatten()], (4, 4), (1, 4, 4)),
        ([nn.BatchNorm2d(1), nn.Flatten()], (16,), (1, 4, 4)),
    ],
)
def test_the_sample_shape_is_found(front, stored, taken):
    assert imported(nn.Sequential(*front, mlp(16, 4)), samples(9, *stored)).input_shape == taken


def test_data_of_the_wrong_shape():
    with pytest.raises(DataError, match=r"shaped \(13,\).*takes 12 values"):
        imported(mlp(12, 4), samples(9, 13))


def test_every_problem_is_listed_at_once():
    model = Net(
        lambda s, x: s.fc2(s.squash(s.norm(s.act(s.fc1(x)) * x[:, :8])).sin()).softmax(0),
        act=nn.GELU(),
        norm=nn.LayerNorm(8),
        squash=nn.Tanh(),
    )
    model.fc2.bias.data[1] = torch.nan
    with pytest.raises(ModelError) as error:
        imported(model, samples(9, 12))
    for problem in (
        "gelu in layer 'act' (GELU) is not supported",
        "mul in Net.forward(), after layer 'act', multiplies two",
        "layer 'norm' (LayerNorm)",
        "layer 'squash' (Tanh) is supported only as the model's last step",
        "sin in Net.forward(), after layer 'squash'",
        "layer 'fc2' (Linear) has NaN",
        "runs along dim 0",
    ):
        assert problem in str(error.value)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(lambda s, x: plain(s, x).flip(0)[[0, 0, 1]]), "mixes them"),
        (Net(lambda s, x: plain(s, x - x.mean(0))), "mean in Net"),
        (Net(lambda s, x: plain(s, x) if x.sum() > 0 else -plain(s, x)), "cannot trace"),
        (Net(changes_a_part), r"fill in Net.* a part of a tensor in place.*\nSupported"),
        (Net(lambda s, x: plain(s, x + torch.randn(12))), "randn in .* draws random numbers"),
        (Net(lambda s, x: plain(s, x + next(CALLS))), "differs from the model itself"),
        (Net(lambda s, x: plain(s, x.long().float())), "converts to torch.int64"),
        (Net(lambda s, x: plain(s, x).argmax(1)), "argmax in Net"),
        (Net(lambda s, x: plain(s, x / torch.zeros(12))), "divides by zero"),
        (Net(lambda s, x: plain(s, x).shape[0]), "a value of type int, and must return a tensor"),
        (mlp(12, 4, last=[nn.BatchNorm1d(4, track_running_stats=False)]), "own statistics"),
        (Net(lambda s, x: plain(s, x).clamp(max=x[:, :4])), "clamp in Net.* compares two branches"),
        (nn.ReLU(), "no Linear layer"),
        (nn.LazyLinear(4), "no weights yet"),
        (mlp(12, 4).state_dict(), "bare state_dict"),
        (nn.Linear, "Pass an instance"),
        (b"TFL3", "or the path of an .onnx, .tflite or .nir file"),
        (type("Sequential", (), {"__module__": "keras.src.models"})(), "from_keras_model"),
    ],
)
def test_refusals(model, message, capfd):
    with pytest.raises(ModelError, match=message):
        imported(model, samples(9, 12))
    assert capfd.readouterr() == ("", "")


def test_a_result_that_depends_on_the_batch_size_is_refused():
    with pytest.raises(ModelError, match="size of the batch"):
        convert(Net(lambda s, x: plain(s, x) / len(x)), samples(64, 12))


def test_a_layer_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WEIGHTS", 90)
    with pytest.raises(ModelError, match="'fc1' needs 8 × 12 weights"):
        imported(Net(plain), samples(9, 12))


@pytest.mark.parametrize(
    "test",
    [
        lambda x: x.max().item() < 1e9,
        lambda x: abs(2 * x.max().item() - 1) < 1e9,
        lambda x: (x > 1e9).sum().item() == 0,
        lambda x: float(x.max()) < 1e9,
        lambda x: x.numpy().max() < 1e9,
        lambda x: x.tolist()[0][0] < 1e9,
    ],
)
def test_a_branch_that_no_calibration_sample_takes_is_refused_too(test):
    with pytest.raises(ModelError, match="tests its values"):
        imported(Net(lambda s, x: plain(s, x if test(x) else -x)), samples(20, 12))
