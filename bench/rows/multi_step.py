"""Multi-step networks

IF and LIF networks on Fashion-MNIST, trained in floating point and converted with no fine-tuning.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

import spikefold as sf
from bench import measure
from bench.figure import Figure
from bench.recipes.sew import samples, trained
from bench.recipes.sew_models import small_resnet
from spikefold.data import Data
from spikefold.network import Network
from spikefold.nn import IF, LIF, PLIF
from spikefold.quantize.frontends.choice import choose_front_end
from spikefold.quantize.frontends.timing import Timing
from spikefold.quantize.frontends.torch.neurons import reset_state

_SPIKER_LUTS = 13_807


def network(name: str) -> Network:
    return sf.load(measure.NETWORKS / f"{name}.spk")


def _in_turn(model: nn.Module, frames: torch.Tensor) -> torch.Tensor:
    return torch.stack([model(frame) for frame in frames]).detach()


def _differences(label: str, pairs: list[tuple[np.ndarray, torch.Tensor]]) -> Figure:
    wrong = sum(int(np.sum(ours.ravel() != theirs.numpy().ravel())) for ours, theirs in pairs)
    spikes = sum(int(theirs.sum()) for _, theirs in pairs)
    note = f"{len(pairs)} kinds of neuron, {spikes:,} spikes"
    return Figure(f"{label}: differing spikes", wrong, at_most=0, note=note)


def neurons() -> Iterator[Figure]:
    """Floating point, on 50 steps of random currents, with every reset."""
    import snntorch  # Here, since every run of the bench imports all rows.
    from spikingjelly.activation_based import neuron

    torch.manual_seed(0)
    currents, resets = 4 * torch.rand(50, 100, 64).double() - 1, {"hard": 0.0, "soft": None}
    jelly = [
        pair
        for reset, level in resets.items()
        for pair in (
            (IF(reset=reset), neuron.IFNode(v_reset=level)),
            (LIF(3, reset=reset), neuron.LIFNode(3.0, v_reset=level)),
            (LIF(3, decay_input=False, reset=reset), neuron.LIFNode(3.0, False, v_reset=level)),
            (PLIF(3, reset=reset), neuron.ParametricLIFNode(3.0, v_reset=level)),
        )
    ]
    pairs = [
        (ours.double()(currents).detach().numpy(), _in_turn(theirs.double(), currents))
        for ours, theirs in jelly
    ]
    yield _differences("`spikefold.nn` against SpikingJelly", pairs)

    def imported(module: nn.Module) -> tuple[np.ndarray, torch.Tensor]:
        model, x = nn.Sequential(nn.Linear(64, 64), module).double(), 4 * currents.float()
        frames = x.transpose(0, 1).numpy()
        source = choose_front_end(model, None, Timing(sequence=True), None).source(frames.shape)
        graph = source.float_graph(frames)
        reset_state(model)
        return graph.evaluate(frames)[graph.layers[-1].name], _in_turn(model, x.double()).transpose(
            0, 1
        )

    yield _differences("imported from SpikingJelly", [imported(theirs) for _, theirs in jelly])
    leaky = [
        snntorch.Leaky(beta, reset_mechanism=reset, init_hidden=True)
        for beta in (0.9, 1.0)
        for reset in ("subtract", "zero", "none")
    ]
    yield _differences("imported from snnTorch", list(map(imported, leaky)))


def norse_spikes(data_folder: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which the RTL fires on Norse's input, and those at which Norse does."""
    given, _, fired = np.loadtxt(data_folder / "nir" / "lif_norse.csv", delimiter=",").T
    # The calibration data is other spike trains of about that density.
    calibration = np.random.default_rng(0).random((8, len(given), 1)) < 0.05
    net = sf.convert(
        data_folder / "nir" / "lif_norse.nir", calibration, sequence=True, dt=1e-4, weight_bits=8
    )
    design = sf.generate(net, board="ulx3s-25f", out=out, goal="area")
    with sf.connect(f"sim:{design.folder}") as device:
        device.load(net)
        spikes = device.trace(given.reshape(1, -1, 1))[net.nodes[-1].name]
    return np.flatnonzero(spikes), np.flatnonzero(fired)


def norse() -> Iterator[Figure]:
    """The LIF neuron that Norse exported for the NIR project, at 8 bits, on the virtual board."""
    ours, theirs = norse_spikes(measure.data_folder(), measure.WORK / "norse")
    note = f"at steps {', '.join(map(str, ours))}; Norse: {', '.join(map(str, theirs))}"
    yield Figure("spikes", len(ours), at_least=len(theirs), at_most=len(theirs), note=note)
    distance = np.abs(ours[:, None] - theirs).min(axis=0, initial=10_000).max()
    yield Figure("farthest from Norse's", int(distance), "steps", at_most=1)


def accuracy() -> Iterator[Figure]:
    """The 10,000 test images. The rate-coded network gets 25 seeded Bernoulli frames of each."""
    for name, title, least, most in (
        ("sew-resnet", "SEW-ResNet, 4 steps", 90.5, 0.5),
        ("rate-coded", "LIF 784-128-10, 25 steps", 86.0, None),
    ):
        (x, y), model, net = samples(name, "t10k"), trained(name), network(name)
        with torch.no_grad():
            guesses = torch.cat([model(part.float()) for part in torch.tensor(x).split(50)])
        real = 100 * np.mean(guesses.argmax(1).numpy() == y)
        fixed = measure.percent_right(net, Data(x, y))
        bits = f"{net.report['weight_bits']}-bit weights, an input window of {net.encoding.window}"
        yield Figure(f"{title}: fixed point", fixed, "%", at_least=least, note=bits)
        lost = round(real - fixed, 2)
        yield Figure(f"{title}: lost", lost, "points", at_most=most, note=f"float {real:.2f}%")


def functions() -> Iterator[Figure]:
    """A small untrained SEW-ResNet for each function, all on one core, on the virtual board."""
    x = np.random.default_rng(0).random((128, 1, 8, 8), np.float32)
    networks = {
        function: sf.convert(small_resnet(function), x, steps=3, weight_bits=4, time_bits=4)
        for function in ("add", "and", "iand")
    }
    design = measure.design("sew-functions", [*networks.values()], "ulx3s-85f", goal="area")
    for function, net in networks.items():
        run = measure.run_on(design, net, Data(x, None))
        yield next(run.figures(function.upper()))


def resnet_ulx3s() -> Iterator[Figure]:
    """The SEW-ResNet, with the default goal, and the board's default clock for a large design."""
    net = network("sew-resnet")
    design = measure.design("sew-ulx3s-85f", net, "ulx3s-85f", arithmetic="add")
    yield from measure.build_figures(design, design.build(), mhz=80)
    data = measure.strided(Data(*samples("sew-resnet", "t10k")), 50)
    yield from measure.run_on(design, net, data).figures("Fashion-MNIST")


def rate_coded_ulx3s() -> Iterator[Figure]:
    """Spiker+'s own workload, with the default goal. On the same chip and tools, its core alone
    takes 438 µs and 13,807 LUTs, for 86.0%."""
    net = network("rate-coded")
    design = measure.design("rate-coded-ulx3s-25f", net, "ulx3s-25f", arithmetic="add")
    yield from measure.build_figures(design, design.build(), luts=_SPIKER_LUTS - 1)
    data = measure.strided(Data(*samples("rate-coded", "t10k")), 500)
    yield from measure.run_on(design, net, data).figures("Fashion-MNIST", us=44)


ROWS = {
    "multi-step-neurons": neurons,
    "multi-step-norse": norse,
    "multi-step-accuracy": accuracy,
    "multi-step-functions": functions,
    "multi-step-sew-ulx3s-85f": resnet_ulx3s,
    "multi-step-spiker-ulx3s-25f": rate_coded_ulx3s,
}
