"""A board that still holds a bitstream of release 0.1.0, which speaks wire protocol 1."""

import numpy as np
import pytest

import spikefold
from tests.host.designs import FIRST, samples
from tests.host.terminals import terminal
from tests.spikefold.user import shell

# All that the Verilog of a 0.1.0 design sent, from power-on, for a restart and a claim with the
# sequence number 0. It was recorded on that release's virtual board.
ANSWER = bytes.fromhex(
    "a5a5a50053460101006cdc0220000000040000000001000000010000200000000100000001000000040000000400"
    "00000400000020000000200000000004000000010000000100000001000000000000000000000100000000000000"
    "000000000100000000000000010000000000000000000000000000000000000000000000319be0c6a5"
)
UPGRADE = "protocol 1; this version speaks 2). To upgrade the board, run `spikefold build DIR`"


class OldBoard:
    cycles, _unsent = 0, b""

    def write(self, data):
        self._unsent = ANSWER

    def read(self, deadline):
        data, self._unsent = self._unsent, b""
        return data


@pytest.fixture
def port():
    with terminal(OldBoard()) as port:
        yield port


@pytest.mark.parametrize("baud", [None, 115_200])
def test_connect_says_how_to_upgrade_and_frees_the_port(port, baud):
    for _ in range(2):
        with pytest.raises(spikefold.LinkError) as caught:
            spikefold.connect(port, baud)
        assert UPGRADE in str(caught.value)


def test_infer_and_devices_say_how_to_upgrade(port, tmp_path, capsys):
    cli = shell(capsys)
    FIRST.save(tmp_path / "net.spk")
    np.save(tmp_path / "x.npy", samples(FIRST, 2))
    reply = cli(f"infer {tmp_path}/net.spk --data {tmp_path}/x.npy --device {port}")
    assert UPGRADE in " ".join(reply.error.split())
    found = cli(f"devices {port} --json").json
    assert found["devices"] == [] and UPGRADE in found["others"][port]
