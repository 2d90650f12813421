"""A private copy of the user's module, and the way to call it."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from spikefold.network import INPUT
from spikefold.network.encoding import Floats
from spikefold.network.errors import DataError, ModelError, summarise
from spikefold.nn.ttfs import in_relu_form
from spikefold.quantize.float_graph import Reals
from spikefold.quantize.limits import check_model_weights, check_value_count
from spikefold.quantize.probing import run_in_batches, sample_forms
from spikefold.quantize.results import UNCHOSEN, ResultChoice, choose_result, named_results

# The first shows whether samples are kept apart. The rest are sizes that code often spells out.
_BATCHES = (3, 1, 2, 4, 8, 10, 16, 20, 32, 50, 64, 100, 128, 256)
_PROBED_VALUES = 1 << 22  # Keeps the search short when large samples do not suit the model.


class _NoDropout(TorchFunctionMode):
    """Eval mode does not reach ``F.dropout(x, p)``, whose ``training`` is True by default."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if "dropout" in getattr(func, "__name__", ""):
            return args[0] if args else kwargs["input"]
        return func(*args, **(kwargs or {}))


@contextmanager
def inference() -> Iterator[None]:
    with torch.no_grad(), _NoDropout():
        yield


@dataclass(frozen=True)
class TorchModel:
    """A module in eval mode on the CPU, which takes ``batch`` samples shaped ``shape``."""

    module: nn.Module
    batch: int
    shape: tuple[int, ...]
    result: ResultChoice = UNCHOSEN

    @classmethod
    def taking(
        cls, model: object, shape: tuple[int, ...], output: int | None = None
    ) -> "TorchModel":
        """Copy ``model``, and find the form in which it takes samples stored as ``shape``."""
        check_value_count(INPUT, math.prod(shape))
        module = private_copy(model)
        failures = []
        for batch in batch_sizes(math.prod(shape)):
            for form in sample_forms(shape):
                candidate = cls(module, batch, form)
                try:
                    with inference():
                        results = named_results(module(candidate.example()))
                except ModelError:
                    raise
                except Exception as error:
                    failures.append(summarise(error))
                    continue
                result = choose_result(results, batch, output, first_by_default=False)
                given = tuple(results[result.index][1].shape)
                if batch == 1 or given[:1] == (batch,):
                    index = result.index
                    module.register_forward_hook(lambda _, __, y, at=index: named_results(y)[at][1])
                    return replace(candidate, result=result)
                failures.append(f"{batch} samples give an output shaped {given}.")
        raise DataError(
            f"the model does not run on samples shaped {shape}: {failures[0]}{shape_hint(module)} "
            "Pass the data as (samples, ...), each sample shaped as in training."
        )

    @property
    def dtype(self) -> torch.dtype:
        tensors = (*self.module.parameters(), *self.module.buffers())
        return next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)

    def example(self) -> torch.Tensor:
        return torch.zeros(self.batch, *self.shape, dtype=self.dtype)

    def run(self, x: Floats) -> Reals:
        """The module's own outputs, as ``[samples, size]``."""

        def call(samples: Floats) -> Reals:
            return self._call(torch.tensor(samples, dtype=self.dtype)).double().numpy()

        return run_in_batches(call, x.reshape(len(x), *self.shape), self.batch)

    def check_batch_free(self, x: Floats) -> None:
        """Export bakes in the batch size, so a result that depends on it would pass unnoticed."""
        some = x[: self.batch]
        try:
            other = replace(self, batch=2 * self.batch).run(some)
        except ModelError:
            return  # It takes batches of one size only.
        usual = self.run(some)
        slack = 0.02 * np.abs(usual).max()  # Half-precision sums differ from batch to batch.
        if other.shape == usual.shape and np.abs(other - usual).max() > slack:
            raise ModelError(
                "the model's result for a sample changes with the size of the batch, and a core "
                "takes one sample at a time. Remove that from forward()."
            )

    def _call(self, x: torch.Tensor) -> torch.Tensor:
        with inference():
            return self.module(x)


def batch_sizes(size: int) -> list[int]:
    """The batches to try a model on, for samples of ``size`` values."""
    return [n for n in _BATCHES if n <= 3 or n * size <= _PROBED_VALUES]


def shape_hint(module: nn.Module) -> str:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            return f" Its first Linear layer takes {layer.in_features} values."
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            return f" Its first convolution takes {layer.in_channels} channels, on the first axis."
    return ""


def private_copy(model: object) -> nn.Module:
    if isinstance(model, dict):
        raise ModelError(
            "this is a bare state_dict: weights, without the layers that use them. "
            "Build the model, call model.load_state_dict(...) with it, and pass the model."
        )
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ModelError(
            f"the model is a {type(model).__name__}. Pass an instance of a plain torch.nn.Module."
        )
    module: nn.Module = getattr(model, "_orig_mod", model)  # Under torch.compile.
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise ModelError("the model has lazy layers with no weights yet. Load its weights first.")
    check_model_weights(sum(parameter.numel() for parameter in module.parameters()))
    # Pruning, weight norm, kept activations and membranes leave tensors that deepcopy refuses.
    detached = {
        id(value): value.detach().cpu().clone()
        for layer in module.modules()
        for value in tree_leaves(vars(layer))
        if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter)
    }
    try:
        module = copy.deepcopy(module, detached).cpu()
    except Exception as error:
        raise ModelError(
            f"the model cannot be copied: {summarise(error)} "
            "Build a fresh one, load the state_dict into it, and pass that."
        ) from error
    module = in_relu_form(module)
    module.eval()
    return module
