"""A torch model's weights, from files that are read without running any code in them."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from spikefold.network.errors import ModelError

_WEIGHT_SUFFIXES = {".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar"}
_PICKLE_SUFFIXES = {".pt2", ".pkl", ".pickle", ".joblib"}
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")  # Left by DataParallel and torch.compile.
_HOW_TO_SAVE = (
    "Save the weights alone, and name the code that builds the model:\n"
    '    torch.save(model.state_dict(), "weights.pt")\n'
    "    spikefold convert model.py:Net --weights weights.pt ..."
)


def is_named_as_weights(path: Path) -> bool:
    return path.suffix.lower() in _WEIGHT_SUFFIXES | _PICKLE_SUFFIXES


def read_state(path: Path) -> dict[str, torch.Tensor]:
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
            + _HOW_TO_SAVE
        )
    if isinstance(state, Mapping):
        nested = (state[key] for key in _CHECKPOINT_KEYS if isinstance(state.get(key), Mapping))
        state = next(nested, state)
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise ModelError(f"{path} does not hold a state_dict. {_HOW_TO_SAVE}")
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


def load_state(model: nn.Module, state: dict[str, torch.Tensor], mismatch: str) -> None:
    """Load weights into a model. If they do not fit, the error begins with ``mismatch``."""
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
