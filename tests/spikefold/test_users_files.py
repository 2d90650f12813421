"""ONNX models, CSV files and folders of images, through the command line."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.quantize.frontends.onnx.models import export
from tests.spikefold.user import shell

BITS = "--weight-bits 8 --time-bits 8"


@pytest.fixture
def type_in(tmp_path, monkeypatch, capsys):
    """A small CNN as model.onnx, and the same labelled images in three forms."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 3))
    x = np.random.default_rng(0).integers(0, 256, (120, 8, 8), np.uint8)
    x[:, -1, -1] = 0
    inputs = torch.tensor(x[:, None] / 255).float()
    model[3].bias.data -= model(inputs).mean(0)
    y = model(inputs).argmax(1).numpy()
    x, y = x[np.argsort(y)], np.sort(y)
    export(model, (1, 8, 8), "model.onnx")
    np.savez("data.npz", x=x, y=y)
    np.savetxt("data.csv", np.c_[y, x.reshape(120, -1)], "%d", ",")
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder := tmp_path / "images" / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGB").save(folder / f"{number:03}.png")
    return shell(capsys)


@pytest.mark.parametrize("options", ["", "--mean 0.1 --std 0.9", "--scale 1/256"])
def test_every_form_of_the_data_gives_the_same_network_and_answers(type_in, options):
    outputs = []
    for calibration, data in (
        ("data.npz", "data.csv"),
        ("data.csv", "images"),
        ("images", "data.npz"),
    ):
        line = f"convert model.onnx --calibrate {calibration} --test {data} {BITS} {options}"
        assert type_in(f"{line} -o net.spk").status == 0
        figures = type_in(f"infer net.spk --data {data} -o out.npy --json").json
        assert figures["samples"] == 120 and figures["accuracy"] > 0.7
        outputs.append(np.load("out.npy"))
    assert np.array_equal(outputs[0], outputs[1]) and np.array_equal(outputs[0], outputs[2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx --weights w.pt --calibrate data.npz", "holds its own weights"),
        ("none.onnx --calibrate data.csv", "there is no file none.onnx"),
        ("model.onnx --calibrate small.npy", "the ONNX model's input 'x' is (any, 1, 8, 8)"),
    ],
)
def test_refusals(type_in, arguments, message):
    np.save("small.npy", np.eye(7))
    assert message in type_in(f"convert {arguments} -o net.spk").error
