import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# Otherwise onnxruntime, an oracle of the ONNX tests, reports its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(program): runs a program that a machine may lack")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if problem := why_unusable(*marker.args):
            leave_out(problem)


@cache
def why_unusable(program):
    if program != "verilator":
        return None if shutil.which(program) else f"{program} is not on PATH."
    from spikefold import ToolError
    from spikefold.sim.simulator import require_simulator

    try:
        require_simulator(program)  # Most systems' packages are too old.
    except ToolError as error:
        return str(error)
    return None


def leave_out(reason):
    """Skip a test and say why. In CI nothing may be left out, so there the test fails."""
    if os.environ.get("CI"):
        pytest.fail(f"CI may leave out no test: {reason}", pytrace=False)
    pytest.skip(f"left out: {reason}")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, for tests marked `reference`."""
    folder = os.environ.get("SPIKEFOLD_DATA")
    if not (folder and Path(folder).is_dir()):
        leave_out("set SPIKEFOLD_DATA to the folder of data sets.")
    return Path(folder)
