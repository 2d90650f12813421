"""What ``spikefold serve`` runs: a virtual board that other programs can open as a real one.

The module that is named after a design's link has a class ``Server``, which takes the folder.
"""

import pkgutil
from importlib import import_module
from os import PathLike
from typing import NoReturn, Protocol

from spikefold.network.errors import OptionError
from spikefold.program.manifest import Manifest


class Server(Protocol):
    port: str
    """The address at which a host finds the board."""

    def serve(self) -> NoReturn: ...

    def close(self) -> None: ...


def open_server(folder: str | PathLike[str]) -> Server:
    link = Manifest.read(folder).host_link
    if link not in (module.name for module in pkgutil.iter_modules(__path__)):
        raise OptionError(f"a board with the {link} link cannot be served. Use it as sim:{folder}.")
    return import_module(f"{__name__}.{link}").Server(folder)
