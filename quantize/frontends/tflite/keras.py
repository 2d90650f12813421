"""Keras files can hold code, so they are never opened. Their users get the line that exports."""

import shlex
from pathlib import Path

from spikefold.network.errors import ModelError

_SUFFIXES = (".keras", ".h5", ".hdf5")
_SAVED_MODEL = "saved_model.pb"


def refuse_keras(path: Path) -> None:
    """Raise an error if ``path`` is a Keras file or a SavedModel folder."""
    path = path.expanduser()
    path = path.parent if path.name == _SAVED_MODEL else path
    if path.suffix.lower() in _SUFFIXES:
        kind = "a Keras file"
        source = f"from_keras_model(tf.keras.models.load_model({_text(path)}, compile=False))"
    elif (path / _SAVED_MODEL).is_file():
        kind, source = "a TensorFlow SavedModel", f"from_saved_model({_text(path)})"
    else:
        return
    target = Path(f"{path.resolve().stem}.tflite")
    script = (
        f"import tensorflow as tf; model = tf.lite.TFLiteConverter.{source}.convert(); "
        f'open({_text(target)}, "xb").write(model)'
    )
    raise ModelError(
        f"{path} is {kind}. Export it where TensorFlow is installed, and convert {target}:\n"
        f"python -c {shlex.quote(script)}"
    )


def refuse_keras_model(model: object) -> None:
    """Raise an error if ``model`` is a Keras model that is not also a torch module."""
    packages = {kind.__module__.split(".")[0] for kind in type(model).__mro__}
    if packages & {"keras", "tf_keras", "tensorflow"} and "torch" not in packages:
        raise ModelError(
            'the model is from Keras or TensorFlow. Export it, and pass "model.tflite":\n'
            'open("model.tflite", "xb").write('
            "tf.lite.TFLiteConverter.from_keras_model(model).convert())"
        )


def _text(path: Path) -> str:
    """Write a Python string in double quotes, which need no escape between the shell's own."""
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
