"""The ``.spk`` file: safetensors arrays, and one metadata key that holds the graph as JSON."""

import hashlib
import json
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from spikefold.network.encoding import Encoding, Preprocessing
from spikefold.network.errors import FormatError, OutputError
from spikefold.network.files import write_atomically
from spikefold.network.folded import InputLayer, LoopLayer, OutputLayer
from spikefold.network.graph import Network, Output
from spikefold.network.node import Node
from spikefold.network.ttfs import Dense, Readout

VERSION = 1
NODE_TYPES: dict[str, type[Node]] = {
    node.kind: node for node in (Dense, Readout, InputLayer, LoopLayer, OutputLayer)
}

_KEY = "spikefold"  # One key, because safetensors orders several differently on each run.
_SIGNATURE = b'{"__metadata__":{"spikefold":'
_UPGRADE = "Upgrade spikefold to open it."

Arrays = dict[str, NDArray[Any]]


def serialize(network: Network) -> bytes:
    """The file's bytes, which are the same for the same network."""
    arrays: Arrays = {}
    graph = {
        "version": VERSION,
        "encoding": _split(network.encoding, "encoding", arrays)
        | {"preprocessing": asdict(network.encoding.preprocessing)},
        "nodes": [
            {"kind": node.kind} | _split(node, f"nodes.{index}", arrays)
            for index, node in enumerate(network.nodes)
        ],
        "output": asdict(network.output),
        "activity": dict(network.activity),
        "report": dict(network.report),
    }
    graph["sha256"] = _digest(graph, arrays)
    return safetensors.numpy.save(arrays, {_KEY: _to_json(graph)})


def check_replaceable(path: str | PathLike[str]) -> None:
    """Refuse a path that holds anything but an earlier ``.spk`` file."""
    path = Path(path)
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8 + len(_SIGNATURE))
        if not start or start[8:] == _SIGNATURE:
            return
    raise OutputError(f"{path} exists and is not a .spk file. Choose another name, or remove it.")


def save(network: Network, path: str | PathLike[str]) -> None:
    check_replaceable(path)
    write_atomically(Path(path), serialize(network))


def load(path: str | PathLike[str]) -> Network:
    """Read a ``.spk`` file. It holds only numbers and names, so no code is run."""
    if not Path(path).is_file():
        raise FormatError(f"there is no file {path}. `spikefold convert` makes a .spk file.")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise FormatError(
                    f"{path} holds tensors but no network. "
                    "If they are a model's weights, pass them to `spikefold convert` as --weights."
                )
            graph = json.loads(metadata[_KEY])
            if graph["version"] > VERSION:
                raise FormatError(
                    f"{path} is in .spk format {graph['version']}, and this release reads up to "
                    f"{VERSION}. {_UPGRADE}"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if graph.pop("sha256") != _digest(graph, arrays):
            raise ValueError("its checksum is wrong")
        return _assemble(path, graph, arrays)
    except FormatError:
        raise
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error}.") from error
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FormatError(
            f"{path} is truncated, damaged or not a .spk file ({str(error).rstrip('.')}). "
            "Copy it again, or make it anew with `spikefold convert`."
        ) from error


def _assemble(path: object, graph: dict[str, Any], arrays: Arrays) -> Network:
    nodes = []
    for index, entry in enumerate(graph["nodes"]):
        if (kind := entry.pop("kind")) not in NODE_TYPES:
            raise FormatError(f"{path} has a layer of the unknown type {kind!r}. {_UPGRADE}")
        nodes.append(NODE_TYPES[kind](**_join(entry, f"nodes.{index}", arrays)))
    encoding = _join(graph["encoding"], "encoding", arrays)
    encoding["preprocessing"] = Preprocessing(**encoding["preprocessing"])
    return Network(
        encoding=Encoding(**encoding),
        nodes=tuple(nodes),
        output=Output(**_join(graph["output"], "output", arrays)),
        activity={name: tuple(shares) for name, shares in graph["activity"].items()},
        report=graph["report"],
    )


def _split(record: Node | Encoding, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Move a dataclass's array fields into ``arrays``, and return its other fields."""
    others = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}.{field.name}"] = value
        else:
            others[field.name] = value
    return others


def _join(others: dict[str, Any], prefix: str, arrays: Arrays) -> dict[str, Any]:
    joined: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in others.items()
    }
    for key, array in arrays.items():
        owner, _, name = key.rpartition(".")
        if owner == prefix:
            joined[name] = array
    return joined


def _to_json(graph: dict[str, Any]) -> str:
    return json.dumps(graph, separators=(",", ":"), default=lambda scalar: scalar.item())


def _digest(graph: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(_to_json(graph).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
