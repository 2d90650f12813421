"""Models named on the command line: an ONNX, TFLite or NIR file, or the user's own torch code."""

import importlib.util
import inspect
import logging
import sys
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from spikefold.models.weights import is_named_as_weights, load_state, read_state
from spikefold.network.errors import ModelError, OptionError, summarise
from spikefold.quantize.frontends.tflite.keras import refuse_keras

if TYPE_CHECKING:
    from onnx import ModelProto

logger = logging.getLogger(__name__)

_NAME_ONE = "Name an .onnx, .tflite or .nir file, or torch code as path/to/file.py:name."


def open_model(
    spec: str | PathLike[str], weights: str | PathLike[str] | None = None
) -> "nn.Module | ModelProto | Path":
    """Open the MODEL argument: a model's file, or torch code for ``load_model``."""
    refuse_keras(Path(spec))
    if (suffix := Path(spec).suffix.lower()) not in (".onnx", ".tflite", ".nir"):
        return load_model(spec, weights)
    if weights is not None:
        raise OptionError(f"{spec} holds its own weights. Leave out --weights.")
    if suffix != ".onnx":
        return Path(spec).expanduser()
    from spikefold.quantize.frontends.onnx.file import read_onnx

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
    state = None if weights is None else read_state(Path(weights))
    model = _build(path, name)
    if state is None:
        logger.warning(
            "No --weights were given. Unless %s loads or trains its own, they are random.", spec
        )
    else:
        load_state(model, state, f"{weights} does not fit {spec}")
    return model


def _why_not_a_model(path: Path) -> str:
    if path.suffix == ".py":
        return f"say which model in {path} to use, as {path}:name."
    if not path.is_file():
        return f"there is no model {path}. {_NAME_ONE}"
    if is_named_as_weights(path):
        read_state(path)  # If this is a pickled model, that raises a more exact error.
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
