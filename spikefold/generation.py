"""Planning a core for some networks and a board, and writing the design folder."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from spikefold.boards.catalog import known_boards, load_board
from spikefold.boards.export import GENERIC, Export
from spikefold.boards.rtl import BoardSetup
from spikefold.design import Design
from spikefold.network import Network, load
from spikefold.network.errors import CapacityError, OptionError
from spikefold.network.folders import changing, check_empty, replace_files, undo_interrupted_change
from spikefold.network.prototypes import add_plastic_layer, plastic_layer
from spikefold.network.spk import serialize
from spikefold.outputs import check_writable
from spikefold.program.manifest import FILE_NAME, Manifest
from spikefold.program.planner import GOALS, Plan, plan

logger = logging.getLogger(__name__)

Source = Network | str | PathLike[str]


def generate(
    networks: Source | Sequence[Source],
    *,
    board: str | PathLike[str],
    out: str | PathLike[str],
    goal: str = "balanced",
    lanes: int | None = None,
    banks: int | None = None,
    clock: float | None = None,
    link: str | None = None,
    baud: int | None = None,
    prefix: str | None = None,
    learning: bool = False,
    **link_settings: Any,
) -> Design:
    """Write a design that runs each of the networks, which may be given as ``.spk`` paths.

    ``board`` is a known board's name or a YAML file's path, and sets the defaults for ``clock``
    (in MHz), for the ``link`` to the host, and for that link's settings, such as the UART's
    ``baud``. ``goal`` is ``"balanced"``, ``"latency"`` or ``"area"``; ``lanes`` and
    ``banks`` override the planner. ``out`` must be new, empty or an earlier design.

    The board ``"generic"`` exports the core as IP, with ``prefix`` on the name of every module.
    ``learning`` makes room for the plastic layer that ``learn`` would add to each network.
    """
    target = Target.checked(
        board=board,
        out=out,
        goal=goal,
        lanes=lanes,
        banks=banks,
        clock=clock,
        link=link,
        baud=baud,
        prefix=prefix,
        learning=learning,
        **link_settings,
    )
    return target.generate(networks)


@dataclass(frozen=True, kw_only=True)
class Target:
    """All that ``generate`` is told but the networks, so that it can be checked before them."""

    setup: BoardSetup | Export
    folder: Path
    goal: str
    lanes: int | None
    banks: int | None
    learning: bool

    @classmethod
    def checked(
        cls,
        *,
        board: str | PathLike[str],
        out: str | PathLike[str],
        goal: str = "balanced",
        lanes: int | None = None,
        banks: int | None = None,
        clock: float | None = None,
        prefix: str | None = None,
        learning: bool = False,
        **link_options: Any,
    ) -> Self:
        setup: BoardSetup | Export
        if isinstance(board, str) and board.lower() == GENERIC:
            setup = Export.checked(prefix=prefix, clock=clock, **link_options)
        elif prefix is None:
            setup = BoardSetup.checked(load_board(board), clock=clock, **link_options)
        else:
            raise OptionError(f"a prefix is only for the board {GENERIC}. Leave it out.")
        if goal not in GOALS:
            raise OptionError(f"the goal must be one of {', '.join(GOALS)}, not {goal!r}.")
        _earlier_digests(Path(out))
        return cls(
            setup=setup, folder=Path(out), goal=goal, lanes=lanes, banks=banks, learning=learning
        )

    def generate(self, sources: Source | Sequence[Source], planned: Plan | None = None) -> Design:
        """Write the design. ``planned`` takes the place of the planner's own choice."""
        networks, setup = _by_file_name(sources), self.setup
        for name, network in networks.items():
            network.repeat_warning(Path(name).name)
        fixed = [net for net in networks.values() if self.learning and plastic_layer(net) is None]
        chosen = planned or self._plan([*networks.values(), *map(add_plastic_layer, fixed)])
        if isinstance(setup, BoardSetup):
            setup = setup.clocked_for(chosen.resources)
        logger.info("Generating the %s core for %s", chosen.capacity.core, setup.chip.name)
        texts = setup.files(networks, chosen.capacity, chosen.link)
        files = {name: serialize(network) for name, network in networks.items()}
        files |= {name: text.encode() for name, text in texts.items()}
        manifest = Manifest(
            board=setup.entries(),
            capacity=chosen.capacity,
            link=chosen.link,
            clock_hz=setup.clock_hz,
            host_link=setup.host_link.name,
            link_settings=setup.host_link.settings,
            networks=tuple(networks),
            estimate=chosen.resources,
            prefix=setup.prefix,
            digests={name: _sha256(content) for name, content in files.items()},
        )
        _write(self.folder, files, manifest)
        design = Design(self.folder)
        design.retire_stale_bitstreams()
        design.remove_stored_samples()
        return design

    def _plan(self, networks: list[Network]) -> Plan:
        planning = partial(plan, networks, goal=self.goal, lanes=self.lanes, banks=self.banks)
        try:
            return planning(self.setup.chip)
        except CapacityError as error:
            for board in known_boards():
                try:
                    planning(board.chip)
                except (CapacityError, OptionError):
                    continue
                advice = f"The smallest known board that holds it is {board.name}."
                break
            else:
                advice = "None of the known boards holds it as it is."
            raise CapacityError(f"{error}\n{advice}") from error


def _by_file_name(sources: Source | Sequence[Source]) -> dict[str, Network]:
    networks: dict[str, Network] = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, Network):
            stem, network = "network", source
        elif isinstance(source, str | PathLike):
            stem, network = Path(source).stem, load(source)
        else:
            raise OptionError(
                f"generate takes networks or .spk paths, not a {type(source).__name__}. "
                "`spikefold.convert` makes a network from a model."
            )
        taken = {name.casefold() for name in networks}  # Some file systems ignore case.
        name, copy = f"networks/{stem}.spk", 1
        while name.casefold() in taken:
            copy += 1
            name = f"networks/{stem}-{copy}.spk"
        networks[name] = network
    return networks


def _earlier_digests(folder: Path) -> dict[str, str]:
    """The files that ``generate`` last wrote here. Refuses a folder that is not its to write in."""
    check_writable(folder)
    undo_interrupted_change(folder)
    if (folder / FILE_NAME).exists():
        return Manifest.read(folder).digests
    check_empty(folder, "design")
    return {}


def _write(folder: Path, files: dict[str, bytes], manifest: Manifest) -> None:
    """Replace the earlier design's files. A file that the user edited is never lost."""
    with changing(folder):
        earlier = _earlier_digests(folder)
        edited = {
            name
            for name in files.keys() | earlier.keys()
            if (folder / name).is_file()
            and _sha256((folder / name).read_bytes()) != earlier.get(name)
        }
        replace_files(
            folder,
            files | {FILE_NAME: f"{manifest.to_json()}\n".encode()},
            remove=sorted(earlier.keys() - files.keys() - edited),
            edited=edited,
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
