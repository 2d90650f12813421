"""Learning on the virtual board: equal to the golden model, whatever befalls the line."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import spikefold as sf
from spikefold.host import Device
from spikefold.network.errors import CapacityError, LinkError
from spikefold.network.spk import serialize
from spikefold.program.learning import LearningCapacity
from spikefold.program.link import LinkCapacity
from spikefold.sim.faults.lines import FaultyLine
from spikefold.sim.virtual import VirtualBoard
from tests.host.designs import FIRST, write_design
from tests.networks import random_network
from tests.plastic_networks import lessons, plastic_network, stream
from tests.spikefold.user import shell

FIXED = random_network([14, 12, 3])
PLASTIC = plastic_network([14, 12], 6, 3)
X, LABELS = stream(PLASTIC, 60)
LAW = "differential-competitive"  # It has the most state to lose.
LEARNED = sf.learn(PLASTIC, X, LABELS, law=LAW)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    capacity = LearningCapacity.holding([FIXED, PLASTIC], lanes=4, banks=2, plastic_banks=1)
    link = LinkCapacity(port_bits=64, slots=4, slot_bytes=128, result_words=32)
    return write_design(tmp_path_factory.mktemp("learning"), capacity, link)


@pytest.fixture
def wire(folder):
    return FaultyLine(VirtualBoard(folder))


@pytest.fixture
def board(wire):
    with Device(wire) as device:
        device.load(PLASTIC)
        yield device


def assert_holds(board, got, expected):
    assert serialize(got) == serialize(expected)
    assert_array_equal(board.run(X[:4]), expected.run(X[:4]))


def test_every_law_in_turn(board):
    golden = PLASTIC
    for options in lessons(PLASTIC, 30):
        golden = sf.learn(golden, **options)
        assert_holds(board, board.learn(**options), golden)
    for name, integers in board.trace(X[:4]).items():
        assert_array_equal(integers, golden.trace(X[:4])[name])


def test_the_count_wraps_round(board, wire):
    x, labels = stream(PLASTIC, 1100)
    wire.rate = 0.01
    assert_holds(board, board.learn(x, labels, law=LAW), sf.learn(PLASTIC, x, labels, law=LAW))


def test_an_ordinary_network_runs_and_gets_a_layer(board):
    board.load(FIXED)
    assert_array_equal(board.run(X), FIXED.run(X))
    with pytest.raises(CapacityError, match="100 prototypes"):
        board.learn(X, LABELS)
    assert_holds(board, board.learn(X, prototypes=5), sf.learn(FIXED, X, prototypes=5))


def test_loading_again_undoes_learning(board):
    board.learn(X, LABELS)
    board.load(PLASTIC)
    assert_holds(board, board.learn(X, LABELS, law=LAW), LEARNED)


def test_lost_requests_and_replies_change_no_weight(board, wire):
    wire.rate = 0.1
    while wire.faults.total() < 60:
        board.load(PLASTIC)
        assert_holds(board, board.learn(X, LABELS, law=LAW), LEARNED)


class Stammering(VirtualBoard):
    """The board gets every frame twice, and its reply to the first is lost."""

    heard = b""

    def write(self, data):
        for _ in range(2):
            super().write(data)
            reply = b"".join(iter(lambda: VirtualBoard.read(self, self.deadline(0, 0)), b""))
        self.heard += reply

    def read(self, deadline):
        data, self.heard = self.heard, b""
        return data


def test_every_message_can_come_twice(folder):
    with Device(Stammering(folder)) as board:
        board.load(PLASTIC)
        assert_holds(board, board.learn(X, LABELS, law=LAW), LEARNED)


@pytest.mark.parametrize("frames", [0, 1, 9, 22])
def test_a_power_cycle_replays_the_call(board, wire, frames):
    wire.after(frames, wire.board.power_cycle)
    assert_holds(board, board.learn(X, LABELS, law=LAW), LEARNED)
    assert not wire.events


def test_a_power_cycle_keeps_what_was_learned_before(board, wire):
    board.learn(X, LABELS, law=LAW)
    wire.board.power_cycle()
    assert_holds(board, board.learn(X), sf.learn(LEARNED, X))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("error", [LinkError, KeyboardInterrupt])
def test_a_call_that_fails_changes_nothing(board, wire, error):
    wire.after(12, wire.unplug if error is LinkError else interrupt)
    with pytest.raises(error):
        board.learn(X, LABELS, rate=1 / 2)
    wire.unplugged = False
    assert_array_equal(board.run(X), PLASTIC.run(X))
    assert_holds(board, board.learn(X, LABELS, law=LAW), LEARNED)


def test_a_design_without_learning_says_so(device):
    with pytest.raises(CapacityError, match="--learning"):
        device.learn(*stream(FIRST, 5))
    with pytest.raises(CapacityError, match="needs the learning core"):
        device.load(PLASTIC)


def test_the_command_gives_one_file_on_any_device(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FIXED.save("net.spk")
    np.savez("data.npz", x=X, y=LABELS)
    type_in = shell(capsys)
    for options in ("--rate 1/4,0.0625 --shuffle", f"--law {LAW} --unsupervised", "--law hebbian"):
        line = f"learn net.spk --data data.npz --prototypes 6 {options} --json"
        golden = type_in(f"{line} -o golden.spk").json
        virtual = type_in(f"{line} -o virtual.spk --device sim:{folder}").json
        assert (tmp_path / "golden.spk").read_bytes() == (tmp_path / "virtual.spk").read_bytes()
        assert golden["samples"] == 60 and golden["step_cycles"] is None
        assert virtual["step_cycles"] > 0
        assert (
            type_in("infer virtual.spk --data data.npz --json").json["accuracy"]
            == golden["accuracy"]
        )
