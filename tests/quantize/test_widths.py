import pytest

from spikefold.network.errors import OptionError
from spikefold.quantize.widths import Widths, allowed_widths, cheapest_widths


@pytest.mark.parametrize(
    ("shortfall", "chosen", "expected"),
    [
        (lambda w, t: 1, (None, None), (4, 4)),
        (lambda w, t: 2 * (w < 7 and t < 5), (None, None), (7, 4)),
        (lambda w, t: 2 * (w < 5 or t < 6), (None, None), (5, 6)),
        (lambda w, t: 2 * (w < 7 and t < 5), (3, None), (3, 5)),
        (lambda w, t: 2 * (w < 6), (None, 2), (6, 2)),
        (lambda w, t: 9, (2, 1), (2, 1)),
        # If no widths meet the aim, bits that hardly help are not added.
        (lambda w, t: 5 + 2 ** (4 - t), (2, None), (2, 5)),
    ],
)
def test_the_cheapest_widths_that_will_do(shortfall, chosen, expected):
    limits = allowed_widths(*chosen, Widths(4, 4))
    assert cheapest_widths(lambda widths: shortfall(*widths), *limits) == expected


@pytest.mark.parametrize("chosen", [(1, None), (9, 4), (None, 0), (4, 9), (4.5, 4), ("4", 4)])
def test_illegal_widths(chosen):
    with pytest.raises(OptionError, match=r"must be from [12] to 8"):
        allowed_widths(*chosen, Widths(4, 4))
