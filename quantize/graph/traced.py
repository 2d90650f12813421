"""A model's tensors while it is traced, and which sample each of their elements belongs to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spikefold.quantize.graph.kernels import Indices
from spikefold.quantize.graph.refusals import MIXES_SAMPLES, Unsupported
from spikefold.quantize.graph.sums import Sum


@dataclass(frozen=True, eq=False)
class Traced:
    """A tensor that depends on the input.

    ``source`` describes one sample's values. ``layout`` has the tensor's shape, and for each
    element it holds ``sample · len(source) + place in source``. So any operation that only moves
    elements is done by moving those of the layout.
    """

    source: Sum
    layout: Indices
    batch: int

    @classmethod
    def in_order(cls, source: Sum, shape: tuple[int, ...], batch: int) -> "Traced":
        return cls(source, np.arange(math.prod(shape)).reshape(shape), batch)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def samples(self) -> Indices:
        """The sample that each element belongs to."""
        return self.layout // len(self.source)

    @property
    def batch_first(self) -> bool:
        """Whether the first axis counts the samples, in order."""
        if self.shape[:1] != (self.batch,):
            return False
        return bool((np.arange(self.batch) == self.samples.reshape(self.batch, -1).T).all())

    @property
    def is_maps(self) -> bool:
        """Whether it is shaped as a batch of 1-D or 2-D feature maps."""
        return len(self.shape) in (3, 4) and self.batch_first

    def viewed(self, layout: Indices) -> "Traced":
        return replace(self, layout=layout)

    def reshape(self, shape: Sequence[int]) -> "Traced":
        return self.viewed(self.layout.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> "Traced":
        return self.viewed(self.layout.transpose(axes))

    def per_sample(self) -> tuple[Sum, Indices]:
        """The values of one sample, in the tensor's order. Every sample must have the same ones.

        Also gives where each sample's values lie in the flattened tensor, as ``[samples, size]``.
        """
        samples, elements = np.divmod(self.layout.ravel(), len(self.source))
        counts = np.bincount(samples, minlength=self.batch)
        if len(counts) != self.batch or np.ptp(counts) or not counts[0]:
            raise Unsupported(MIXES_SAMPLES)
        order = np.argsort(samples, kind="stable").reshape(self.batch, -1)
        indices = elements[order]
        if (indices != indices[0]).any():
            raise Unsupported(MIXES_SAMPLES)
        if np.array_equal(indices[0], np.arange(len(self.source))):
            return self.source, order
        return self.source.select(indices[0]), order

    def holding(self, source: Sum, samples: Indices | None = None) -> "Traced":
        """A tensor with the values of ``source``, in which ``samples`` owns each element.

        By default it has this tensor's shape and owners.
        """
        samples = self.samples if samples is None else samples
        places = np.argsort(np.argsort(samples.ravel(), kind="stable"), kind="stable")
        return Traced(source, places.reshape(samples.shape), self.batch)
