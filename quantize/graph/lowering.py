"""Decides which values need a layer, and folds every linear operation into those layers' kernels.

Values are `Sum`s over the layers made so far. To *store* a sum is to make a layer that computes it.
A value is *spatial* if it has more than one row or column.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from spikefold.network import INPUT
from spikefold.network.conv import Pair, Pool
from spikefold.network.output import MapOrder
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
from spikefold.quantize.graph.limits import MAX_EXPANDED, check_weight_count
from spikefold.quantize.graph.neurons import Membranes, Relu
from spikefold.quantize.graph.phases import (
    WHOLE,
    Edge,
    Part,
    Placement,
    Polyphase,
    polyphase,
    pool_groups,
)
from spikefold.quantize.graph.refusals import Unsupported
from spikefold.quantize.graph.simplify import View, narrow_biases
from spikefold.quantize.graph.sums import Sum, Term

logger = logging.getLogger(__name__)

_Sized = TypeVar("_Sized", Kernel, Pool)

_MOST_COMPARED = 16  # The most maps whose maximum is taken, at one layer for each.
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
        self._map_shapes: dict[MapShape, None] = {}  # Those that spatial operations have given.
        self._parts: dict[tuple[str, Kernel | None, Edge], str] = {}  # The layers that hold these.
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
            if self._is_bottleneck(term, len(matrix)):
                term = replace(term, source=self._layer_of(term), kernel=None)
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
        self._map_shapes[kernel.shape] = None
        x = self._dense_as_maps(self._stored.get(x, x), kernel.view)
        if self._is_regular(x, kernel.view):
            for form in self._forms(x, kernel):
                if (kernels := self._composed(form, kernel)) is not None:
                    return self._result(kernels, kernel.apply(form.constant[None])[0])
        if x.overlaps and not kernel.tied:
            self._stored[x] = x = self._store_in_phases(x, [(kernel.view, False)]) or x
        if plan := self._polyphase(x, kernel):
            constant = plan.held(kernel.apply(x.constant[None])[0])
            result = self._result(list(map(self._branch, plan.parts)), constant)
            return result.select(plan.order.places())
        self._check_expansion(math.prod(kernel.shape), len(x))
        return self.linear(x, kernel.matrix())

    def as_maps(self, x: Sum, view: MapShape, grown: MapShape) -> Sum:
        """Make ``x`` ready to be upsampled from maps shaped ``view`` to maps shaped ``grown``."""
        self.note_shape(view)
        self._map_shapes[grown] = None
        x = self._dense_as_maps(self._stored.get(x, x), view)
        self._is_regular(x, view)  # This settles the input's layout while that is easy to see.
        # A sum of several branches is cheaper to store at the old size.
        if x.overlaps and (stored := self._store_as_maps(x, view, rectify=False)):
            self._stored[x] = x = stored
        return x

    def max_pool(self, x: Sum, view: MapShape, pool: Pool) -> Sum:
        self.note_shape(view)
        if self._is_transposed(x, view, pool.size):
            view, pool = _transposed_view(view), _transposed(pool)
        size = view[0] * math.prod(pool.size)
        if not x.terms:
            return Sum((), np.zeros(size))
        pools_spikes = self.is_binary(x) and not x.constant.any()
        x = self._dense_as_maps(self._stored.get(x, x), view)
        self._map_shapes[view[0], *pool.size] = None
        if not self._is_regular(x, view):
            return self._max_pool_in_phases(x, view, pool)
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

    def output(self, x: Sum, shape: tuple[int, ...]) -> tuple[str, float, MapOrder | None]:
        """Name a layer that gives ``x``, with the scale and the order that its result needs."""
        term, *others = x.terms
        layer = self.layers.get(term.source)
        if layer and layer.membranes and not (others or term.kernel or x.constant.any()):
            whole = np.array_equal(term.index, np.arange(math.prod(layer.shape)))
            if whole and term.scale[0] > 0 and not np.ptp(term.scale):
                return layer.name, float(term.scale[0]), None
        shapes = [self._shape(term) for term in x.terms]
        shapes += [view for view, channels_last in _views(shape) if not channels_last]
        for view in shapes:
            if (
                self.is_spatial(x)
                and math.prod(view) == len(x)
                and (y := self._store_shaped(x, view))
            ):
                return y.terms[0].source, 1.0, None
        if self.is_spatial(x) and (plan := self._phases_of(x, self._likely_views(x, shape))):
            plain = plan.order.period == (1, 1) and not plan.order.channels_last
            return self._add_parts(x, plan).terms[0].source, 1.0, None if plain else plan.order
        return self._store_dense(x, rectify=False).terms[0].source, 1.0, None

    def _max_pool_in_phases(self, x: Sum, view: MapShape, pool: Pool) -> Sum:
        """Pool maps that no single layer can pool, since a pool never compares two channels."""
        if not (plan := self._phases_of(x, [(view, False)])):
            raise Unsupported(_IRREGULAR)
        if plan.order.period == (1, 1):
            return self.max_pool(self._add_parts(x, plan), view, pool)
        if x.overlaps or any(term.kernel for term in x.terms):
            x = self._add_parts(x, plan)
        groups = pool_groups(pool, view, plan.order.period)
        if len(groups) > _MOST_COMPARED:
            raise Unsupported(
                f"takes the maximum of upsampled maps, which needs {len(groups) - 1} layers here, "
                f"and the limit is {_MOST_COMPARED - 1}: pool before the upsampling, or average"
            )
        rivals = [
            self.max_pool(x.select(places.ravel()), places.shape, rest)
            if rest
            else x.select(places.ravel())
            for places, rest in groups
        ]
        while len(rivals) > 1:  # max(a, b) = a + relu(b − a)
            first, second, *rivals = rivals
            lead = second + first.affine(-np.ones(1), np.zeros(1))
            lead = replace(lead, terms=tuple(replace(t, name=self.name) for t in lead.terms))
            rivals.append(first + self._store(lead, (view[0], *pool.size), rectify=True))
        return rivals[0]

    def _is_regular(self, x: Sum, shape: MapShape) -> bool:
        """Whether each term only pads, crops, strides or chooses channels, as maps of ``shape``."""
        return all(self._selection(term, shape) for term in x.terms)

    def _is_bottleneck(self, term: Term, outputs: int) -> bool:
        """Whether a term is a narrow code of some maps, which a matrix would widen again."""
        if not term.kernel or self._source_shape(term.source)[1:] == (1, 1):
            return False
        width, inputs = len(term.kernel.weights), term.kernel.weights[0].size
        return outputs * inputs > 2 * width * (inputs + outputs)

    def _dense_as_maps(self, x: Sum, view: MapShape) -> Sum:
        """Give rows and columns to a dense result that is viewed as maps, as a decoder's first is.

        The matrix becomes a kernel as large as the maps, of which each position reads one tap.
        """
        if view[1:] == (1, 1):
            return x
        terms = []
        for term in x.terms:
            layer = None if term.kernel else self.layers.get(term.source)
            source, kernel = term.source, term.kernel
            if layer and layer.dense and layer.treats_channels_alike:
                (source,), (kernel,) = layer.inputs, layer.kernels
            scales = term.scale.reshape(view[0], -1)
            if (
                not (kernel and kernel.flat and self._source_shape(source)[1:] == (1, 1))
                or len(np.unique(term.index[term.index != ABSENT])) < len(x)
                or (layer and np.ptp(scales, axis=1).any())
            ):
                terms.append(term)
                continue
            if source == INPUT:
                self.input_view = (kernel.view, False)
            matrix = kernel.matrix()[term.index]
            if not layer:
                kernel = Kernel.spreading(matrix * term.scale[:, None], view)
                terms.append(Term.whole(source, len(x), kernel, term.name))
                continue
            name, neuron = self._free_name(f"{layer.name}.maps"), layer.neuron
            if isinstance(neuron, Relu) and neuron.ceilings is not None:
                neuron = replace(neuron, ceilings=neuron.ceilings[: view[0]])
            self.layers[name] = replace(
                layer,
                name=name,
                kernels=(Kernel.spreading(matrix, view),),
                biases=narrow_biases(layer.biases.ravel()[term.index].reshape(view)),
                neuron=neuron,
            )
            terms.append(Term(name, None, np.arange(len(x)), term.scale))
        return x if tuple(terms) == x.terms else Sum(tuple(terms), x.constant)

    def _polyphase(self, x: Sum, reader: Kernel) -> Polyphase | None:
        """Plan a convolution of maps that were upsampled, or whose edges are special."""
        placements = []
        for term in x.terms:
            views = self._source_views(term, reader.view[0])
            if not (
                found := next(
                    filter(None, map(partial(Placement.of, term, reader.view), views)), None
                )
            ):
                return None
            if term.source == INPUT and not term.kernel:
                self.input_view = found.source
            placements.append(found)
        return polyphase(placements, reader, self.name)

    def _phases_of(self, x: Sum, views: list[View]) -> Polyphase | None:
        """Plan a layer that holds ``x``, as the first of these views in which it has a pattern."""
        for view, channels_last in views:
            places = MapOrder(maps=view, channels_last=channels_last).places()
            if plan := self._polyphase(x.select(np.argsort(places)), Kernel.copying(view)):
                return plan._replace(order=replace(plan.order, channels_last=channels_last))
        return None

    def _likely_views(self, x: Sum, shape: tuple[int, ...]) -> list[View]:
        """List the ways in which ``x`` may be maps. Shapes that some maps have had come first."""
        known = [
            (view, channels_last)
            for view in reversed(self._map_shapes)
            for channels_last in (False, True)
            if math.prod(view) == len(x) and view[1:] != (1, 1)
        ]
        own = _views(shape)[:2]
        return list(dict.fromkeys([*(view for view in own if view in known), *known, *own]))

    def _store_in_phases(self, x: Sum, views: list[View], *, rectify: bool = False) -> Sum | None:
        plan = self._phases_of(x, views)
        return self._add_parts(x, plan, rectify=rectify) if plan else None

    def _add_parts(self, x: Sum, plan: Polyphase, *, rectify: bool = False) -> Sum:
        """Store ``x`` as ``_phases_of`` has planned it."""
        constant = x.constant[np.argsort(replace(plan.order, period=(1, 1)).places())]
        kernels, terms = list(map(self._branch, plan.parts)), [part.term for part in plan.parts]
        held = replace(x, constant=plan.held(constant))
        stored = self._add_layer(held, kernels, rectify=rectify, terms=terms)
        return stored.select(plan.order.places())

    def _branch(self, part: Part) -> tuple[str, Kernel]:
        """Give a part's source and kernel, after making any layer that it needs."""
        term = part.term
        if part.edge != WHOLE:
            return self._layer_of(term, part), part.kernel
        if not term.kernel:
            return term.source, part.kernel
        folded = _folded(part.kernel, term.kernel)
        return (term.source, folded) if folded else (self._layer_of(term), part.kernel)

    def _layer_of(self, term: Term, part: Part | None = None) -> str:
        """Name a layer that holds all that the term chooses from, or only the part's edge of it."""
        key = term.source, term.kernel, part.edge if part else WHOLE
        if key not in self._parts:
            kernel, name = term.kernel, term.name
            if part:
                cut = part.cutting_kernel()
                kernel = compose(cut, kernel) if kernel else cut
                name = f"{name if term.kernel else term.source}.edge"
            assert kernel
            size = math.prod(kernel.shape)
            whole = Term.whole(term.source, size, term.kernel, name)
            layer = self._add_layer(Sum((whole,), np.zeros(size)), [(term.source, kernel)])
            self._parts[key] = layer.terms[0].source
        return self._parts[key]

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
            if not inner or not (kernel := (_folded if term.kernel else compose)(outer, inner)):
                return None
            kernels.append((term.source, kernel))
        return kernels

    def _result(self, kernels: list[tuple[str, Kernel]], constant: Reals) -> Sum:
        size, kernels = len(constant), combined(kernels)
        return Sum(tuple(Term.whole(s, size, kernel, self.name) for s, kernel in kernels), constant)

    def _shape(self, term: Term) -> MapShape:
        """The shape of the values that a term chooses from."""
        return term.kernel.shape if term.kernel else self._source_shape(term.source)

    def _source_shape(self, name: str) -> MapShape:
        if name == INPUT:
            return self.input_view[0] if self.input_view else (self._input_size, 1, 1)
        return self.layers[name].shape

    def _source_views(self, term: Term, channels: int) -> list[View]:
        """List the layouts that a term's values may have. Only the input's can be in doubt."""
        if term.kernel or term.source != INPUT:
            return [(self._shape(term), False)]
        # Views with the reader's own channels come first, since others would only fit by chance.
        views = sorted(self._input_views, key=lambda view: view[0][0] != channels)
        return [self.input_view] if self.input_view else views

    def _as_kernel(self, term: Term, shape: MapShape) -> Kernel | None:
        """The term as one convolution of its source with a result of this shape, if it is one."""
        picked = self._selection(term, shape)
        return compose(picked, term.kernel) if picked and term.kernel else picked

    def _selection(self, term: Term, shape: MapShape) -> Kernel | None:
        """The term's index and scale as a kernel of one tap, if they are one."""
        index, scale = term.index.reshape(shape), term.scale.reshape(shape)
        for view in self._source_views(term, shape[0]):
            if picked := selecting_kernel(index, scale, *view):
                if term.source == INPUT and not term.kernel:
                    self.input_view = view
                return picked
        return None

    def _store_convolutions(self, x: Sum) -> Sum:
        """The same values, after each term whose kernel has a spatial result has been stored."""
        terms = []
        for term in x.terms:
            if term.kernel and term.kernel.size != (1, 1):
                term = Term(self._layer_of(term), None, term.index, term.scale)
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
        if not self.is_spatial(x):
            return None
        if repeats := x.repeats():  # Values that are only repeated need one neuron, not several.
            originals, places = repeats
            if stored := self._store_as_maps(x.select(originals), (), rectify=rectify):
                return stored.select(places)
        return self._store_in_phases(x, self._likely_views(x, shape), rectify=rectify)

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
            if shape[1:] != (1, 1) and size * len(x) > MAX_EXPANDED:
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
        if outputs * inputs > MAX_EXPANDED:
            raise Unsupported(_IRREGULAR)
        logger.warning(
            "Layer %r %s. It becomes a dense layer of %d weights.",
            self.name,
            _IRREGULAR,
            outputs * inputs,
        )

    def _add_layer(
        self,
        x: Sum,
        kernels: list[tuple[str, Kernel]],
        *,
        rectify: bool = False,
        pool: Pool | None = None,
        terms: Sequence[Term] = (),
    ) -> Sum:
        """``terms`` gives each kernel's term, if they are not simply those of ``x``."""
        self._in_layers.update(term.kernel for term in x.terms if term.kernel)
        # The branch with the largest fan-in comes first, since the core never shifts that one.
        first = (terms or x.terms)[max(range(len(kernels)), key=lambda i: kernels[i][1].fan_in)]
        kernels = sorted(combined(kernels), key=lambda branch: -branch[1].fan_in)
        stem = first.name or f"{first.source}.{'pool' if pool else 'copy'}"
        if self._steps and len(x.terms) > 1 and not any(term.kernel for term in x.terms):
            stem = f"{x.terms[0].source}.{'gate' if rectify else 'sum'}"
        name = self._free_name(stem)
        self.layers[name] = layer = FloatLayer(
            name=name,
            inputs=tuple(source for source, _ in kernels),
            kernels=tuple(kernel for _, kernel in kernels),
            biases=narrow_biases(x.constant.reshape(kernels[0][1].shape)),
            pool=pool,
            neuron=Relu() if rectify or self._never_negative(x) else None,
        )
        return Sum.of(name, math.prod(layer.shape))

    def _free_name(self, stem: str) -> str:
        name, uses = stem, 1
        while name in self.layers or name == INPUT:
            uses += 1
            name = f"{stem}_{uses}"
        return name


def _folded(outer: Kernel, inner: Kernel) -> Kernel | None:
    """One kernel for both, unless they are a bottleneck, which is cheaper as two layers."""
    kernel = compose(outer, inner)
    costlier = kernel and _products(kernel) > _products(inner) + _products(outer)
    return None if costlier and not (inner.tied or outer.tied) else kernel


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
