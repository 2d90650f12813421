"""Real pyserial, on a pseudo-terminal with the virtual board behind it."""

import errno
import os
import termios

import pytest
import serial
from numpy.testing import assert_array_equal

from spikefold.host import BatchError, open_serial
from spikefold.host.links import uart
from spikefold.network.errors import LinkError, OptionError
from spikefold.sim.virtual import VirtualBoard
from tests.host.designs import FIRST, samples
from tests.host.terminals import terminal

X = samples(FIRST, 100)


def test_a_batch_over_a_serial_port(design):
    with terminal(VirtualBoard(design)) as port, open_serial(port, 3_000_000) as device:
        device.load(FIRST)
        assert_array_equal(device.run(X), FIRST.run(X))


def test_the_rate_is_found(design):
    with terminal(VirtualBoard(design), termios.B115200) as port, open_serial(port) as device:
        device.load(FIRST)
        assert_array_equal(device.run(X[:3]), FIRST.run(X[:3]))


def test_a_port_in_use_is_refused_until_it_is_closed(design):
    with terminal(VirtualBoard(design)) as port:
        with open_serial(port) as device, pytest.raises(LinkError, match="in use by another"):
            open_serial(port)
        with pytest.raises(LinkError, match="is closed"):
            device.load(FIRST)
        open_serial(port).close()


def test_a_port_that_vanishes_is_one_clear_error(design):
    with terminal(VirtualBoard(design)) as port:
        device = open_serial(port)
        device.load(FIRST)
    with device, pytest.raises(BatchError, match="has failed"):
        device.run(X)


@pytest.mark.parametrize("baud", [None, 115_200])
def test_a_silent_port_is_one_clear_error_and_is_left_closed(baud, monkeypatch):
    monkeypatch.setattr(uart, "_SLACK_SECONDS", 0.01)
    with terminal() as port:
        with pytest.raises(LinkError, match=f"{port} does not answer.*spikefold flash"):
            open_serial(port, baud)
        serial.Serial(port, exclusive=True).close()


def test_what_is_no_port_is_one_clear_error_and_is_not_written(tmp_path):
    with pytest.raises(LinkError, match="does not exist"):
        open_serial(str(tmp_path / "ttyUSB9"))
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(LinkError, match="cannot be opened as a serial port"):
        open_serial(str(notes))
    assert notes.read_text() == "mine"


def test_a_port_that_is_not_permitted_names_the_group(monkeypatch, tmp_path):
    def refuse(*_):  # File modes do not stop root, who often runs the tests.
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(LinkError, match="dialout"):
        patch.setattr(os, "open", refuse)
        open_serial(str(tmp_path / "ttyUSB0"))


def test_a_rate_below_one_is_refused(tmp_path):
    with pytest.raises(OptionError, match="above 0"):
        open_serial(str(tmp_path / "ttyUSB0"), 0)
