"""Finds the convolutions that read upsampled maps, and maps whose edges differ from their middle.

A core's convolution cannot make a map larger. So a map that is s times as large is held in
*polyphase* form, as s·s times the channels at the old size. Row y is then row ⌊y / s⌋ of the
channels of *phase* y mod s, and s is the *period*. `MapOrder` describes that form.

A convolution also has the same weights everywhere. Where a row or a column needs other weights, as
at the border of a bilinear upsampling, that *edge* is copied to a layer of its own. One more branch
then reads it with the difference in the weights, and finds only padding everywhere else.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from spikefold.network.conv import Pair, Pool
from spikefold.network.output import MapOrder
from spikefold.quantize.graph.kernels import ABSENT, Indices, Kernel, MapShape, Reals
from spikefold.quantize.graph.limits import check_weight_count
from spikefold.quantize.graph.simplify import View
from spikefold.quantize.graph.sums import Term

Edge = tuple[int | None, int | None]
"""One row and one column of some maps. None stands for all rows, or for all columns."""
WHOLE: Edge = (None, None)

_MOST_EDGES = 4  # Along one axis. Each costs layers, and so does each crossing of two.
_MOST_ODD_KINDS = 6
"""Maps may have this many kinds of row that do not repeat with the period."""


class _Tap(NamedTuple):
    """What one tap of a convolution reads in its source, along one axis and for one phase.

    ``kind`` is the kind of row that it reads, and ``sign`` is −1 if it takes a weight away again.
    """

    phase: int
    tap: int
    kind: int
    offset: int
    """Where it reads the source for the first position of the result."""
    sign: int


@dataclass(frozen=True)
class _Axis:
    """Where a term's rows lie in its source. The same class serves for the columns."""

    places: Indices
    """The source's row for each row, or ``ABSENT``."""
    kinds: Indices
    """Rows of one kind take the same channels of the source, with the same scales."""
    length: int
    """The number of rows in the source."""

    def repeat(self) -> Pair:
        """Guess the period after which the rows repeat, and how far they then are in the source.

        Any guess gives the right values. A poor one only needs more edges.
        """
        first, last = np.flatnonzero(self.places != ABSENT)[[0, -1]]
        places, kinds = self.places[first : last + 1], self.kinds[first : last + 1]
        best, least_cost = (1, 1), len(places) + 1
        for period in range(1, min(len(places) // 2 + 2, len(places))):
            if period >= least_cost:
                break
            alike, steps = kinds[period:] == kinds[:-period], places[period:] - places[:-period]
            if (forward := steps[alike & (steps > 0)]).size:
                step = int(np.bincount(forward).argmax())
                fits = alike & ((steps == step) | (places[period:] == ABSENT))
                if (cost := period + np.count_nonzero(~fits)) < least_cost:
                    best, least_cost = (period, step), int(cost)
        return best

    def taps(self, reads: Indices, period: int, stride: int) -> dict[int | None, list[_Tap]]:
        """Turn the ``[outputs, taps]`` rows that a reader takes into taps on the source.

        The taps are listed by the edge that they read, or under None if they read all rows.
        """
        reads = np.clip(reads, -1, len(self.places))
        places, kinds = (np.append(each, ABSENT)[reads] for each in (self.places, self.kinds))
        found = defaultdict[int | None, list[_Tap]](list)
        for phase, tap in np.ndindex(period, reads.shape[1]):
            own_places, own_kinds = places[phase::period, tap], kinds[phase::period, tap]
            starts, present = np.arange(len(own_places)) * stride, own_places != ABSENT
            pairs = np.stack([own_kinds, own_places - starts], axis=1)
            for kind, offset in np.unique(pairs[present], axis=0).tolist():
                rows = starts + offset
                inside = (rows >= 0) & (rows < self.length)
                wanted = inside & (own_kinds == kind) & (own_places == rows)
                # A tap that most outputs want reads all rows, and the others take it away again.
                if usual := 2 * wanted.sum() > inside.sum():
                    found[None].append(_Tap(phase, tap, kind, offset, 1))
                for output in np.flatnonzero(inside & (wanted != usual)).tolist():
                    sign = -1 if usual else 1
                    found[int(rows[output])].append(_Tap(phase, tap, kind, -output, sign))
        return found


@dataclass(frozen=True, eq=False)
class Placement:
    """A term, seen as maps whose rows and columns come from those of its source."""

    term: Term
    source: View
    axes: tuple[_Axis, _Axis]
    channels: Indices
    """The source's channel, or ``ABSENT``, as ``[channels, kinds of row, kinds of column]``."""
    scales: Reals

    @classmethod
    def of(cls, term: Term, shape: MapShape, source: View) -> Self | None:
        """See the term as maps of this ``shape``. Return None if they follow no pattern."""
        (depth, *size), channels_last = source
        index = term.index.reshape(shape)
        if not (present := index != ABSENT).any():
            return None
        if channels_last:
            *places, channels = np.unravel_index(index.clip(0), (*size, depth))
        else:
            channels, *places = np.unravel_index(index.clip(0), (depth, *size))
        channels = np.where(present, channels, ABSENT)
        scales = np.where(present, term.scale.reshape(shape), 0)
        axes, examples = [], []
        for axis, length in enumerate(size):
            lines = np.where(present, places[axis], ABSENT).max(axis=(0, 2 - axis), keepdims=True)
            if ((places[axis] != lines) & present).any():
                return None
            slabs = np.moveaxis(np.stack([channels, scales]), 2 + axis, 0)
            seen: dict[bytes, int] = {}
            kinds = np.array([seen.setdefault(slab.tobytes(), len(seen)) for slab in slabs])
            axes.append(_Axis(lines.ravel(), kinds, length))
            if len(seen) > axes[-1].repeat()[0] + _MOST_ODD_KINDS:
                return None
            examples.append(np.unique(kinds, return_index=True)[1])
        chosen = np.ix_(np.arange(shape[0]), *examples)
        return cls(term, source, (axes[0], axes[1]), channels[chosen], scales[chosen])


_Reading = tuple[Placement, list[_Tap], list[_Tap]]
"""A term, with the taps that read it along the rows and along the columns."""


class Part(NamedTuple):
    """One branch: a kernel that reads an edge of what ``term`` chooses from, or the whole of it."""

    term: Term
    source: View
    edge: Edge
    kernel: Kernel

    def cutting_kernel(self) -> Kernel:
        """Return the kernel that copies the edge out of the source."""
        (view, channels_last), (row, column) = self.source, self.edge
        return replace(
            Kernel.copying(view),
            padding=(-(row or 0), -(column or 0)),
            channels_last=channels_last,
            size=self.kernel.view[1:],
        )


class Polyphase(NamedTuple):
    """A convolution as a sum of parts, whose result is held in the given order."""

    order: MapOrder
    parts: list[Part]

    def held(self, values: Reals) -> Reals:
        """Put one sample's values in the result's order, with the channels first.

        If the period does not divide the maps, the places beyond them repeat the ones before.
        """
        (channels, *size), period = self.order.maps, self.order.period
        maps = values.reshape(self.order.maps)
        for axis, (length, step) in enumerate(zip(size, period, strict=True)):
            places = np.arange(length + -length % step)
            maps = maps.take(np.where(places < length, places, places - step), axis=1 + axis)
        phases = maps.reshape(channels, -1, period[0], maps.shape[2] // period[1], period[1])
        return phases.transpose(0, 2, 4, 1, 3).ravel()


def polyphase(placements: Sequence[Placement], reader: Kernel, name: str) -> Polyphase | None:
    """Apply ``reader`` to the sum of the terms, or return None if that needs too many edges.

    ``name`` is the reader's, for an error.
    """
    repeats = [[axis.repeat() for axis in placement.axes] for placement in placements]
    down, across = (
        min(math.lcm(*(own[n][0] // math.gcd(own[n][0], step) for own in repeats)), reader.size[n])
        for n, step in enumerate(reader.stride)
    )
    order = MapOrder(maps=reader.shape, period=(down, across))
    readings = defaultdict[tuple[object, Edge, Pair], list[_Reading]](list)
    for placement, own in zip(placements, repeats, strict=True):
        strides, taps = [], []
        for n, (axis, (period, step)) in enumerate(zip(placement.axes, own, strict=True)):
            moves = order.layer_shape[1 + n] > 1
            strides.append(order.period[n] * reader.stride[n] * step // period if moves else 1)
            reads = reader.positions(n, np.arange(reader.size[n]))
            taps.append(axis.taps(reads, order.period[n], strides[n]))
            if len(taps[n].keys() - {None}) > _MOST_EDGES:
                return None
        source = placement.term.source, placement.term.kernel
        for row, rows in taps[0].items():
            for column, columns in taps[1].items():
                stride = strides[0] if row is None else 1, strides[1] if column is None else 1
                readings[source, (row, column), stride].append((placement, rows, columns))
    parts = []
    for (_, edge, stride), group in readings.items():
        if not (kernel := _kernel(group, reader, order, edge, stride, name)):
            return None
        if kernel.weights.any():
            parts.append(Part(group[0][0].term, group[0][0].source, edge, kernel))
    return Polyphase(order, parts) if parts else None


def pool_groups(pool: Pool, view: MapShape, period: Pair) -> list[tuple[Indices, Pool | None]]:
    """Split a max-pool of maps with this period into groups of taps that lie in one phase.

    Each group has the places of its maps, and the pool that they need if it has several taps.
    """
    places = np.arange(math.prod(view)).reshape(view)
    reads = [pool.positions(axis, np.arange(size)) for axis, size in enumerate(pool.size)]
    inside = [(each >= 0) & (each < length) for each, length in zip(reads, view[1:], strict=True)]
    strides, rests = np.divmod(np.where(np.equal(pool.size, 1), period, pool.stride), period)
    if rests.any() or pool.dilation != (1, 1) or not all(each.all() for each in inside):
        # Each tap is a group. One in the padding repeats one inside, which changes no maximum.
        taps = [
            np.where(valid, each, each.max(axis=1, where=valid, initial=0, keepdims=True)).T
            for each, valid in zip(reads, inside, strict=True)
        ]
        return [(places[:, rows[:, None], columns], None) for rows, columns in product(*taps)]
    groups: list[tuple[Indices, Pool | None]] = []
    for row, column in np.ndindex(*np.minimum(period, pool.kernel)):
        rows, columns = reads[0][:, row :: period[0]], reads[1][:, column :: period[1]]
        kernel, stride = (rows.shape[1], columns.shape[1]), tuple(strides.tolist())
        maps = places[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        if kernel == (1, 1):
            groups.append((places[:, rows, columns.T], None))
        else:
            rest = Pool(kernel=kernel, stride=stride, size=pool.size)
            groups.append((maps[:, :: period[0], :: period[1]], rest))
    return groups


def _kernel(
    readings: list[_Reading], reader: Kernel, order: MapOrder, edge: Edge, stride: Pair, name: str
) -> Kernel | None:
    """Gather taps on one source into a kernel. Return None if they lie too far apart."""
    axes = []
    for lists in ([rows for _, rows, _ in readings], [columns for *_, columns in readings]):
        offsets = np.unique([tap.offset for taps in lists for tap in taps])
        gap = int(np.gcd.reduce(offsets - offsets[0])) or 1
        count = int(np.ptp(offsets)) // gap + 1
        if count > max(2, *reader.dilation) * (len(offsets) + 1):
            return None
        axes.append((count, gap, -int(offsets[0])))
    taps, gaps, padding = zip(*axes, strict=True)
    (depth, rows, columns), channels_last = readings[0][0].source
    channels = order.layer_shape[0]
    common = math.gcd(channels, depth)
    fitting = [groups for groups in range(1, common + 1) if not common % groups]
    for outputs, inputs, _, _ in _weights(readings, reader, order):
        fitting = [g for g in fitting if (outputs * g // channels == inputs * g // depth).all()]
        if len(fitting) == 1:
            break
    check_weight_count(name, channels, depth // fitting[-1] * math.prod(taps))
    weights = np.zeros((*taps, channels, depth // fitting[-1]))
    for outputs, inputs, offset, values in _weights(readings, reader, order):
        tap = tuple(np.add(offset, padding) // gaps)
        np.add.at(weights[tap], (outputs, inputs % weights.shape[3]), values)
    if reader.tied and (weights == weights[0, 0]).all():
        weights = weights[:1, :1]
    return Kernel(
        kernel=taps,
        stride=stride,
        dilation=gaps,
        padding=padding,
        view=(depth, rows if edge[0] is None else 1, columns if edge[1] is None else 1),
        channels_last=channels_last and edge == WHOLE,
        groups=fitting[-1],
        weights=np.ascontiguousarray(weights.transpose(2, 3, 0, 1)),
        size=order.layer_shape[1:],
    )


def _weights(
    readings: list[_Reading], reader: Kernel, order: MapOrder
) -> Iterator[tuple[Indices, Indices, Pair, Reals]]:
    """Yield the output and input channels, offsets and values of each pair of taps' weights."""
    count, depth = reader.weights.shape[:2]
    weights = np.broadcast_to(reader.weights, (count, depth, *reader.kernel))
    outputs, inputs = np.indices((count, depth))
    inputs += outputs * reader.groups // count * depth
    down, across = order.period
    for placement, rows, columns in readings:
        for row in rows:
            for column in columns:
                sources = placement.channels[inputs, row.kind, column.kind]
                scales = placement.scales[inputs, row.kind, column.kind] * row.sign * column.sign
                phases = (outputs * down + row.phase) * across + column.phase
                values, used = weights[:, :, row.tap, column.tap] * scales, sources != ABSENT
                yield phases[used], sources[used], (row.offset, column.offset), values[used]
