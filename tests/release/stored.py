"""What release 0.1.0 wrote, and what it answered. ``record.py`` made these files."""

import tarfile
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("0.1.0")
RESULTS = dict(np.load(STORED / "results.npz"))


def unpack_designs(folder):
    with tarfile.open(STORED / "designs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
