"""Putting back together the dilated convolutions that TensorFlow has taken apart.

It moves every n-th position into a sample of its own with SPACE_TO_BATCH_ND, convolves those with
no dilation, and interleaves the results with BATCH_TO_SPACE_ND.
"""

from dataclasses import replace

from spikefold.network.encoding import squeezed
from spikefold.quantize.frontends.tflite.file import Operator, Tensor

_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")


def with_dilations(operators: list[Operator]) -> list[Operator]:
    """Replace the last operator of each such chain with one that does the whole chain's work.

    It is the convolution with three more inputs: the dilation, the padding and the crops.
    """
    makers = {tensor: op for op in operators for tensor in op.outputs}

    def before(op: Operator, *kinds: str) -> Operator | None:
        """Return the operator that gives the first input of ``op``, if it is of these kinds.

        A reshape is skipped if it only adds or drops an axis of length 1, as for a 1-D signal.
        """
        maker = makers.get(op.inputs[0]) if op.inputs and op.inputs[0] else None
        if maker and maker.kind in _RESHAPES and maker.inputs and (source := maker.inputs[0]):
            maker = makers.get(source) if _lengths(source) == _lengths(maker.outputs[0]) else None
        return maker if maker and maker.kind in kinds and len(maker.inputs) == 3 else None

    def joined(last: Operator) -> Operator:
        conv = before(last, "CONV_2D", "DEPTHWISE_CONV_2D")
        first = conv and before(conv, "SPACE_TO_BATCH_ND")
        if not (conv and first):
            return last
        inputs = (first.inputs[0], *conv.inputs[1:], *first.inputs[1:], last.inputs[-1])
        return replace(conv, inputs=inputs, outputs=last.outputs)

    return [joined(op) if op.kind == "BATCH_TO_SPACE_ND" else op for op in operators]


def _lengths(tensor: Tensor) -> tuple[int, ...]:
    return squeezed(tensor.shape[1:])
