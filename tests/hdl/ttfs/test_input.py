"""Intake, spike memory, gather and the sequencers: all that comes before the order stage."""

import cocotb
import numpy as np
import pytest

from spikefold.hdl.ttfs.framer import Framer
from spikefold.hdl.ttfs.gather import Gather
from spikefold.hdl.ttfs.intake import Intake
from spikefold.hdl.ttfs.sequencer import Sequencer
from spikefold.hdl.ttfs.store import Store
from spikefold.program.ttfs import descriptors
from spikefold.program.ttfs.cycles import dealt, intake_cycles
from spikefold.sim.streams import Sink, Source, random_stalls
from tests.hdl.bench import cycle, read
from tests.hdl.ttfs.stages import begin, join, record, run_stage, shaped, split, step, with_memory


@cocotb.test()
async def intake_passes_on_each_spike_once(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    source, dut.admitted.value = Source(dut, "sample"), 1
    for stalls, density in ((0, 0), (0, 1), (0, 0.4), (1, 0.4), (1, 0.9)):
        codes = rng.integers(1, 2**shape.time_bits, (1, 61)) * (rng.random(61) < density)
        if stalls:
            source.stalls = random_stalls(1)
        cocotb.start_soon(source.send([shape.pack(codes).tobytes()]))
        got, closed = np.zeros(64, int), False
        while not closed:
            await step(dut)
            times, indices = (split(s, shape.banks) for s in (dut.spikes_times, dut.spikes_indices))
            for bank in np.flatnonzero(times):
                got[indices[bank] * shape.banks + bank] += times[bank]
            closed = read(dut.spikes_close)
        assert got.tolist() == dealt(codes, shape)[0].tolist()
        if not stalls:
            assert (
                cycle() - source.packets[-1].first
                == intake_cycles(dealt(codes, shape), shape)[0] + 2
            )


@pytest.mark.parametrize(
    "changes",
    [
        {"banks": 1},
        {"banks": 4, "lanes": 4, "time_bits": 1, "code_bits": 1},
        {"time_bits": 7, "code_bits": 8},
    ],
    ids=str,
)
def test_intake(changes, tmp_path):
    shape = shaped(**changes)
    run_stage(Intake(shape), shape, __name__, tmp_path, "intake_passes_on_each_spike_once")


@cocotb.test()
async def store_keeps_the_sample_the_layers_and_the_padding(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    expected = np.zeros((shape.spike_rows, shape.banks), int)
    too_long = rng.integers(1, 16, (shape.input_rows + 8, shape.banks))
    expected[: shape.input_rows] = too_long[: shape.input_rows]
    cocotb.start_soon(Source(dut, "sample").send([shape.pack(too_long.reshape(1, -1)).tobytes()]))
    while not read(dut.sample_tready):
        await step(dut)
    for address in range(shape.input_rows + 2, shape.spike_rows, 2):  # Amid the sample's words.
        expected[address] = rng.integers(1, 16, shape.banks)
        await step(
            dut, words_valid=1, words_address=address, words_times=join(expected[address], 4)
        )
        await step(dut, words_valid=0, words_times=0)
    while not read(dut.reader_complete):
        await step(dut)
    assert not read(dut.sample_tready)
    for address, word in enumerate(expected):
        for _ in range(3):
            await step(dut, reader_address=address)
        assert split(dut.reader_times, shape.banks) == word.tolist()


def test_store(tmp_path):
    shape, case = with_memory(), "store_keeps_the_sample_the_layers_and_the_padding"
    run_stage(Store(shape), shape, __name__, tmp_path, case)


@cocotb.test()
async def gather_follows_its_pattern_when_it_may(dut):
    shape, pattern = await begin(dut), [0, 1, 9, 10, 20]
    for row, offset in enumerate(pattern, 3):
        await step(dut, write_en=1, write_addr=row, write_data=offset)
    await step(dut, write_en=0)
    addresses, words = [0, 0], []

    async def cycles(count, **inputs):
        """The memory holds each word's own address."""
        for _ in range(count):
            await step(dut, reader_times=addresses[-2], **inputs)
            inputs = dict.fromkeys(inputs.keys() & {"freed", "resume"}, 0)
            address = dut.reader_address.value  # X while it follows an unloaded pattern row.
            addresses.append(int(address) if address.is_resolvable else 0)
            if time := read(dut.spikes_times):
                words.append((time, split(dut.spikes_indices, 2)[1], read(dut.spikes_close)))
            if read(dut.gathers_ready):
                dut.gathers_valid.value = 0

    def offer(**fields):
        return {"gathers_valid": 1, "gathers_payload": record(shape.gather_fields, **fields)}

    await cycles(20, reader_arrived=7, **offer(address=5, pattern_row=3, last_word=4, after=7))
    assert not words
    await cycles(20, reader_arrived=8)
    assert words == [(5 + offset, n, n == 4) for n, offset in enumerate(pattern)]
    for waits_for, fields in ((None, {"pause": 1}), ("resume", {}), (None, {}), ("freed", {})):
        words.clear()
        await cycles(20, **offer(address=30, last_word=1, plain=1, **fields))
        if waits_for:
            assert not words
            await cycles(20, **{waits_for: 1})
        assert words == [(30, 0, 0), (31, 1, 1)]


def test_gather(tmp_path):
    shape = with_memory()
    run_stage(Gather(shape), shape, __name__, tmp_path, "gather_follows_its_pattern_when_it_may")


@cocotb.test()
async def sequencer_repeats_and_loops(dut):
    fields, rng = (await begin(dut)).gather_fields, np.random.default_rng(0)
    rows = [
        descriptors.Gather(3, 1, 2, False, pause=True, stride=5, repeats=3),
        descriptors.Gather(9, 2, 3, True),
        descriptors.Gather(1, 3, 4, False, stride=1, repeats=15, last=True),
    ]
    for address, row in enumerate(rows):
        await step(
            dut, rst=1, write_en=1, write_addr=address, write_data=record(fields, **row._asdict())
        )
    await step(dut, rst=0, write_en=0)
    watched = record(fields, address=-1, last_word=-1, pause=1, last=1)
    for use, row in [*enumerate(descriptors.unrolled(rows))] * 2:
        await step(dut, o_ready=rng.random() < 0.7)
        while not (read(dut.o_valid) and read(dut.o_ready)):
            await step(dut, o_ready=rng.random() < 0.7)
        wanted = row._replace(pause=use == 3, last=use == 20)
        assert read(dut.o_payload) & watched == record(fields, **wanted._asdict()) & watched


def test_sequencer(tmp_path):
    shape = with_memory()
    sequencer = Sequencer(fields=shape.gather_fields, rows=4)
    run_stage(sequencer, shape, __name__, tmp_path, "sequencer_repeats_and_loops")


@cocotb.test()
async def framer_cuts_samples_into_frames(dut):
    shape = await begin(dut)
    source, sink = Source(dut, "sample"), Sink(dut, "frames")
    source.stalls, sink.stalls = random_stalls(0), random_stalls(1)
    for beats in (3, 1):
        settings = record(shape.setting_fields, last_beat=beats - 1, last_step=3)
        await step(dut, restart=1, write_en=1, write_data=settings)
        await step(dut, restart=0, write_en=0)
        await step(dut)
        cocotb.start_soon(source.send([np.arange(4 * beats, dtype="<u4").tobytes()] * 2))
        frames = [(await sink.receive(beats)).beats for _ in range(8)]
        assert frames == np.arange(4 * beats).reshape(4, beats).tolist() * 2


def test_framer(tmp_path):
    shape = shaped(steps=4)
    run_stage(Framer(shape), shape, __name__, tmp_path, "framer_cuts_samples_into_frames")
