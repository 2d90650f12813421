"""The arguments and options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, **limits)


AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="An .onnx or .nir file, or path/to/file.py:name, where name is a PyTorch module, or a "
        "class or function that makes one.",
    ),
]
Calibrate = Annotated[Path, _option("DATA", "Typical inputs: a few hundred are enough.")]
Weights = Annotated[Path | None, _option("FILE", "A state_dict to load into the model.")]
Core = Annotated[
    str | None, _option("C", "ttfs or folded. Unset, it is folded only for a FoldedNet.", "--core")
]
Steps = Annotated[
    int | None, _option("T", "The time steps for which a spiking model sees each sample.")
]
Frames = Annotated[bool, Option("--sequence", help="Each sample holds a frame for each step.")]
Dt = Annotated[float | None, _option("S", "A NIR file's time step. Unset, it is 0.0001.", "--dt")]
WeightBits = Annotated[
    int | None, _option("N", "2 to 8. Unset, it is 4 (folded: 6), raised if need be.")
]
TimeBits = Annotated[
    int | None, _option("N", "1 to 8. Unset, it is 4 (folded: 8), raised if need be.")
]
Windows = Annotated[
    str | None, _option("[LAYER=]N,...", "Shorter windows, in ticks, such as 7 or input=3,fc1=7.")
]
LayerBits = Annotated[
    str | None, _option("LAYER=N,...", "Fewer weight bits for some layers, such as fc1=2.")
]
Test = Annotated[Path | None, _option("DATA", "Data to measure accuracy on. It tunes nothing.")]
Scale = Annotated[
    str | None, _option("X", "Multiplies raw data. Unset, it is 1/255 for uint8 and otherwise 1.")
]
Mean = Annotated[
    list[str] | None, _option("X[,X...]", "Subtracted after scaling: one value, or one a channel.")
]
Std = Annotated[list[str] | None, _option("X[,X...]", "Divides last: one value, or one a channel.")]

_tuning = partial(_option, rich_help_panel="Fine-tuning")
Train = Annotated[Path | None, _tuning("DATA", "Samples to fine-tune on, best with labels.")]
Spikes = Annotated[float | None, _tuning("X", "The most spikes a neuron. Unset, it is 0.3.")]
Work = Annotated[
    float | None,
    _tuning("X", "The share to keep of the cycles that spikes cost. Unset, 0.6 if that is cheap."),
]
Jitter = Annotated[float | None, _tuning("TICKS", "Gaussian noise on spike times in training.")]
Epochs = Annotated[int | None, _tuning("N", "Unset, it is 10.")]
Rate = Annotated[float | None, _tuning("X", "The peak learning rate. Unset, it is 0.01.")]
TrainSeed = Annotated[int | None, _tuning("N", "Unset, it is 0.")]
MaxLoss = Annotated[
    float | None, _tuning("POINTS", "What a faster network may lose and be kept. Unset, it is 0.3.")
]

Net = Annotated[Path, Argument(metavar="NET", help="A .spk file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A design folder, as `generate` makes it.")]
NewFolder = Annotated[Path, _option("DIR", "New, empty or an earlier design.", "--out", "-o")]
Board = Annotated[str, _option("NAME|FILE", "Such as ulx3s-25f or generic, or a YAML file.")]
Goal = Annotated[str, _option("G", "balanced, latency (may fill the chip) or area.")]
Lanes = Annotated[int | None, _option("N", "Overrides the planner's number of lanes.", min=1)]
Banks = Annotated[int | None, _option("N", "Overrides the planner's number of banks.", min=1)]
Clock = Annotated[float | None, _option("MHZ", "Overrides the board's core clock.")]
Baud = Annotated[int | None, _option("N", "Overrides the board's baud rate.", min=1)]
PortBaud = Annotated[int | None, _option("N", "A port's rate. Unset, the usual are tried.", min=1)]

Data = Annotated[
    Path, _option("DATA", "An .npz, .npy, IDX or CSV file, or a folder of images.", "--data")
]
GOLDEN = "golden"
Device = Annotated[str, _option("golden|sim:DIR|PORT", "A model, a virtual or a real board.")]
LIMIT = "Use a file's first N samples, or N spread over a folder's classes."
Simulator = Annotated[str, _option("S", "icarus or verilator.")]
Seed = Annotated[
    int | None, _option("N", "The placement seed. Unset, a few are tried.", min=0, max=2**31 - 1)
]
