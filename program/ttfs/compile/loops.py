"""The loops in a list of descriptors, which keep a program from growing with a layer's positions.

The outermost loop goes down a layer's rows, and the next one along a row. Some cores have a third,
through the channels. A descriptor's address is its own field plus an offset, and each use of the
descriptor adds its ``stride`` to that offset. Branches that move at different rates have separate
offsets, which are called cursors. All cursors return to 0 when a layer ends.

A loop through the channels also moves a row of weights or of neurons. One number here stands for
both the address and that row: see :func:`with_row`.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from spikefold.program.ttfs.capacity import REPEAT_BITS

MOST_ROUNDS = (1 << REPEAT_BITS) + 1
"""A loop's ``repeats`` field holds its rounds less two."""

_ROW_UNIT = 1 << 32


def with_row(address: int, row: int) -> int:
    """An address and a row as one number. Sums and multiples of it act on each of the two."""
    return address + row * _ROW_UNIT


def address_and_row(both: int) -> tuple[int, int]:
    """Undo :func:`with_row`. Either part may be negative."""
    row = (both + _ROW_UNIT // 2) // _ROW_UNIT
    return both - row * _ROW_UNIT, row


class Entry(NamedTuple):
    """One use of a descriptor. In a loop, ``address`` is that of the first round."""

    descriptor: Any
    address: int = 0
    cursor: int = 0


class Loop(NamedTuple):
    rounds: int
    body: "Sequence[Entry | Loop]"
    strides: Mapping[int, int]
    """The words by which each cursor moves from one round to the next."""


Item = Entry | Loop


class Row(NamedTuple):
    """A row of descriptor memory. ``opens`` and ``closes`` have a bit for each level of loops."""

    descriptor: Any
    address: int
    cursor: int
    stride: int = 0
    opens: int = 0
    closes: int = 0
    repeats: int = 0


def looped(rounds: int, body: Sequence[Item], strides: Mapping[int, int]) -> list[Item]:
    """Items that run ``body`` so many times. A very long loop becomes several."""
    items: list[Item] = []
    for done in range(0, rounds, MOST_ROUNDS):
        moved, left = _moved(body, strides, done), min(rounds - done, MOST_ROUNDS)
        items += [Loop(left, moved, strides)] if left > 1 else moved
    return items


def in_turn(loops: Iterable[tuple[int, list[Item]]], strides: Mapping[int, int]) -> list[Item]:
    """Items that run each body so many times. A body that only goes on where the one before it
    stopped joins that one's loop."""
    joined: list[tuple[int, list[Item]]] = []
    for rounds, body in loops:
        if joined and _moved(joined[-1][1], strides, joined[-1][0]) == body:
            joined[-1] = (joined[-1][0] + rounds, joined[-1][1])
        else:
            joined.append((rounds, body))
    return [item for rounds, body in joined for item in looped(rounds, body, strides)]


def with_repeats(entries: Sequence[Entry]) -> list[Item]:
    """Loop over neighbours, or pairs of them, that differ only by a steadily growing address.

    That serves the tiles of a position, and the taps of a large average pool.
    """
    items: list[Item] = []
    first = 0
    while first < len(entries):
        for length in (1, 2):
            rounds, stride = _rounds(entries, first, length)
            if rounds > 2:
                body = entries[first : first + length]
                items += looped(rounds, body, {entries[first].cursor: stride})
                first += rounds * length
                break
        else:
            items.append(entries[first])
            first += 1
    return items


def _rounds(entries: Sequence[Entry], first: int, length: int) -> tuple[int, int]:
    """How often ``length`` entries come in a row, and how far they move each time."""
    if first + 2 * length > len(entries):
        return 1, 0
    cursor, stride = entries[first].cursor, entries[first + length].address - entries[first].address
    end = first + length
    while end < len(entries):
        before = entries[end - length]
        if before.cursor != cursor or entries[end] != (before[0], before.address + stride, cursor):
            break
        end += 1
    return (end - first) // length, stride


def _moved(items: Sequence[Item], strides: Mapping[int, int], rounds: int) -> Sequence[Item]:
    """The items as they are so many rounds later."""
    if not rounds:
        return items
    return [
        Loop(item.rounds, _moved(item.body, strides, rounds), item.strides)
        if isinstance(item, Loop)
        else Entry(item[0], item.address + rounds * strides.get(item.cursor, 0), item.cursor)
        for item in items
    ]


def unrolled(items: Sequence[Item]) -> Iterator[Entry]:
    """Every use of a descriptor, in order."""
    for item in items:
        if isinstance(item, Loop):
            for done in range(item.rounds):
                yield from unrolled(_moved(item.body, item.strides, done))
        else:
            yield item


def rows_of(items: Sequence[Item], levels: int) -> list[Row]:
    """The rows of memory from which a sequencer gives the same as :func:`unrolled`."""
    rows: list[Row] = []
    _add_rows(items, levels - 1, rows, Counter())
    return rows


def _add_rows(
    items: Sequence[Item], level: int, rows: list[Row], offsets: Counter[Hashable]
) -> dict[int, int]:
    """Returns, for each cursor, the last of the rows that is outside all of the items' loops."""
    outside = {}
    for item in items if level >= 0 else unrolled(items):
        if isinstance(item, Entry):
            outside[item.cursor] = len(rows)
            rows.append(Row(item.descriptor, item.address - offsets[item.cursor], item.cursor))
            continue
        first, before = len(rows), offsets.copy()
        movers = _add_rows(_ending_in_entries(item.body), level - 1, rows, offsets)
        for cursor, row in movers.items():
            stride = item.strides.get(cursor, 0)
            rows[row] = rows[row]._replace(stride=stride - (offsets[cursor] - before[cursor]))
            offsets[cursor] = before[cursor] + item.rounds * stride
        rows[first] = rows[first]._replace(opens=rows[first].opens | 1 << level)
        rows[-1] = rows[-1]._replace(closes=1 << level, repeats=item.rounds - 2)
    return outside


def _ending_in_entries(body: Sequence[Item]) -> list[Item]:
    """Take the last round out of the inner loops where an outer loop needs a row of its own.

    It needs one to close on, and one for each cursor, which moves that cursor to the next round.
    """
    items: list[Item] = []
    cursors_outside: set[int] = set()
    for item in reversed(body):
        if isinstance(item, Entry):
            items.append(item)
            cursors_outside.add(item.cursor)
        elif {entry.cursor for entry in unrolled(item.body)} <= cursors_outside:
            items.append(item)
        else:
            last_round = _ending_in_entries(_moved(item.body, item.strides, item.rounds - 1))
            items += reversed([*looped(item.rounds - 1, item.body, item.strides), *last_round])
            cursors_outside |= {entry.cursor for entry in unrolled(last_round)}
    return items[::-1]
