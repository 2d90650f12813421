"""Looping descriptors, and the layers' places in spike memory."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikefold.network import INPUT, Encoding, Network
from spikefold.network.conv import Branch
from spikefold.network.layer import Layer
from spikefold.network.neurons import Ramp
from spikefold.program.capacity import core_for
from spikefold.program.ttfs import TtfsCapacity
from spikefold.program.ttfs.compile.loops import (
    MOST_ROUNDS,
    Entry,
    Loop,
    looped,
    rows_of,
    unrolled,
    with_repeats,
)

ENTRIES = st.builds(Entry, st.sampled_from("ab"), st.integers(-3, 3), st.integers(0, 1))
STRIDES = st.fixed_dictionaries({0: st.integers(0, 9), 1: st.integers(0, 9)})
ITEMS = st.recursive(
    ENTRIES,
    lambda items: st.builds(
        Loop, st.integers(2, 4), st.lists(items, min_size=1, max_size=3), STRIDES
    ),
    max_leaves=8,
)


def sequenced(rows):
    """What a sequencer gives, as the docstring of `loops` describes it."""
    number, cursors, firsts, left = 0, Counter(), {}, {}
    while number < len(rows):
        row = rows[number]
        yield Entry(row.descriptor, row.address + cursors[row.cursor], row.cursor)
        cursors[row.cursor] += row.stride
        firsts |= {1 << level: number for level in range(3) if row.opens >> level & 1}
        number += 1
        if row.closes and (rounds := left.pop(row.closes, row.repeats + 1)):
            number, left[row.closes] = firsts[row.closes], rounds - 1


@given(st.lists(ITEMS, min_size=1, max_size=4), st.sampled_from((2, 3)))
def test_rows_give_every_use_of_their_loops(items, levels):
    assert list(sequenced(rows_of(items, levels))) == list(unrolled(items))


@given(st.lists(ENTRIES, min_size=1, max_size=3), st.integers(1, 9), st.lists(ENTRIES, max_size=3))
def test_finding_repeats_changes_no_use(body, rounds, others):
    entries = [*others, *unrolled(looped(rounds, body, {0: 2, 1: 2})), *others]
    assert list(unrolled(with_repeats(entries))) == entries


def test_a_loop_of_too_many_rounds_is_split():
    rows = rows_of(looped(2 * MOST_ROUNDS + 1, [Entry("a")], {0: 3}), 2)
    assert [use.address for use in sequenced(rows)] == list(range(0, 6 * MOST_ROUNDS + 1, 3))
    assert len(rows) == 3


def separable(side, layers=4, channels=16):
    """Depthwise 3 × 3 convolutions and pointwise ones, in turn."""
    view, nodes, source = (channels, side, side), [], INPUT
    for number in range(layers):
        kernel, groups = ((1, 1), 1) if number % 2 else ((3, 3), channels)
        weights = np.ones((channels, channels // groups, *kernel), int)
        padding = (kernel[0] // 2,) * 2
        branch = Branch(view=view, kernel=kernel, padding=padding, groups=groups, weights=weights)
        nodes.append(
            Layer(
                **{"name": f"conv{number}", "inputs": (source,), "branches": (branch,)},
                **{"size": view[1:], "weight_bits": 4, "biases": np.zeros((channels, 1, 1), int)},
                neuron=Ramp(slopes=[9] * channels, window=15),
            )
        )
        source = nodes[-1].name
    return Network(encoding=Encoding(shape=view, window=15, low=0.0, step=1.0), nodes=tuple(nodes))


def holding(network, **sizes):
    return TtfsCapacity.holding([network], lanes=16, banks=4, run_words=4, **sizes)


@pytest.mark.parametrize("multiplies", [0, 1])
def test_a_program_does_not_grow_with_the_positions(multiplies):
    small, large = (holding(separable(side), multiplies=multiplies) for side in (12, 96))
    for rows in ("gather_rows", "play_rows", "tile_rows", "pattern_rows", "neuron_rows"):
        assert getattr(large, rows) == getattr(small, rows)


@pytest.mark.parametrize("multiplies", [0, 1])
def test_a_program_does_not_grow_with_the_channels(multiplies):
    small, large = (holding(separable(6, channels=n), multiplies=multiplies) for n in (64, 256))
    for rows in ("gather_rows", "play_rows", "tile_rows"):
        assert getattr(large, rows) == getattr(small, rows)


def test_a_layer_is_written_over_the_words_that_it_has_read():
    """The sample is kept whole. Seven hidden layers then share little more than one's words."""
    capacity = holding(separable(24, layers=8))
    assert capacity.hidden_rows <= 1.2 * capacity.input_rows


def test_a_core_with_short_biases_refuses_long_ones():
    network = separable(6, layers=1)
    core = core_for(holding(network, spared_bias_bits=6))
    for bias, shortfalls in ((-(1 << 15), []), (1 << 15, ["17 bits a bias, and the core has 16"])):
        layer = replace(network.nodes[0], biases=np.full((16, 1, 1), bias))
        found = core.shortfalls(replace(network, nodes=(layer,)))
        assert found == [f"it needs {shortfall}" for shortfall in shortfalls]


def test_a_depthwise_layer_runs_a_channel_to_a_lane():
    network = separable(12, layers=2)
    core = core_for(holding(network, multiplies=1, spread_words=4))
    assert core.schedule(network).routines[0].weight_rows == 9
    assert core.layer_cycles(network)["conv0"] < 1.15 * 9 * 12 * 12
