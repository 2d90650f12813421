import pytest

from spikefold.boards.families.ice40 import ICE40
from spikefold.network.errors import OptionError
from spikefold.program.chip import ECP5
from spikefold.program.link import MOST_SAMPLES, LinkCapacity
from spikefold.program.ttfs import TtfsCapacity
from tests.networks import random_network


def serve(sizes, family, port_bits, **widths):
    network = random_network(sizes, **widths)
    capacity = TtfsCapacity.holding([network], lanes=8, banks=1, port_bits=port_bits)
    link = LinkCapacity.serving(capacity, [network], family)
    return capacity, link, link.samples_per_request(capacity.sample_bytes(network), sizes[-1])


@pytest.mark.parametrize(
    ("family", "port_bits", "slots", "rams"), [(ICE40, 32, 4, 10), (ECP5, 64, 4, 3)]
)
def test_a_request_holds_two_mnist_samples(family, port_bits, slots, rams):
    _, link, samples = serve([784, 16, 10], family, port_bits)
    assert (samples, link.slots, link.resources(family).rams) == (2, slots, rams)


@pytest.mark.parametrize("family", [ICE40, ECP5])
@pytest.mark.parametrize("sizes", [[2, 2], [500, 3], [512, 3], [5000, 3], [8, 3000]])
def test_the_link_carries_all_that_the_core_holds(family, sizes):
    capacity, link, samples = serve(sizes, family, 32, time_bits=8)
    assert link.longest_transfer >= capacity.longest_transfer
    assert 1 <= samples <= MOST_SAMPLES


def test_a_size_that_is_no_power_of_two_is_refused():
    with pytest.raises(OptionError, match="slot_bytes must be a power of two"):
        LinkCapacity(port_bits=32, slots=2, slot_bytes=100, result_words=16)
