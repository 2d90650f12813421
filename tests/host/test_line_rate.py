"""Time here is simulated, so these do not depend on the machine."""

import numpy as np

from spikefold.sim.virtual.line_rate import measure_line
from tests.host.designs import FIRST, samples


def test_a_batch_fills_the_line_unless_usb_outlasts_the_slots(board_design):
    x = samples(FIRST, 1000)
    quick = measure_line(board_design, FIRST, x, round_trip=0.001)
    assert 0.95 <= quick.use <= 1
    assert 60 * 4 / 8 < quick.bytes_a_sample < 1.3 * 60 * 4 / 8  # Four bits an input.
    assert measure_line(board_design, FIRST, x[:200], round_trip=0.016).use < 0.5


def test_silent_inputs_take_almost_no_bytes(board_design):
    assert measure_line(board_design, FIRST, np.zeros((70, 60)), round_trip=0).bytes_a_sample < 10
