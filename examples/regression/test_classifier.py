"""A regression for a design that holds a spikefold core.

    pytest examples/regression --junitxml=report.xml [--simulator verilator]

Copy the folder to start your own.
"""

import pytest
import torch
from top import Classifier

import spikefold as sf
from spikefold.hdl.verilog import to_verilog
from spikefold.sim.simulator import simulate


def converted(hidden):
    """It stands for a trained model. The inputs are centred, so that the classes vary."""
    torch.manual_seed(hidden)
    layers = torch.nn.Linear(40, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 5, bias=False)
    model, calibration = torch.nn.Sequential(*layers), torch.rand(256, 40).numpy()
    return sf.convert(model, calibration, weight_bits=6, time_bits=4, mean=0.5, std=0.3)


@pytest.fixture(scope="session")
def design(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    networks = [converted(12), converted(7)]
    design = sf.generate(networks, board="generic", prefix="acme", out=folder, lanes=4, banks=2)
    top = Classifier(core="acme_core", port_bits=design.manifest.capacity.port_bits)
    (folder / "classifier.v").write_text(to_verilog(top, "classifier"))
    return folder


@pytest.mark.parametrize("case", ["labels", "corners", "stalls", "resets"])
def test_classifier(design, case, pytestconfig, record_property):
    outcome = simulate(
        [design / "classifier.v", design / "rtl/core.v"],
        "classifier",
        "classifier_bench",
        testcase=case,
        workdir=design / "simulation",
        simulator=pytestconfig.getoption("simulator"),
        parameters={"design": str(design)},
    )
    outcome.check()
    for corner, hits in outcome.coverage.hits.items():
        record_property(corner, hits)
