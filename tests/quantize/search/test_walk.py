import numpy as np
import pytest

from spikefold.quantize.judging.standard import Rank
from spikefold.quantize.search.costs import Choice
from spikefold.quantize.search.walk import cheapest

CHOICES = [Choice(np.zeros(1), 1.02**n, 0.9**n) for n in range(60)]


def walk(ratio):
    """Return the ratio of the choice that is found, its index, and the number of trials."""
    tried = []

    def rank(index):
        tried.append(index)
        return Rank(ratio(CHOICES[index].error) > 1, ratio(CHOICES[index].error))

    index = cheapest(CHOICES, rank)
    assert len(set(tried)) == len(tried)
    return ratio(CHOICES[index].error), index, len(tried)


@pytest.mark.parametrize("power", [0.5, 1])
@pytest.mark.parametrize("first", [1.05, 1.5, 3, 8, 20])
def test_a_few_trials_end_just_within_the_limit(first, power):
    ratio, _, trials = walk(lambda error: first * error**power)
    assert 0.7 <= ratio <= 1 and trials <= 6


def test_the_first_choice_is_kept_if_it_passes():
    assert walk(lambda error: error)[1:] == (0, 1)


def test_if_nothing_passes_bits_that_hardly_help_are_left_out():
    ratio, index, _ = walk(lambda error: 1.5 + 3 * error)
    assert ratio < 1.1 * 1.51 and index < 45
    assert walk(lambda error: 9)[1] == 0
