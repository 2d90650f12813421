"""What the recorder knows of each real tensor while the module runs."""

from collections.abc import Hashable
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from spikefold.quantize.frontends.torch.tape import Constant, Place


class TensorTable:
    """Tells the *traced* tensors, which depend on the input, from the constant ones."""

    def __init__(self, module: nn.Module) -> None:
        self._numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._fresh_numbers = count()
        # For a storage that is filled piece by piece, which of its elements are traced so far.
        self._filled: dict[int, NDArray[np.bool_]] = {}
        self._constants: dict[Hashable, Constant] = {}
        self._parameters = {parameter.untyped_storage() for parameter in module.parameters()}
        self._weight_names = {
            value.untyped_storage(): f"{path}.{name}".lstrip(".")
            for path, layer in module.named_modules()
            for name, value in _attributes(layer)
            if isinstance(value, Tensor) and value.ndim >= 2 and not value.is_sparse
        }

    def any_traced(self, values: Any) -> bool:
        return any(isinstance(leaf, Tensor) and self.place(leaf) for leaf in tree_leaves(values))

    def place(self, tensor: Tensor) -> Place | None:
        """Where a traced tensor lies, or None for a constant."""
        if tensor.is_sparse or (number := self._numbers.get(tensor.untyped_storage())) is None:
            return None
        place, filled = _place(tensor, number), self._filled.get(number)
        return place if filled is None or place.view_of(filled).any() else None

    def describe(self, tensor: Tensor) -> Place | Constant:
        """The tensor as it stands now, in a form that later writes to it do not change."""
        if place := self.place(tensor):
            return place
        tensor = tensor.detach().to_dense()
        storage = tensor.untyped_storage()
        # A loop reads the same weights at every step, and they are too large to compare each time.
        if storage in self._parameters:
            content: Hashable = (storage, tensor.stride(), tensor.storage_offset())
        else:
            content = tensor.double().numpy().tobytes()
        key = (content, tensor.dtype, tensor.shape)
        if key not in self._constants:
            copy = tensor.clone()
            self._constants[key] = Constant(copy, copy.double().numpy())
        return self._constants[key]

    def weights_name(self, value: object) -> str | None:
        """The module's name for a matrix or a kernel, if ``value`` is one or a view of one."""
        if not isinstance(value, Tensor) or value.is_sparse:
            return None
        return self._weight_names.get(value.untyped_storage())

    def write(self, tensor: Tensor) -> Place:
        """Note that the tensor now holds traced values."""
        storage = tensor.untyped_storage()
        whole = _covers_storage(tensor)
        fresh = whole or storage not in self._numbers
        if fresh:
            self._numbers[storage] = next(self._fresh_numbers)
        place = _place(tensor, self._numbers[storage])
        if fresh and not whole:
            self._filled[place.storage] = np.zeros(place.storage_size, bool)
        if place.storage in self._filled:
            place.view_of(self._filled[place.storage])[...] = True
        return place

    def make_constant(self, tensor: Tensor) -> bool:
        """Note that the tensor now holds constants. This fails if it is a part of a traced one."""
        if _covers_storage(tensor):
            self._numbers.pop(tensor.untyped_storage(), None)
        return not self.place(tensor)


def _attributes(layer: nn.Module) -> list[tuple[str, Any]]:
    buffers, parameters = layer.named_buffers(recurse=False), layer.named_parameters(recurse=False)
    return [*vars(layer).items(), *buffers, *parameters]


def _covers_storage(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes()


def _place(tensor: Tensor, number: int) -> Place:
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return Place(number, size, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
