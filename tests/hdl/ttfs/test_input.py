"""Intake, spike memory, gather and the sequencers: all that comes before the order stage."""

import cocotb
import numpy as np
import pytest

from spikefold.hdl.ttfs.framer import Framer
from spikefold.hdl.ttfs.gather import Gather
from spikefold.hdl.ttfs.intake import Intake
from spikefold.hdl.ttfs.sequencer import Sequencer
from spikefold.hdl.ttfs.store import Store
from spikefold.program.image import pad_columns
from spikefold.program.ttfs import descriptors
from spikefold.program.ttfs.work import picking_cycles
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
        in_banks = pad_columns(codes, shape.codes_per_beat)[:, shape.intake_order(61)]
        assert got.tolist() == in_banks[0].tolist()
        if not stalls:
            beats = np.full(64 // shape.codes_per_beat, shape.words_per_beat)
            (picking,) = picking_cycles(in_banks.reshape(1, -1, shape.banks), beats)
            assert cycle() - source.packets[-1].first == picking + 2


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
    for address in range(shape.spike_rows - shape.run_words + 1):
        for _ in range(shape.read_cycles):
            await step(dut, reader_address=address, reader_enable=1)
            await step(dut, reader_address=0, reader_enable=0)
        run = expected[address : address + shape.run_words]
        in_slots = np.roll(run, address, axis=0).ravel()
        assert split(dut.reader_words, len(in_slots)) == in_slots.tolist()


@pytest.mark.parametrize("run_words", [1, 4])
def test_store(run_words, tmp_path):
    shape, case = (
        with_memory(run_words=run_words),
        "store_keeps_the_sample_the_layers_and_the_padding",
    )
    run_stage(Store(shape), shape, __name__, tmp_path, case)


class GatherBench:
    """Plays spike memory, and files what comes out as the order stage would."""

    def __init__(self, dut, shape):
        self.dut, self.shape, rng = dut, shape, np.random.default_rng(0)
        size = (2 * shape.spike_rows, shape.banks)
        self.memory = rng.integers(1, 2**shape.time_bits, size) * (rng.random(size) < 0.6)
        self.addresses = [0] * shape.read_cycles
        self.patches, self.spikes, self.bound = [], {}, 0

    async def cycles(self, count, **inputs):
        dut, shape = self.dut, self.shape
        for _ in range(count):
            first = self.addresses[-shape.read_cycles]
            words = np.roll(self.memory[first : first + shape.run_words], first, axis=0)
            await step(dut, reader_words=join(words.ravel(), shape.time_bits), **inputs)
            inputs = dict.fromkeys(inputs.keys() & {"freed", "resume"}, 0)
            if read(dut.reader_enable):
                address = dut.reader_address.value  # X while it follows an unloaded pattern row.
                self.addresses.append(int(address) if address.is_resolvable else 0)
            if read(dut.gathers_ready):
                dut.gathers_valid.value = 0
            self.file()

    def file(self):
        dut, bits = self.dut, self.shape.index_bits
        for bank, time in enumerate(split(dut.spikes_times, self.shape.banks)):
            if time:
                index = int(str(dut.spikes_indices.value)[::-1][bank * bits :][:bits][::-1], 2)
                assert (index, bank) not in self.spikes
                self.spikes[index, bank] = time
        self.bound |= read(dut.spikes_bound)
        if read(dut.spikes_close):
            self.patches.append((self.spikes, self.bound))
            self.spikes, self.bound = {}, 0

    def expected(self, words, runs):
        times = np.take_along_axis(
            self.memory[words], self.shape.gather_order(np.array(runs)), axis=1
        )
        spikes = {place: time for place, time in np.ndenumerate(times) if time}
        return spikes, (times >> 4).max() << 4 | (times % 16).max()

    def offer(self, **fields):
        return {"gathers_valid": 1, "gathers_payload": record(self.shape.gather_fields, **fields)}


@cocotb.test()
async def gather_follows_its_pattern_when_it_may(dut):
    shape = await begin(dut)
    bench, full = GatherBench(dut, shape), shape.run_words
    offsets, runs = [0, 9, 18, 21, 30], [full, 1, min(3, full), full, min(2, full)]
    for row, (offset, run) in enumerate(zip(offsets, runs, strict=True), 3):
        entry = record(shape.pattern_fields, offset=offset, last_word=run - 1)
        await step(dut, write_en=1, write_addr=row, write_data=entry)
    await step(dut, write_en=0)

    listed = bench.offer(address=5, pattern_row=3, last_run=4, after=7)
    await bench.cycles(40, reader_arrived=7, **listed)
    assert not bench.patches
    await bench.cycles(40, reader_arrived=8)
    words = [5 + offset + n for offset, run in zip(offsets, runs, strict=True) for n in range(run)]
    assert bench.patches == [bench.expected(words, runs)]

    waits = ((None, {"pause": 1}), ("resume", {}), (None, {}), ("freed", {}))
    for address, (waits_for, fields) in enumerate(waits, 30):
        bench.patches.clear()
        await bench.cycles(40, **bench.offer(address=address, last_run=1, plain=1, **fields))
        if waits_for:
            assert not bench.patches
            await bench.cycles(40, **{waits_for: 1})
        assert bench.patches == [bench.expected(address + np.arange(full + 1), [full, 1])]


@pytest.mark.parametrize(
    "changes",
    [{}, {"run_words": 8, "time_bits": 6}, {"run_words": 4, "banks": 8, "lanes": 8, "fan_in": 256}],
    ids=str,
)
def test_gather(changes, tmp_path):
    shape = with_memory(**changes)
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
    watched = record(fields, address=-1, last_run=-1, pause=1, last=1)
    uses = [
        r._replace(address=r.address + n * r.stride) for r in rows for n in range(r.repeats + 1)
    ]
    for use, row in [*enumerate(uses)] * 2:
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
