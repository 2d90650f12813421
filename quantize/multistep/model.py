"""A private copy of a spiking model, and the way to take it through a sample's time steps."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikefold.network import INPUT
from spikefold.network.encoding import Floats
from spikefold.network.errors import DataError, ModelError, OptionError, summarise
from spikefold.nn.neurons import IF
from spikefold.quantize.float_graph import Reals
from spikefold.quantize.graph.refusals import refusal
from spikefold.quantize.limits import check_value_count
from spikefold.quantize.multistep.builder import SUPPORTED
from spikefold.quantize.multistep.frameworks import is_neurons, reader_of, rest, takes_all_steps
from spikefold.quantize.probing import run_in_batches, sample_forms
from spikefold.quantize.results import UNCHOSEN, ResultChoice, choose_result, named_results
from spikefold.quantize.torch.model import (
    batch_sizes,
    inference,
    private_copy,
    shape_hint,
)

AXIS_ORDER = (
    "Pass frames as (samples, steps, ...). If time comes first, swap the two axes with "
    "x.swapaxes(0, 1), or make the loader with batch_first=True."
)

Call = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]

_CALLS: dict[str, Call] = {  # Each gets the model, and frames as [samples, steps, ...].
    "still": lambda model, frames: model(frames[:, 0].contiguous()),
    "steps first": lambda model, frames: model(frames.transpose(0, 1).contiguous()),
    "samples first": lambda model, frames: model(frames.contiguous()),
    "in turn": lambda model, frames: torch.stack([model(x.contiguous()) for x in frames.unbind(1)]),
}


class _Doubles(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        single = isinstance(result, Tensor) and result.dtype == torch.float32
        return result.double() if single else result


@contextmanager
def neuron_hooks(
    model: nn.Module, before: Callable[..., None], after: Callable[..., None] | None = None
) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in filter(is_neurons, model.modules()):
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            if after:
                hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
        yield


def layer_key(module: nn.Module) -> Hashable:
    """Our own neurons keep nothing between calls, so each call of one is another layer."""
    return object() if isinstance(module, IF) else module


def first_input(args: Any, kwargs: Any) -> Tensor:
    return (*args, *kwargs.values())[0]


@dataclass(frozen=True)
class SteppedModel:
    """It runs in float64, as the float graph does: in float32, rounding would move spikes."""

    module: nn.Module
    steps: int
    sequence: bool
    batch: int
    frame: tuple[int, ...]
    call: str
    result: ResultChoice = UNCHOSEN
    time_axis: int | None = None
    """Of the output, if the model does not sum over it."""

    dtype = torch.float64

    @classmethod
    def taking(
        cls,
        model: object,
        shape: tuple[int, ...],
        steps: int,
        sequence: bool,
        output: int | None,
        from_nir: bool,
    ) -> Self:
        """Copy ``model``, and find the call in which each neuron runs for ``steps`` steps."""
        check_value_count(INPUT, math.prod(shape) * (1 if sequence else steps))
        module, frame = private_copy(model).double(), shape[1:] if sequence else shape
        calls = [call for call in _CALLS if not (sequence and call == "still")]
        calls = ["in turn"] if from_nir else calls
        failures: list[str] = []
        for batch in (n for n in batch_sizes(steps * math.prod(frame)) if n != steps):
            counts = set()
            for form in sample_forms(frame):
                for call in calls:
                    candidate = cls(module, steps, sequence, batch, form, call)
                    # One call is enough to see a model that runs a step at a time.
                    probe = replace(candidate, steps=1) if call == "in turn" else candidate
                    try:
                        ran, results = probe._steps_run()
                    except ModelError:
                        raise
                    except Exception as error:
                        failures.append(summarise(error))
                        continue
                    if ran == {probe.steps}:
                        result = choose_result(
                            results, batch, output, first_by_default=not from_nir
                        )
                        return replace(candidate, result=result)
                    counts |= ran
            if counts:
                raise _unsupported(module) or _other_steps(counts, steps, sequence)
        raise _unsupported(module) or DataError(
            f"the model does not run on {'frames' if sequence else 'samples'} shaped {frame}: "
            f"{failures[0]}{shape_hint(module)} Pass the data as (samples, ...) or, with "
            "--sequence, as (samples, steps, ...). forward() must take nothing else."
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a sample."""
        return (self.steps, *self.frame) if self.sequence else self.frame

    def example(self) -> Tensor:
        return torch.zeros(self.batch, *self.shape, dtype=self.dtype)

    def outputs(self, x: Tensor) -> Tensor:
        """What the model gives for a batch, from rest."""

        def chosen(results: list[tuple[str, Any]]) -> Tensor:
            value = results[self.result.index][1]
            return torch.stack(value) if isinstance(value, list) else value

        return self._called(x, chosen)

    def _called(self, x: Tensor, choose: Callable[[list[tuple[str, Any]]], Tensor]) -> Tensor:
        frames = x if self.sequence else x[:, None].expand(-1, self.steps, *self.frame)
        steps = None if self.call == "in turn" else self.steps
        with inference(), _Doubles():
            rest(self.module)
            return _CALLS[self.call](lambda x: choose(named_results(self.module(x), steps)), frames)

    def run(self, x: Floats) -> Reals:
        """The model's own outputs, as ``[samples, size]``."""

        def mean_outputs(samples: Floats) -> Reals:
            y = self.outputs(torch.tensor(samples, dtype=self.dtype))
            return (y if self.time_axis is None else y.mean(self.time_axis)).numpy()

        return run_in_batches(mean_outputs, x.reshape(len(x), *self.shape), self.batch)

    def _steps_run(self) -> tuple[set[int], list[tuple[str, Any]]]:
        counts: Counter[Hashable] = Counter()
        returned: list[tuple[str, Any]] = []

        def keep(results: list[tuple[str, Any]]) -> Tensor:
            returned[:] = results
            return torch.zeros(())

        def count(module: nn.Module, args: Any, kwargs: Any) -> None:
            shape, whole = first_input(args, kwargs).shape, takes_all_steps(module)
            if shape[1 if whole else 0] != self.batch:
                raise ValueError(f"{self.batch} samples reach a neuron shaped {tuple(shape)}")
            counts[layer_key(module)] += shape[0] if whole else 1

        with neuron_hooks(self.module, count):
            self._called(self.example(), keep)
        if not counts:
            raise ModelError("the model never calls its neurons. Call each as neurons(x).")
        return set(counts.values()), returned


def describe(path: str, module: nn.Module) -> str:
    return f"layer {path!r} ({type(module).__name__})"


def _unsupported(model: nn.Module) -> ModelError | None:
    problems = [
        f"{describe(path, module)} {reason}"
        for path, module in model.named_modules()
        if is_neurons(module) and isinstance(reason := reader_of(module), str)
    ]
    return refusal(problems, SUPPORTED) if problems else None


def _other_steps(counts: set[int], steps: int, sequence: bool) -> OptionError:
    if sequence and counts == {steps}:
        return OptionError("the model shows one sample at every step: leave out --sequence.")
    return OptionError(
        f"the model's neurons run for {' or '.join(map(str, sorted(counts)))} steps, and not for "
        f"{steps}. Give {'samples' if sequence else '--steps'} the model's own number of steps, "
        f"and give each layer neurons of its own.{f' {AXIS_ORDER}' if sequence else ''}"
    )
