"""Decides which values need a layer, and folds every linear operation into those layers' kernels.

Values are `Sum`s over the layers made so far. To *store* a sum is to make a layer that computes it.
A value is *spatial* if it has more than one row or column.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from spikefold.network import INPUT
from spikefold.network.conv import Pair, Pool
from spikefold.nn.dynamics import Lif
from spikefold.quantize.graph.float_graph import FloatLayer
from spikefold.quantize.graph.kernels import (
    ABSENT,
    Kernel,
    MapShape,
    Reals,
    combined,
    compose,
    selecting_kernel,
)
from spikefold.quantize.graph.levels import Quantizer
from spikefold.quantize.graph.limits import check_weight_count
from spikefold.quantize.graph.neurons import Membranes, Relu
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.simplify import View, narrow_biases
from spikefold.quantize.graph.sums import Sum, Term

logger = logging.getLogger(__name__)

_Sized = TypeVar("_Sized", Kernel, Pool)

_MAX_EXPANDED = 1 << 22
"""The most weights in a full matrix that stands for a spatial operation."""
_UNBOUNDED = 1e100  # Unlike infinity, it can be multiplied by 0.
_IRREGULAR = (
    "reads values whose rows and columns are not those of the layers before it, or that were "
    "reordered, repeated or scaled along them, which no convolution on the core can do"
)


class Lowering:
    """The layers made so far. ``name`` is that of the user's layer that is being added."""

    def __init__(self, input_shape: tuple[int, ...], steps: int | None) -> None:
        self._steps = steps
        self.binary: set[str] = set()
        """The names of the layers that give only 0 and 1."""
        self.name = ""
        self.layers: dict[str, FloatLayer] = {}
        self.input_view: View | None = None
        """The input's channels, rows and columns, once a spatial operation has read it."""
        self._input_size = math.prod(input_shape)
        self._input_views: dict[View, None] = {}
        self._stored: dict[Sum, Sum] = {}  # For a sum that has a layer, that layer's values.
        self._in_layers: set[Kernel] = set()  # The kernels that some layer computes already.
        self.note_shape(input_shape)

    def note_shape(self, shape: tuple[int, ...]) -> None:
        """Remember a shape with as many values as the input, which may be the input's layout."""
        if math.prod(shape) == self._input_size:
            views = _views(shape)
            self._input_views |= dict.fromkeys([*views, *((view, True) for view, _ in views)])

    def is_spatial(self, x: Sum) -> bool:
        return any(self._shape(term)[1:] != (1, 1) for term in x.terms)

    def is_binary(self, x: Sum) -> bool:
        """Whether ``x`` is a layer's spikes or their complements, and so only ever 0 or 1."""
        if len(x.terms) != 1 or (term := x.terms[0]).kernel or term.source not in self.binary:
            return False
        return bool(np.isin([x.constant, x.constant + term.scale], (0, 1)).all())

    def map_size(self, x: Sum, positions: int) -> Pair | None:
        """The rows and columns that ``x`` had, if they hold this many positions."""
        sizes = (self._shape(term)[1:] for term in x.terms)
        return next((size for size in sizes if math.prod(size) == positions), None)

    def linear(self, x: Sum, matrix: Reals) -> Sum:
        x, kernels = self._stored.get(x, x), []
        if x.overlaps and self.is_spatial(x):  # Unstored, each term would need the matrix.
            x = self._store_as_maps(x, (), rectify=False) or x
        x = self._store_convolutions(x)
        for term in x.terms:
            size = math.prod(self._shape(term))
            check_weight_count(self.name, len(matrix), size)
            kernel: Kernel | None = Kernel.dense(term.folded_into(matrix, size))
            if kernel and term.kernel:
                check_weight_count(self.name, len(matrix), term.kernel.weights[0].size)
                kernel = compose(kernel, term.kernel)
            assert kernel
            kernels.append((term.source, kernel))
        return self._result(kernels, matrix @ x.constant)

    def convolve(self, x: Sum, kernel: Kernel) -> Sum:
        self.note_shape(kernel.view)
        if self._is_transposed(x, kernel.view, kernel.size):
            weights = kernel.weights.swapaxes(2, 3)
            kernel = replace(
                _transposed(kernel), view=_transposed_view(kernel.view), weights=weights
            )
        for form in self._forms(self._stored.get(x, x), kernel):
            if (kernels := self._composed(form, kernel)) is not None:
                return self._result(kernels, kernel.apply(form.constant[None])[0])
        self._check_expansion(math.prod(kernel.shape), len(x))
        return self.linear(x, kernel.matrix())

    def max_pool(self, x: Sum, view: MapShape, pool: Pool) -> Sum:
        self.note_shape(view)
        if self._is_transposed(x, view, pool.size):
            view, pool = _transposed_view(view), _transposed(pool)
        size = view[0] * math.prod(pool.size)
        if not x.terms:
            return Sum((), np.zeros(size))
        pools_spikes = self.is_binary(x) and not x.constant.any()
        x = self._stored.get(x, x)
        # A positive scale and a shift of each channel can follow the pool, and fold into readers.
        scales, shifts = np.ones(view[0]), np.zeros(view[0])
        if len(x.terms) == 1 and not (term := x.terms[0]).kernel and term.index.min() != ABSENT:
            gains, offsets = (each.reshape(view[0], -1) for each in (term.scale, x.constant))
            if not (np.ptp(gains, axis=1).any() or np.ptp(offsets, axis=1).any()):
                scales, shifts = np.abs(gains[:, 0]), offsets[:, 0]
                signs = np.where(term.scale < 0, -1.0, 1.0)
                x = Sum((replace(term, scale=signs),), np.zeros(len(x)))
        pooled = self._store_shaped(x, view, pool=pool)
        pooled = pooled or self._store_shaped(self._store_convolutions(x), view, pool=pool)
        if not pooled:
            raise Unsupported(_IRREGULAR)
        if pools_spikes:
            self.binary.add(pooled.terms[0].source)
        return pooled.affine(*(each.repeat(size // view[0]) for each in (scales, shifts)))

    def operand(self, x: Sum, shape: tuple[int, ...]) -> Sum:
        """``x``, ready to be added to or joined with another sum.

        If a layer computes one of its kernels already, ``x`` is stored. Otherwise each block of a
        pre-activation network would compute all earlier blocks again.
        """
        if x not in self._stored and any(term.kernel in self._in_layers for term in x.terms):
            self._stored[x] = self._store(x, shape, rectify=False)
        return self._stored.get(x, x)

    def relu(self, x: Sum, shape: tuple[int, ...]) -> Sum:
        x = self._stored.get(x, x)
        return x if self._never_negative(x) else self._store(x, shape, rectify=True)

    def leaky_relu(self, x: Sum, shape: tuple[int, ...], slopes: Reals) -> Sum:
        """Give ``relu(x) − slopes · relu(−x)``, from a layer with a pair of channels for each."""
        x = self._stored.get(x, x)
        if self._never_negative(x):
            return x
        (term,) = self._store(x, shape, rectify=True).terms
        layer = self.layers[term.source]
        signs = np.tile([1.0, -1.0], len(layer.biases))
        kernels = (replace(k, weights=k.weights.repeat(2, axis=0)) for k in layer.kernels)
        self.layers[layer.name] = replace(
            layer,
            kernels=tuple(kernel.scaled(signs) for kernel in kernels),
            biases=layer.biases.repeat(2, axis=0) * signs[:, None, None],
        )
        positions = math.prod(layer.shape[1:])
        above = replace(term, index=term.index + term.index // positions * positions)
        below = replace(term, index=above.index + positions, scale=-slopes)
        return Sum((above, below), np.zeros(len(x)))

    def clip(self, x: Sum, shape: tuple[int, ...], low: Reals, high: Reals) -> Sum:
        """Hold each value between its bounds, of which one may be infinite."""
        x = self._stored.get(x, x)
        if self._never_negative(Sum(x.terms, np.zeros(len(x)))):
            low = np.minimum(np.maximum(low, x.constant), high)
        # Silence stands for the lower bound or, if there is none, for the upper one.
        signs, silence = np.where(low > -np.inf, 1.0, -1.0), np.where(low > -np.inf, low, high)
        signs, room = np.where(high > low, signs, 0), np.where(high > low, high - low, np.inf)
        x = x.affine(signs, -signs * silence)
        if np.isinf(room).all():
            return self.relu(x, shape).affine(signs, silence)
        stored = self._store(x, shape, rectify=True)
        if (ceilings := self._by_channel(stored, room)) is None:
            stored, ceilings = self._store_dense(x, rectify=True), room
        name = stored.terms[0].source
        self.layers[name] = replace(self.layers[name], neuron=Relu(ceilings))
        return stored.affine(signs, silence)

    def levels(self, x: Sum, shape: tuple[int, ...], quantizer: Quantizer) -> Sum:
        """Make ``x`` the potentials of a new layer, whose results count the quantizer's levels."""
        if not any(term.kernel for term in x.terms):  # The layer is named after the quantizer.
            x = replace(x, terms=tuple(replace(term, name=self.name) for term in x.terms))
        stored = self._store(x, shape, rectify=True)
        layer = self.layers[stored.terms[0].source]
        self.layers[layer.name] = replace(layer, neuron=quantizer.levels(len(layer.biases)))
        return stored

    def bounds(self, x: Sum) -> tuple[float, float]:
        """The least and the greatest of ``x``, where its layers' neurons and any pools tell it."""
        lows, highs = x.constant, x.constant
        for term in x.terms:
            layer, kernel = self.layers.get(term.source), term.kernel
            if not (layer and layer.never_negative) or (kernel and kernel.weights.min() < 0):
                return -_UNBOUNDED, _UNBOUNDED
            top = _UNBOUNDED if layer.ceilings is None else min(layer.ceilings.max(), _UNBOUNDED)
            tops = np.full((1, math.prod(layer.shape)), top)
            reach = (kernel.apply(tops) if kernel else tops)[0, term.index] * term.scale
            lows, highs = lows + np.minimum(reach, 0), highs + np.maximum(reach, 0)
        return lows.min(), highs.max()

    def neurons(self, x: Sum, shape: tuple[int, ...], dynamics: Lif) -> Sum:
        """Make ``x`` the currents of a new layer. ``dynamics`` has parameters for each value."""
        assert self._steps
        stored = self._store(x, shape, rectify=dynamics.fires)
        layer = self.layers[stored.terms[0].source]

        def by_channel(name: str, values: Reals) -> Reals:
            if (each := self._by_channel(stored, values.ravel())) is None:
                raise Unsupported(f"has a {name} that varies within a channel of a convolution")
            return each

        membranes = Membranes(dynamics.map_parameters(by_channel), self._steps)
        self.layers[layer.name] = replace(layer, neuron=membranes)
        if dynamics.fires:
            self.binary.add(layer.name)
        return stored

    def output(self, x: Sum, shape: tuple[int, ...]) -> tuple[str, float]:
        """The name of a layer that gives ``x`` in order, and the scale that its result needs."""
        term, *others = x.terms
        layer = self.layers.get(term.source)
        if layer and layer.membranes and not (others or term.kernel or x.constant.any()):
            whole = np.array_equal(term.index, np.arange(math.prod(layer.shape)))
            if whole and term.scale[0] > 0 and not np.ptp(term.scale):
                return layer.name, float(term.scale[0])
        shapes = [self._shape(term) for term in x.terms]
        shapes += [view for view, channels_last in _views(shape) if not channels_last]
        for view in shapes:
            if (
                self.is_spatial(x)
                and math.prod(view) == len(x)
                and (y := self._store_shaped(x, view))
            ):
                return y.terms[0].source, 1.0
        return self._store_dense(x, rectify=False).terms[0].source, 1.0

    def _by_channel(self, stored: Sum, values: Reals) -> Reals | None:
        """One of the ``values`` for each channel of a new layer, or None if they vary in one."""
        (term,) = stored.terms
        channels, *size = self._shape(term)
        owners, each = term.index // math.prod(size), np.full(channels, values[0])
        each[owners] = values
        return each if np.array_equal(each[owners], values) else None

    def _is_transposed(self, x: Sum, view: MapShape, size: Pair) -> bool:
        """Whether a reader takes as one row a signal that is held as one column, or the reverse."""
        shapes = [self._shape(term) for term in x.terms]
        return any(
            view[1 + axis] == size[axis] == shape[2 - axis] == 1 < shape[1 + axis]
            for axis in (0, 1)
            for shape in shapes
        )

    def _forms(self, x: Sum, reader: Kernel) -> Iterator[Sum]:
        """Forms of ``x`` that a convolution may fold into, from the fewest layers to the most."""
        # A kernel that reads a residual sum term by term would be repeated for each.
        if reader.tied or not x.overlaps:
            yield x
        if x.terms and (stored := self._store_shaped(x, reader.view)):
            self._stored[x] = stored
            yield stored
        yield self._store_convolutions(x)

    def _composed(self, x: Sum, outer: Kernel) -> list[tuple[str, Kernel]] | None:
        """Each term's source and its kernel with ``outer`` folded in, if that can be done."""
        kernels = []
        for term in x.terms:
            inner = self._as_kernel(term, outer.view)
            if not inner or not (kernel := compose(outer, inner)):
                return None
            # A bottleneck is cheaper as two layers than as their product.
            costlier = _products(kernel) > _products(inner) + _products(outer)
            if term.kernel and not (inner.tied or outer.tied) and costlier:
                return None
            kernels.append((term.source, kernel))
        return kernels

    def _result(self, kernels: list[tuple[str, Kernel]], constant: Reals) -> Sum:
        size, kernels = len(constant), combined(kernels)
        return Sum(tuple(Term.whole(s, size, kernel, self.name) for s, kernel in kernels), constant)

    def _shape(self, term: Term) -> MapShape:
        """The shape of the values that a term chooses from."""
        if term.kernel:
            return term.kernel.shape
        if term.source == INPUT:
            return self.input_view[0] if self.input_view else (self._input_size, 1, 1)
        return self.layers[term.source].shape

    def _as_kernel(self, term: Term, shape: MapShape) -> Kernel | None:
        """The term as one convolution of its source with a result of this shape, if it is one."""
        index, scale = term.index.reshape(shape), term.scale.reshape(shape)
        if term.kernel or term.source != INPUT:
            picked = selecting_kernel(index, scale, self._shape(term))
            return compose(picked, term.kernel) if picked and term.kernel else picked
        # Views with the reader's own channels come first, since others would only fit by chance.
        views = sorted(self._input_views, key=lambda view: view[0][0] != shape[0])
        for view in [self.input_view] if self.input_view else views:
            if picked := selecting_kernel(index, scale, *view):
                self.input_view = view
                return picked
        return None

    def _store_convolutions(self, x: Sum) -> Sum:
        """The same values, after each term whose kernel has a spatial result has been stored."""
        terms = []
        for term in x.terms:
            if (kernel := term.kernel) and kernel.size != (1, 1):
                size = math.prod(kernel.shape)
                alone = Sum((Term.whole(term.source, size, kernel, term.name),), np.zeros(size))
                layer = self._add_layer(alone, [(term.source, kernel)], rectify=False)
                term = Term(layer.terms[0].source, None, term.index, term.scale)
            terms.append(term)
        return Sum(tuple(terms), x.constant)

    def _never_negative(self, x: Sum) -> bool:
        return x.constant.min() >= 0 and all(
            term.source != INPUT
            and self.layers[term.source].never_negative
            and term.scale.min() >= 0
            and (not term.kernel or (term.kernel.weights.min() >= 0 and term.kernel.tied))
            for term in x.terms
        )

    def _store(self, x: Sum, shape: tuple[int, ...], *, rectify: bool) -> Sum:
        """Make ``x`` a layer: with rows and columns if it can keep them, and otherwise dense."""
        spatial = self.is_spatial(x) or (len(shape) > 1 and not any(t.kernel for t in x.terms))
        maps = self._store_as_maps(x, shape, rectify=rectify) if spatial else None
        return maps or self._store_dense(x, rectify=rectify)

    def _store_as_maps(self, x: Sum, shape: tuple[int, ...], *, rectify: bool) -> Sum | None:
        """Try to store ``x`` with the rows and columns of one of its terms, or of ``shape``."""
        self.note_shape(shape)
        orders = [
            (self._shape(term), np.argsort(term.index, kind="stable"))
            for term in x.terms
            if math.prod(self._shape(term)) == len(x) and self._shape(term)[1:] != (1, 1)
        ]
        for view, channels_last in _views(shape):
            order = np.arange(len(x))
            orders.append((view, order.reshape(-1, view[0]).T.ravel() if channels_last else order))
        for view, order in orders:
            if stored := self._store_shaped(x.select(order), view, rectify=rectify):
                return stored.select(np.argsort(order, kind="stable"))
        return None

    def _store_shaped(
        self, x: Sum, shape: MapShape, *, rectify: bool = False, pool: Pool | None = None
    ) -> Sum | None:
        """Store ``x`` as a layer of this ``shape``, if each term is a convolution that gives it."""
        kernels = []
        for term in x.terms:
            if not (kernel := self._as_kernel(term, shape)):
                return None
            kernels.append((term.source, kernel))
        return self._add_layer(x, kernels, rectify=rectify, pool=pool)

    def _store_dense(self, x: Sum, *, rectify: bool) -> Sum:
        kernels: list[tuple[str, Kernel]] = []
        x = self._store_convolutions(x)
        for term in x.terms:
            shape = self._shape(term)
            size = math.prod(shape)
            if shape[1:] != (1, 1) and size * len(x) > _MAX_EXPANDED:
                raise Unsupported(_IRREGULAR)
            check_weight_count(self.name, len(x), 1 if size == len(x) else size)
            column = (len(x), 1, 1)
            kernel = selecting_kernel(
                term.index.reshape(column), term.scale.reshape(column), (size, 1, 1)
            )
            kernel = kernel or Kernel.dense(np.zeros((len(x), size)))
            kernel = compose(kernel, term.kernel) if term.kernel else kernel
            assert kernel
            kernels.append((term.source, kernel))
        return self._add_layer(x, kernels, rectify=rectify)

    def _check_expansion(self, outputs: int, inputs: int) -> None:
        if outputs * inputs > _MAX_EXPANDED:
            raise Unsupported(_IRREGULAR)
        logger.warning(
            "Layer %r %s. It becomes a dense layer of %d weights.",
            self.name,
            _IRREGULAR,
            outputs * inputs,
        )

    def _add_layer(
        self, x: Sum, kernels: list[tuple[str, Kernel]], *, rectify: bool, pool: Pool | None = None
    ) -> Sum:
        self._in_layers.update(term.kernel for term in x.terms if term.kernel)
        # The branch with the largest fan-in comes first, since the core never shifts that one.
        first = x.terms[max(range(len(kernels)), key=lambda i: kernels[i][1].fan_in)]
        kernels = sorted(combined(kernels), key=lambda branch: -branch[1].fan_in)
        stem = first.name or f"{first.source}.{'pool' if pool else 'copy'}"
        if self._steps and len(x.terms) > 1 and not any(term.kernel for term in x.terms):
            stem = f"{x.terms[0].source}.{'gate' if rectify else 'sum'}"
        name, uses = stem, 1
        while name in self.layers or name == INPUT:
            uses += 1
            name = f"{stem}_{uses}"
        self.layers[name] = layer = FloatLayer(
            name=name,
            inputs=tuple(source for source, _ in kernels),
            kernels=tuple(kernel for _, kernel in kernels),
            biases=narrow_biases(x.constant.reshape(kernels[0][1].shape)),
            pool=pool,
            neuron=Relu() if rectify or self._never_negative(x) else None,
        )
        return Sum.of(name, math.prod(layer.shape))


def _products(kernel: Kernel) -> int:
    return math.prod(kernel.shape) * kernel.fan_in


def _transposed(stencil: _Sized) -> _Sized:
    pairs = ("kernel", "stride", "dilation", "padding", "size")
    return replace(stencil, **{name: getattr(stencil, name)[::-1] for name in pairs})


def _transposed_view(view: MapShape) -> MapShape:
    return (view[0], view[2], view[1])


def _views(shape: tuple[int, ...]) -> list[View]:
    """The ways to see a tensor as channels, rows and columns, the usual one first."""
    if len(shape) == 2:
        first, second = shape
        return [((first, 1, second), False), ((second, 1, first), True), ((1, *shape), False)]
    if len(shape) == 3:
        first, second, third = shape
        return [((first, second, third), False), ((third, first, second), True)]
    return []
