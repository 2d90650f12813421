"""Models that others published, with their data and their own runtimes.

Nothing converted from them is kept in the repository. :func:`converted` makes each network when it
is first asked for, and keeps it in the cache.
"""

import hashlib
import io
import tarfile
import tempfile
import wave
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from PIL import Image
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model
from torch import Tensor, nn

import spikefold as sf
from bench.measure import CALIBRATION_SAMPLES, data_file, images
from spikefold.data import Data
from spikefold.network import Network
from spikefold.network.cache import CacheEntry

Array = NDArray[Any]

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def litert(path: Path, x: Array) -> Array:
    """LiteRT's outputs, in real units, for samples in real units."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = first["quantization"]
    if scale:
        x = np.clip(np.rint(x / scale) + zero_point, -128, 127)
    outputs = []
    for sample in x.astype(first["dtype"]):
        interpreter.set_tensor(first["index"], sample.reshape(first["shape"]))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(last["index"]).ravel())
    scale, zero_point = last["quantization"]
    return (np.array(outputs, np.float64) - zero_point) * (scale or 1)


def _run_qonnx(path: Path, pixels: Array) -> Array:
    model = cleanup_model(ModelWrapper(str(path)), override_inpsize=len(pixels))
    first, last = model.graph.input[0].name, model.graph.output[0].name
    x = pixels.reshape(model.get_tensor_shape(first)) / np.float32(255)
    return execute_onnx(model, {first: x})[last]


class _Block(nn.Module):
    """A shortcut that changes size subsamples, and pads the channels with zeros on both sides."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.stride, self.added = channels // inputs, (channels - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, channels, 3, self.stride, 1, bias=False)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.added:
            x = nn.functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added))
        return (x + y).relu()


class ResNet20(nn.Module):
    """The CIFAR-10 network of He et al. 2016."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, n), _Block(n, n), _Block(n, n))
            for inputs, n in pairwise((16, 16, 32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu())))
        return self.linear(x.mean((2, 3)))


def _resnet20(path: Path) -> nn.Module:
    model = ResNet20().eval()
    model.load_state_dict({name: torch.tensor(values) for name, values in np.load(path).items()})
    return model


@torch.no_grad()
def _run_resnet20(path: Path, pixels: Array) -> Array:
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in _IMAGENET.values())
    model, x = _resnet20(path), (torch.tensor(pixels) / 255 - mean) / std
    return torch.cat([model(part) for part in x.split(100)]).numpy()


def _stored(name: str, split: str) -> Data:
    arrays = np.load(data_file(name, f"{split}.npz"))
    return Data(arrays["x"], arrays["y"])


def _mnist(split: str) -> Data:
    return images("mnist", "t10k" if split == "test" else split)


def _cifar_channels_last(split: str) -> Data:
    """MLPerf's ResNet-8 takes values from 0 to 255."""
    x, y = _stored("cifar10", split)
    return Data(x.transpose(0, 2, 3, 1).astype(np.float32), y)


@cache
def _crops(split: str) -> Data:
    """Square crops at 96 × 96, of which MobileNet itself sees a person in a third.

    The even photographs give the training crops, and the odd ones the test crops.
    """
    stored, rng = np.load(data_file("imagenet", "photographs.npz")), np.random.default_rng(0)
    files = np.split(stored["jpeg"], stored["offsets"][1:-1])[split == "test" :: 2]
    crops = []
    for photograph in (Image.open(io.BytesIO(file)).convert("RGB") for file in files):
        for side in rng.integers(96, 225, 16):
            left, top = rng.integers(0, 225 - side, 2)
            box = (left, top, left + side, top + side)
            crops.append(np.asarray(photograph.resize((96, 96), box=box)))
    x = rng.permutation(np.array(crops)).astype(np.float32) / 255
    person = litert(MODELS["mobilenet"].path, x).argmax(axis=1) == 1
    count = min(person.sum(), (~person).sum() // 2, 200)
    kept = np.concatenate([np.flatnonzero(person)[:count], np.flatnonzero(~person)[: 2 * count]])
    return Data(x[rng.permutation(kept)], None)


def _log_mel(samples: Array) -> Array:
    """Decibels in 128 mel bands up to 4 kHz, for frames of 64 ms that overlap by half."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, 512)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(512))) ** 2
    edges = 700 * ((1 + 4000 / 700) ** np.linspace(0, 1, 130) - 1)
    hertz = np.fft.rfftfreq(512, 1 / 8000)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = np.array([np.interp(hertz, c, (0, 2 / (c[2] - c[0]), 0)) for c in corners])
    return 10 * np.log10(power @ filters.T + 1e-8)


@cache
def _spoken_frames(split: str) -> Data:
    """The five middle frames of each recording that has so many. Takes 0 to 4 are the test set."""
    found = {}
    with tarfile.open(data_file("fsdd", "recordings.tar.xz")) as archive:
        for member in archive:
            take = Path(member.name).stem.rpartition("_")[2]
            if member.isfile() and (int(take) < 5) == (split == "test"):
                with wave.open(archive.extractfile(member)) as sound:
                    samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
                if (spare := len(samples) - 6 * 256) >= 0:
                    found[member.name] = samples[spare // 2 :][: 6 * 256]
    names = np.random.default_rng(0).permutation(sorted(found))[:CALIBRATION_SAMPLES]
    return Data(np.array([_log_mel(found[name]).ravel() for name in names], np.float32), None)


@dataclass(frozen=True)
class Published:
    file: str
    data: Callable[[str], Data]
    """Gives the split ``train`` or ``test``. No sample is in both."""
    runtime: Callable[[Path, Array], Array] = litert
    load: Callable[[Path], Any] = Path
    """Turns the file into what ``convert`` takes."""
    preprocessing: dict[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return data_file("models", self.file)

    @property
    def calibration(self) -> Array:
        """An even stride through the training samples, with no labels."""
        x = self.data("train").x
        return x[:: max(len(x) // CALIBRATION_SAMPLES, 1)][:CALIBRATION_SAMPLES]

    @property
    def test(self) -> Data:
        return self.data("test")

    def convert(self, **options: Any) -> Network:
        return sf.convert(self.load(self.path), self.calibration, **self.preprocessing, **options)


MODELS = {
    "kws": Published("kws_ref_model.tflite", partial(_stored, "kws")),
    "kws-float": Published("kws_ref_model_float32.tflite", partial(_stored, "kws")),
    "resnet8": Published("pretrainedResnet_quant.tflite", _cifar_channels_last),
    "resnet8-float": Published("pretrainedResnet.tflite", _cifar_channels_last),
    "resnet20": Published(
        "cifar10_resnet20.npz", partial(_stored, "cifar10"), _run_resnet20, _resnet20, _IMAGENET
    ),
    "mobilenet": Published("vww_96_int8.tflite", _crops),
    "autoencoder": Published("ad01_int8.tflite", _spoken_frames),
    "tfc": Published("TFC_2W2A.onnx", _mnist, _run_qonnx),
}


def converted(name: str, *, afresh: bool = False, **options: Any) -> Network:
    """The network for ``MODELS[name]``, made anew when the model, data or converter changes.

    A network that misses its aim is given too, with the warning in its report.
    """
    model, package = MODELS[name], Path(sf.__file__).parent
    digest = hashlib.sha256(model.path.read_bytes() + model.calibration.tobytes())
    for folder in ("network", "program", "quantize"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())

    def make() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            model.convert(**{"accept_poor": True, **options}).save(
                path := Path(folder) / "network.spk"
            )
            return path.read_bytes()

    entry = CacheEntry("published", (digest.hexdigest(), model.preprocessing, options), ".spk")
    if afresh:
        entry.remove()
    return sf.load(entry.find_or_make(make))
