"""Models named on the command line: ONNX, or the user's own code with weights that run none."""

import importlib.util
import inspect
import logging
import pickle
import sys
import traceback
import uuid
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
import torch
from torch import nn

from spikefold.network.errors import ModelError, OptionError
from spikefold.quantize.torch.model import summarise

if TYPE_CHECKING:
    from onnx import ModelProto

logger = logging.getLogger(__name__)

_WEIGHT_SUFFIXES = {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar"}
_PICKLE_SUFFIXES = {".pt2", ".pkl", ".pickle", ".joblib"}
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")  # Left by DataParallel and torch.compile.
_NAME_ONE = "Name an .onnx or .nir file, or torch code as path/to/file.py:name."
_EXPORT = (
    "Save the weights alone, and name the code that builds the model:\n"
    '    torch.save(model.state_dict(), "weights.pt")\n'
    "    spikefold convert model.py:Net --weights weights.pt ..."
)


def open_model(
    spec: str | PathLike[str], weights: str | PathLike[str] | None = None
) -> "nn.Module | ModelProto | Path":
    """What MODEL names: an ``.onnx`` or ``.nir`` file, or what ``load_model`` takes."""
    if (suffix := Path(spec).suffix.lower()) not in (".onnx", ".nir"):
        return load_model(spec, weights)
    if weights is not None:
        raise OptionError(f"{spec} holds its own weights. Leave out --weights.")
    if suffix == ".nir":
        return Path(spec).expanduser()
    from spikefold.quantize.onnx.file import read_onnx

    return read_onnx(Path(spec).expanduser())


def load_model(spec: str | PathLike[str], weights: str | PathLike[str] | None = None) -> nn.Module:
    """Build the model ``path/to/file.py:name``, and load the state_dict in ``weights`` into it.

    ``name`` is a module, or a class or function that makes one with no arguments.
    """
    file, _, name = str(spec).rpartition(":")
    if not file.endswith(".py") or not name:
        raise ModelError(_why_not_a_model(Path(spec)))
    path = Path(file).expanduser()
    if not path.is_file():
        raise ModelError(f"there is no file {path}. Name the model as path/to/file.py:name.")
    state = None if weights is None else _read_state(Path(weights))
    model = _build(path, name)
    if state is None:
        logger.warning(
            "No --weights were given. Unless %s loads or trains its own, they are random.", spec
        )
    else:
        _load_state(model, state, f"{weights} does not fit {spec}")
    return model


def _why_not_a_model(path: Path) -> str:
    if path.suffix == ".py":
        return f"say which model in {path} to use, as {path}:name."
    if not path.is_file():
        return f"there is no model {path}. {_NAME_ONE}"
    if path.suffix.lower() in _WEIGHT_SUFFIXES | _PICKLE_SUFFIXES:
        _read_state(path)  # A pickled model has its own refusal.
        return (
            f"{path} is a bare state_dict: weights, without the layers that use them. "
            f"Name the model's code too, as in: model.py:Net --weights {path}"
        )
    return f"{path} is not a model that can be read. {_NAME_ONE}"


def _build(path: Path, name: str) -> nn.Module:
    spec = importlib.util.spec_from_file_location(f"_model_{uuid.uuid4().hex}", path)
    assert spec and spec.loader
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _running(path):
        spec.loader.exec_module(code)
    if not hasattr(code, name):
        models = [
            key
            for key, value in vars(code).items()
            if isinstance(value, nn.Module) or getattr(value, "__module__", None) == spec.name
        ]
        raise ModelError(f"{path} has no {name!r}. It defines: {', '.join(models) or 'nothing'}.")
    model = getattr(code, name)
    if callable(model) and not isinstance(model, nn.Module):
        try:
            inspect.signature(model).bind()
        except TypeError as error:
            raise ModelError(
                f"{name} in {path} needs arguments ({error}). "
                "Add a function that builds the model with none, and name that."
            ) from error
        with _running(path):
            model = model()
    if not isinstance(model, nn.Module):
        raise ModelError(f"{path}:{name} gives a {type(model).__name__}, not a torch.nn.Module.")
    return model


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """Run the user's code as a script would be run, and report its failure in one line."""
    folder, arguments = str(path.resolve().parent), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [str(path)]  # A training script may parse its own options when imported.
    try:
        with redirect_stdout(sys.stderr):  # Standard output is kept for results.
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == path.absolute()]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ModelError(f"{where}: {summarise(error)}") from error
    finally:
        sys.argv = arguments
        sys.path.remove(folder)


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise ModelError(f"there is no weights file {path}.")
    try:
        state = None if _holds_code(path) else _read_tensors(path)
    except Exception as error:  # torch.load raises nearly anything on a damaged file.
        if not (isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)):
            raise ModelError(
                f"{path} is truncated, damaged or not a state_dict in a .safetensors or .pt file. "
                "Copy or save it again."
            ) from error
        state = None
    if state is None:
        raise ModelError(
            f"{path} holds a pickled model or other objects, which can run code when opened. "
            + _EXPORT
        )
    if isinstance(state, Mapping):
        nested = (state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping))
        state = next(nested, state)
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise ModelError(f"{path} does not hold a state_dict. {_EXPORT}")
    return {str(key): value for key, value in state.items()}


def _holds_code(path: Path) -> bool:
    """Whether the file is a plain pickle, or a TorchScript or torch.export archive."""
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        return True
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(n.endswith(("/constants.pkl", "/archive_format")) for n in archive.namelist())


def _read_tensors(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    with warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _load_state(model: nn.Module, state: dict[str, torch.Tensor], mismatch: str) -> None:
    for prefix in _WRAPPER_PREFIXES:
        if not any(key.startswith(prefix) for key in model.state_dict()):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        problems = " ".join(line.strip() for line in str(error).splitlines()[1:4])
        raise ModelError(
            f"{mismatch}: {problems[:500].rstrip('. ')}. Pass the weights saved from this model."
        ) from error
