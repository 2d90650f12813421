"""Reading an ONNX file, with its weights if they are kept beside it."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper as external

from spikefold.network.errors import ModelError

MAX_BYTES = 1 << 30
"""A model and its weights together."""


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        _check_size(path, size := path.stat().st_size)
        model = onnx.load_model_from_string(path.read_bytes())
    except FileNotFoundError as error:
        raise ModelError(f"there is no file {path}.") from error
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}.") from error
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.opset_import):  # A file may be cut between two fields.
        raise ModelError(f"{path} is truncated, damaged or not ONNX. Copy or export it again.")
    outside = outside_tensors(model)
    try:
        places = [external.ExternalDataInfo(tensor) for tensor in outside]
        sizes = {name: _weights_size(path, name) for name in {place.location for place in places}}
        _check_size(path, size + sum(place.length or sizes[place.location] for place in places))
        for tensor in outside:
            external.load_external_data_for_tensor(tensor, str(path.absolute().parent))
    except ModelError:
        raise
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise ModelError(
            f"cannot read the weights that {path} keeps in another file: "
            f"{str(error).rstrip('.')}. Copy that file beside it again."
        ) from error
    return model


def outside_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The tensors whose values are in another file."""
    return list(filter(external.uses_external_data, external._get_all_tensors(model)))


def _weights_size(path: Path, name: str) -> int:
    folder = path.absolute().parent.resolve()
    file = (folder / name).resolve()
    if not file.is_relative_to(folder):
        raise ModelError(
            f"{path} keeps weights in {name!r}, which lies outside its folder. "
            "Export it with its weights in the file or beside it."
        )
    if not file.is_file():
        raise ModelError(f"{path} keeps its weights in {name!r}. Copy that file beside it.")
    return file.stat().st_size


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(
            f"{path} takes {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB, far "
            "more than any board holds. Use a smaller model."
        )
