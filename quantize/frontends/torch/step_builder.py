"""Builds the graph of one time step from operations whose tensors hold one step, or all of them.

An operation that a loop repeats at every step is built once, and recognised after that. To the
graph builder, each step of each sample is a sample of its own.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from spikefold.quantize.frontends.torch.operations import HANDLERS, Handler
from spikefold.quantize.frontends.torch.stepping import Stepping
from spikefold.quantize.frontends.torch.tape import NeuronStep
from spikefold.quantize.frontends.torch.timeline import MIXES_STEPS, Timeline, renumbered
from spikefold.quantize.graph.builder import GraphBuilder
from spikefold.quantize.graph.refusals import MIXES_SAMPLES, Unsupported
from spikefold.quantize.graph.sums import Sum
from spikefold.quantize.graph.traced import Traced

_LINEAR = {
    *("add", "sub", "rsub", "neg", "mul", "div", "mm", "mv", "addmm", "convolution", "cat"),
    *("native_batch_norm", "avg_pool2d", "adaptive_avg_pool2d", "mean", "sum", "to_copy"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
}
"""These operations give the same result before the mean over the steps as after it."""


class StepBuilder:
    def __init__(self, builder: GraphBuilder, stepping: Stepping) -> None:
        self._builder = builder
        self._timeline = timeline = Timeline(stepping.steps, builder.batch)
        self._built: dict[Hashable, Any] = {}
        self._neuron_results: dict[Hashable, Sum] = {}
        self.input = timeline.at(builder.input, timeline.every_step)
        """The batch that the model is called with."""
        if stepping.sequence:
            frames = [timeline.at(builder.input, step).layout for step in range(stepping.steps)]
            self.input = builder.input.viewed(np.stack(frames, axis=1))

    def apply(self, name: str, handler: Handler, args: Any, kwargs: Any) -> Any:
        """The result of one of torch's operations. Those that collect the steps build nothing."""
        traced = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Traced)]
        if name == "copy":
            return args[0]
        one_source = all(part.source is traced[0].source for part in traced)
        if name in ("cat", "stack") and one_source and len(traced) == len(args[0]):
            join = np.stack if name == "stack" else np.concatenate
            return traced[0].viewed(join([part.layout for part in traced], *args[1:]))
        if (
            name == "add"
            and len(args) == 2
            and not kwargs
            and (total := self._running_total(*args))
        ):
            return total
        if name in ("sum", "mean") and (reduced := self._reduced_over_time(name, *args, **kwargs)):
            return reduced
        name = "product" if name == "mul" and len(traced) == 2 else name
        return self._build_once(name, handler, *args, **kwargs)

    def neurons(self, call: NeuronStep, x: Traced) -> Traced:
        """The neurons' result for one step, or for all steps along the first axis of ``x``."""
        timeline, all_steps = self._timeline, call.step is None
        steps = np.arange(timeline.steps).reshape(-1, *[1] * (len(x.shape) - 1))
        wanted = steps if call.step is None else call.step
        if timeline.moment(x) == timeline.every_step:
            x = timeline.at(x, wanted)
        if not all_steps and timeline.moment(x) is None:
            raise Unsupported(
                "gets several steps at once. If the model shows one sample at every step, "
                "leave out --sequence"
            )
        if (timeline.moments(x) != wanted).any():
            raise Unsupported(MIXES_STEPS)
        key = (call.layer, call.spec.dynamics.fires)
        rows = x.reshape((-1, *x.shape[2:])) if all_steps else x
        result = self._build_once(key, lambda graph, x: graph.neurons(x, call.spec), rows)
        if self._neuron_results.setdefault(key, result.source) is not result.source:
            raise Unsupported("does not get its input in the same way at every step")
        return result.reshape(x.shape)

    def mean_output(self, output: Traced) -> tuple[Traced, int | None]:
        """The model's output averaged over its axis of time, and that axis if it has one."""
        timeline = self._timeline
        lone_step = timeline.steps == 1 and output.shape[:2] == (1, timeline.batch)
        axis = 0 if lone_step else timeline.time_axis(output)
        if axis is not None:
            output = timeline.averaged(output, axis)
        if timeline.moment(output) not in (timeline.mean, timeline.every_step):
            raise Unsupported("covers only some of the steps: return them all, or their mean")
        (output,), _ = timeline.as_one_batch([output])
        if not output.batch_first or output.batch != timeline.batch:
            raise Unsupported(MIXES_SAMPLES)
        self._builder.batch = output.batch
        return output, axis

    def _running_total(self, left: Any, right: Any) -> Traced | None:
        """The sum, if it is a step of ``total += x`` from a total of 0."""
        if isinstance(left, Traced) and isinstance(right, Traced):
            total = self._timeline.running_total(left, right)
            done = total and self._timeline.moment(total) == self._timeline.mean
            return self._sum_from_mean(total) if total and done else total
        x, start = (left, right) if isinstance(left, Traced) else (right, left)
        return None if np.any(start) else x.viewed(np.broadcast_arrays(x.layout, start)[0])

    def _reduced_over_time(
        self, name: str, x: Traced, dim: Any = None, keepdim: bool = False, **_: Any
    ) -> Traced | None:
        """The sum or the mean along ``dim``, if time runs along one of those axes."""
        x = self._timeline.repeats_as_steps(x)
        axes = sorted(axis % len(x.shape) for axis in dim or range(len(x.shape)))
        if (time := self._timeline.time_axis(x)) is None or time not in axes:
            return None
        y = self._timeline.averaged(x, time)
        if others := [axis if axis < time else axis - 1 for axis in axes if axis != time]:
            y = self._build_once(name, HANDLERS[name], y, others)
        y = self._sum_from_mean(y) if name == "sum" else y
        return y.viewed(np.expand_dims(y.layout, axes)) if keepdim else y

    def _sum_from_mean(self, mean: Traced) -> Traced:
        return self._build_once("mul", HANDLERS["mul"], mean, self._timeline.steps)

    def _build_once(self, name: Hashable, handler: Handler, *args: Any, **kwargs: Any) -> Any:
        """Run ``handler``, unless it has run on the same arguments at another step."""
        timeline = self._timeline
        leaves, structure = tree_flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Traced)]
        operands, numbers = timeline.as_one_batch(timeline.aligned([leaves[i] for i in places]))
        if numbers.max() // timeline.batch > timeline.every_step and name not in _LINEAR:
            raise Unsupported(
                "follows the mean over the steps, where only linear layers can: "
                "take it out of the model, and apply it to the results"
            )
        for place, operand in zip(places, operands, strict=True):
            leaves[place] = operand
        key = (name, tuple(kwargs), *map(_identity, leaves))
        if key not in self._built:
            args, kwargs = structure.unflatten(leaves)
            self._builder.batch = len(numbers)
            self._built[key] = handler(self._builder, *args, **kwargs)
        return tree_map_only(
            Traced, lambda y: renumbered(y, numbers, timeline.batch), self._built[key]
        )


def _identity(argument: Any) -> Hashable:
    if isinstance(argument, Traced):
        return argument.source, argument.shape, argument.layout.tobytes()
    # The recording keeps one array for all equal constants.
    return ("array", id(argument)) if isinstance(argument, np.ndarray) else argument
