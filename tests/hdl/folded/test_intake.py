import cocotb
import numpy as np
import pytest

from spikefold.hdl.folded.intake import Intake
from spikefold.sim.streams import Source, random_stalls
from tests.hdl.bench import reset, start
from tests.hdl.folded.timeline import given_shape, packed, play, run_on_shape


@cocotb.test()
async def lists_the_ends_and_what_is_not_zero(dut):
    await start(dut)
    shape, source, rng = given_shape(), Source(dut, "sample"), np.random.default_rng(0)
    for trial, density in enumerate((0, 1, 0.1, 0.5, 0.9, 0.3)):
        codes = rng.integers(1, 2**shape.time_bits, 48) * (rng.random(48) < density)
        if trial % 2:
            source.stalls = random_stalls(trial)
        sample = shape.pack(codes[None].astype(np.uint8)).tobytes()
        sending = cocotb.start_soon(source.send([sample, sample]))
        cycles = [*[{}] * 5, {"admit": 1}, {"admit": 0}, *[{}] * 200]
        valid, last, entries = await play(dut, cycles, "o_valid", "o_last", "o_entry")

        listed = sorted({0, 47, *codes.nonzero()[0]})
        pairs = zip(np.diff(listed, prepend=-1), codes[listed], strict=True)
        when = np.flatnonzero(valid)
        assert [entries[n] for n in when] == [packed(p, shape.entry_fields.values()) for p in pairs]
        assert np.flatnonzero(last).tolist() == [when[-1]] and when[0] > 5
        assert not source.packets[-1].beats, "the second sample was not admitted"
        sending.cancel()
        source.idle()
        await reset(dut)


@pytest.mark.parametrize(
    "changes",
    [{}, {"lanes": 4}, {"lanes": 4, "port_bits": 64, "time_bits": 3}],
    ids=["one code a cycle", "a beat a cycle", "half a beat a cycle"],
)
def test_intake(changes, tmp_path):
    run_on_shape(Intake, __name__, tmp_path, **changes)
