import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikefold.network.errors import OptionError
from spikefold.program.image import HeldPackets, Image, pack_fields, packets, pad_columns


@given(
    widths=st.lists(st.integers(1, 62), min_size=1, max_size=5),
    copies=st.sampled_from([(), (1,), (3,)]),
    seed=st.integers(0, 999),
)
def test_fields_pack_as_python_integers_would(widths, copies, seed):
    rng = np.random.default_rng(seed)
    fields = [rng.integers(-(2 ** (width - 1)), 2**width, (4, *copies)) for width in widths]
    for index, row in enumerate(pack_fields(fields, widths)):
        value = shift = 0
        for group in zip(*(np.ravel(field[index]) for field in fields), strict=True):
            for number, width in zip(group, widths, strict=True):
                value |= int(number) % 2**width << shift
                shift += width
        assert row.tobytes() == value.to_bytes(-(-shift // 8), "little")


def test_narrow_types_are_sign_extended_and_views_keep_their_order():
    weights = np.array([[-1, 1], [-2, 2]], np.int8).T
    assert pack_fields([weights], [12]).tobytes().hex() == "ffefff" + "012000"
    assert pack_fields([[True, False], [5, 2]], [1, 3]).tolist() == [[0b1011], [0b0100]]


def test_padding_adds_only_what_is_missing():
    assert pad_columns(np.ones((1, 3), int), 4).tolist() == [[1, 1, 1, 0]]
    assert pad_columns(np.ones((2, 8), int), 4).shape == (2, 8)


def test_a_packet_is_a_header_beat_and_whole_rows():
    image = Image(3, np.array([[1, 2], [3, 4], [5, 6]], np.uint8))
    assert [packet.hex(" ", 4) for packet in packets([image], 4, limit=12)] == [
        "00000003 01020000 03040000",
        "02000003 05060000",
    ]


@given(
    rows=st.integers(1, 400),
    row_bytes=st.integers(1, 20),
    port_bytes=st.sampled_from([4, 8]),
    limit=st.integers(32, 300),
)
def test_packets_rebuild_the_image_in_any_order(rows, row_bytes, port_bytes, limit):
    content = np.random.default_rng(rows).integers(0, 256, (rows, row_bytes), np.uint8)
    stride = -(-row_bytes // port_bytes) * port_bytes
    rebuilt = {}
    for packet in reversed(list(packets([Image(200, content)], port_bytes, limit))):
        assert len(packet) <= limit and packet[3] == 200
        body = np.frombuffer(packet[port_bytes:], np.uint8).reshape(-1, stride)
        rebuilt.update(enumerate(body[:, :row_bytes], int.from_bytes(packet[:3], "little")))
    assert len(rebuilt) == rows
    assert np.array_equal([rebuilt[row] for row in range(rows)], content)


def test_a_limit_below_one_row_states_the_least():
    with pytest.raises(OptionError, match="at least 24 bytes"):
        list(packets([Image(0, np.zeros((1, 9), np.uint8))], 8, limit=23))


def test_only_packets_that_differ_are_sent_and_an_interrupted_one_is_sent_again():
    held = HeldPackets(port_bytes=1)

    def send(*program):
        with held.sending(program) as missing:
            return missing

    assert send(b"a123", b"b456") == [b"a123", b"b456"]
    assert send(b"a12", b"b9") == [b"b9"]
    assert send(b"a123", b"b956") == []
    with pytest.raises(KeyboardInterrupt), held.sending([b"a7"]):
        raise KeyboardInterrupt
    assert send(b"a123", b"b956") == [b"a123"]
