"""The script that wrote ``0.1.0/``, once and for all: users' files do not change either.

It runs in a checkout of that release (commit dcfaca5), whose code and test helpers it imports:

    cd RELEASE && PYTHONPATH=. python path/to/record.py OUT
"""

import inspect
import json
import pkgutil
import re
import shutil
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
from typer.main import get_command

import spikefold as sf
from spikefold.cli import app

# The names that the release's prose mentions. Its examples hold the rest.
NAMES = {
    "": """convert generate connect learn load Design Network SpikefoldError CapacityError DataError
        FormatError LinkError ModelError OptionError OutputError ToolError VerificationError
        Design.verify Design.build Design.flash Design.manifest
        Network.run Network.trace Network.until Network.save Network.report Network.encoding""",
    ".data": "load_data",
    ".network": "Encoding.encode Output.decode",
    ".network.associative": "correlation_matrix recall",
    ".network.laws": "reference",
    ".network.learning": "Lesson",
    ".network.prototypes": "name_prototypes",
    ".nn": """IF LIF PLIF EachStep PlainBlock SEWBlock SEWResNet FoldedNet FoldedNet.describe
        FoldedNet.states FoldedNet.delays FoldedNet.loops DelayReservoir DelayReservoir.fit Spikes
        Spikes.values TTFSNet TTFSNet.calibrate TTFSNet.jacobian_spectra TTFSNet.to_relu
        TTFSNet.from_relu TTFSNet.trace TTFSLinear TTFSConv1d TTFSConv2d TTFSAvgPool2d TTFSMaxPool2d
        TTFSFlatten TTFSReadout TTFSResidual""",
    ".program.capacity": "Capacity.number Capacity.pack Capacity.compile Capacity.arrangement",
    ".program.image": "packets",
    ".program.planner": "plan",
    ".program.ttfs": "TtfsCapacity.holding",
    ".program.ttfs.cycles": "timeline",
    ".hdl.cores": "make_core",
    ".hdl.verilog": "VerilogModule to_verilog",
    ".boards.catalog": "load_board",
    ".host": """Transport BatchError BatchError.results find_boards open_serial Port.name Port.baud
        Port.identity Port.problem Device Device.load Device.run Device.trace Device.learn
        Device.teach Device.close Device.identity Device.latency_cycles Device.interval_cycles""",
    ".sim.virtual": "PinBoard VirtualBoard VirtualBoard.cycles VirtualBoard.power_cycle",
    ".sim.verification": """verify Verification.samples Verification.mismatches Verification.first
        Verification.subject Verification.waveform Verification.latency_cycles
        Verification.interval_cycles""",
    ".sim.bench": "CoreBench CoreBench.load CoreBench.run CoreBench.interrupt",
    ".sim.ports": "Ports",
    ".sim.simulator": "simulate parameters Outcome.check Outcome.coverage",
    ".sim.clock": "start reset cycle read SignalError",
    ".sim.streams": "Source Sink random_stalls",
    ".sim.driver": "CoreDriver CoreDriver.load CoreDriver.exchange CoreDriver.interrupt",
    ".sim.stimulus": "corner_cases random_codes",
    ".sim.scoreboard": """mismatches score Trial Mismatch.phase Mismatch.sample Mismatch.layer
        Mismatch.neuron Mismatch.expected Mismatch.got Mismatch.problem Mismatch.stimulus""",
    ".sim.coverage": "Coverage.watch Coverage.count_samples Coverage.save Coverage.missed",
    ".sim.rig": "Rig Rig.run",
}


def record_interface(out):
    pages = {page: page.read_text() for page in [Path("README.md"), *Path("docs").glob("*.md")]}
    (out / "examples").mkdir()
    for page, text in pages.items():
        if blocks := re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            (out / "examples" / f"{page.stem}.txt").write_text("\n".join(blocks))
    as_code = [" ".join(re.findall(r"```.*?```|`.*?`", text, re.DOTALL)) for text in pages.values()]
    vocabularies = [set(re.findall(r"\w+", code)) for code in as_code]
    names = {}
    for module, members in NAMES.items():
        for member in members.split():
            owner, _, last = f"spikefold{module}.{member}".rpartition(".")
            value, parameters = getattr(pkgutil.resolve_name(owner), last, None), []
            if callable(value) and not member.endswith(("Error", "Transport", "Lesson")):
                parameters = inspect.signature(value).parameters.values()
            # A parameter counts as documented if a page that names its function names it too.
            words = set().union(*(words for words in vocabularies if last in words)) - {"self"}
            documented = [p for p in parameters if p.name in words]
            names[f"{owner}.{last}"] = " ".join(
                f"{p.name}{'=' * (p.kind == p.KEYWORD_ONLY)}"
                for p in documented
                if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            )
    commands = {
        name: " ".join(o for p in command.params for o in p.opts if o.startswith("-"))
        for name, command in get_command(app).commands.items()
    }
    interface = json.dumps({"names": names, "commands": commands}, indent=1)
    (out / "interface.json").write_text(f"{interface}\n")


def make_networks():
    import torch

    from spikefold.network.spk import NODE_TYPES
    from tests.conv_networks import random_conv_network
    from tests.folded_networks import random_folded
    from tests.networks import random_network
    from tests.plastic_networks import plastic_network
    from tests.stepping_networks import stepping

    def first(make, wanted):
        return next(network for network in map(make, count()) if wanted(network.nodes))

    def branched_and_pooled(nodes):
        convs = [node for node in nodes if node.kind == "conv" and len(node.branches) > 1]
        return any(node.pool for node in convs) and hasattr(nodes[-1], "branches")

    torch.manual_seed(0)
    layers = torch.nn.Linear(12, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3), torch.nn.Softmax(1)
    pixels = np.random.default_rng(0).integers(0, 256, (200, 12), np.uint8)
    networks = {
        "converted": sf.convert(torch.nn.Sequential(*layers), pixels, mean=0.4, std=0.3),
        "dense": random_network([12, 6, 5, 3]),
        "conv": first(random_conv_network, branched_and_pooled),
        "lif-dense": first(
            lambda seed: stepping(random_network([9, 6, 5, 3]), 4, 2 * seed),
            lambda nodes: all(hasattr(node, "decays") for node in nodes),
        ),
        "lif-conv": first(
            lambda seed: stepping(random_conv_network(seed), 3, 2 * seed + 1),
            lambda nodes: len(nodes) == 3 and all(hasattr(n, "thresholds") for n in nodes[:2]),
        ),
        "folded": random_folded([6, 5, 5, 2]),
        "plastic": plastic_network([10, 8], 6, 3),
    }
    assert {node.kind for each in networks.values() for node in each.nodes} == set(NODE_TYPES)
    return networks, pixels


def record_networks(out):
    from tests.networks import random_codes

    networks, pixels = make_networks()
    (out / "networks").mkdir()
    arrays = {}
    for name, network in networks.items():
        network.save(out / "networks" / f"{name}.spk")
        x = random_codes(network, 8).reshape(8, *network.encoding.shape).astype(np.float32)
        x = pixels[:8] if name == "converted" else x
        assert len(np.unique(network.run(x), axis=0)) > 2, name
        arrays |= {f"{name}/x": x, f"{name}/outputs": network.run(x)}
        arrays |= {f"{name}/trace/{layer}": values for layer, values in network.trace(x).items()}
    np.savez_compressed(out / "results.npz", **arrays)
    return arrays


def record_designs(out, arrays):
    designs = {
        "ttfs": (
            ["converted", "dense"],
            {"board": "icebreaker", "goal": "area", "clock": 24, "baud": 115200},
        ),
        "folded": (["folded"], {"board": "ulx3s-25f"}),
        "learning": (
            ["dense"],
            {"board": "tang-nano-9k", "lanes": 2, "banks": 1, "learning": True},
        ),
        "generic": (
            ["lif-dense"],
            {"board": "generic", "prefix": "acme", "lanes": 4, "banks": 2, "clock": 200},
        ),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, (stems, options) in designs.items():
            paths = [out / "networks" / f"{stem}.spk" for stem in stems]
            design = sf.generate(paths, out=Path(scratch, name), **options)
            if name == "ttfs":
                design.verify(arrays["converted/x"])
                design.build()
                # These are large, and hold paths of the machine that made them.
                for path in list(design.folder.glob("verify/*/icarus")):
                    shutil.rmtree(path)
                for path in [*design.folder.rglob("*.log"), *design.folder.rglob("*.xml")]:
                    path.unlink()
        shutil.make_archive(out / "designs", "xztar", scratch)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    record_interface(folder)
    record_designs(folder, record_networks(folder))
