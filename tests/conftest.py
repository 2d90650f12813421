import os
from pathlib import Path

import pytest
from hypothesis import settings

# Otherwise onnxruntime, an oracle of the ONNX tests, reports its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, for tests marked `reference`."""
    if folder := os.environ.get("SPIKEFOLD_DATA"):
        return Path(folder)
    if os.environ.get("CI"):
        pytest.fail("SPIKEFOLD_DATA must be set in CI")
    pytest.skip("left out: set SPIKEFOLD_DATA to the folder of data sets")
