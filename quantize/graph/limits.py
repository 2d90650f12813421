"""How large a model may be. Each limit is far more than any board holds."""

from spikefold.network.errors import ModelError

MAX_WEIGHTS = 1 << 26
"""The most weights in one layer."""
MAX_MODEL_WEIGHTS = 1 << 27
MAX_TENSOR_VALUES = 1 << 23
"""The most values that one sample may have in one tensor."""
MAX_MODEL_VALUES = 1 << 26
"""The most values that one sample may have in the results of all operations together."""
MAX_EXPANDED = 1 << 22
"""The most weights in a full matrix that stands for a spatial operation."""


def check_weight_count(name: str, outputs: int, inputs: int) -> None:
    if outputs * inputs > MAX_WEIGHTS:
        raise ModelError(
            f"layer {name!r} needs {outputs:,} × {inputs:,} weights, and the limit for a layer is "
            f"{MAX_WEIGHTS:,}, far more than any board holds. Make it narrower."
        )


def check_model_weights(count: int) -> None:
    if count > MAX_MODEL_WEIGHTS:
        raise ModelError(
            f"the model has at least {count:,} weights, and the limit is {MAX_MODEL_WEIGHTS:,}, "
            "far more than any board holds. Use a smaller model."
        )


def check_value_count(name: str, tensor: int, model: int = 0) -> None:
    """``tensor`` counts one sample's values in this layer, and ``model`` in all layers so far."""
    for count, limit, where in ((tensor, MAX_TENSOR_VALUES, "in"), (model, MAX_MODEL_VALUES, "by")):
        if count > limit:
            raise ModelError(
                f"one sample makes {count:,} values {where} layer {name!r}, and the limit is "
                f"{limit:,}, far more than any board holds. Use smaller samples or a smaller model."
            )
