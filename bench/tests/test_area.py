import numpy as np
import pytest

from bench import area


def test_the_fit_finds_the_costs_behind_many_designs_and_keeps_an_unused_parts():
    amounts = np.random.default_rng(0).uniform(0, 1000, (4000, 4)) * [1, 1, 1, 0]
    fitted = area.fit(amounts, amounts @ [2.0, 0.5, 7.0, 1.0], present=np.array([1.0, 1, 1, 9]))
    assert fitted == pytest.approx([2, 0.5, 7, 9], rel=0.05)


def test_no_part_gets_a_negative_cost():
    amounts = np.array(100 * [[10.0, 1], [10, 5], [10, 9]])
    fitted = area.fit(amounts, amounts @ [3.0, -1.0], present=np.ones(2))
    assert fitted[0] > 0 == fitted[1]


def test_the_shipped_numbers_are_within_a_tenth_of_every_built_design():
    for (family, core), entries in area.grouped().items():
        amounts, luts, present = area.measurements(family, core, entries)
        assert (amounts @ present) == pytest.approx(luts, rel=0.1)
