"""The rival in a design folder, which the product then builds and simulates as one of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from bench.rival.capacity import MacCapacity
from bench.rival.core import Core
from spikefold import Design
from spikefold.boards import rtl
from spikefold.boards.catalog import load_board
from spikefold.network import Network
from spikefold.network.spk import serialize
from spikefold.outputs import replace_files
from spikefold.program.chip import Resources
from spikefold.program.cores import CORES
from spikefold.program.link import LinkCapacity
from spikefold.program.manifest import FILE_NAME, Manifest


@contextmanager
def rival_design(
    capacity: MacCapacity, networks: Mapping[str, Network], board: str, folder: Path
) -> Iterator[Design]:
    """The product knows this core only within the block."""
    setup = rtl.BoardSetup.checked(load_board(board), clock=None)
    link = LinkCapacity.serving(capacity, list(networks.values()), setup.chip.family)
    files = {f"networks/{name}.spk": serialize(network) for name, network in networks.items()}
    manifest = Manifest(
        board=setup.entries(),
        capacity=capacity,
        link=link,
        clock_hz=setup.clock_hz,
        link_settings=setup.host_link.settings,
        networks=tuple(files),
        estimate=Resources(),
    )
    with patch.object(rtl, "make_core", Core):
        texts = setup.files(networks, capacity, link) | {FILE_NAME: manifest.to_json()}
    replace_files(folder, files | {name: text.encode() for name, text in texts.items()}, remove=[])
    with patch.dict(CORES, {capacity.core: MacCapacity}):
        yield Design(folder)
