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
from spikefold.program.ttfs.capacity import Memory
from spikefold.program.ttfs.compile.loops import Entry, Loop, rows_of, unrolled
from spikefold.program.ttfs.compile.patterns import Footprint, Pattern
from spikefold.program.ttfs.work import taken_in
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
            _, (picking,) = taken_in(in_banks.reshape(1, -1, shape.banks), shape)
            assert cycle() - source.packets[-1].first == picking + 2


@pytest.mark.parametrize(
    "changes",
    [
        {"banks": 1},
        {"banks": 4, "lanes": 4, "time_bits": 1, "code_bits": 1},
        {"time_bits": 7, "code_bits": 8},
        {"lanes": 64},
    ],
    ids=str,
)
def test_intake(changes, tmp_path):
    shape = shaped(**changes)
    run_stage(Intake(shape), shape, __name__, tmp_path, "intake_passes_on_each_spike_once")


@cocotb.test()
async def store_keeps_the_sample_and_the_layers(dut):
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
    while not read(dut.progress_sample_complete):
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
    shape = with_memory(run_words=run_words)
    run_stage(Store(shape), shape, __name__, tmp_path, "store_keeps_the_sample_and_the_layers")


class GatherBench:
    """Plays spike memory, and files what comes out as the order stage would."""

    def __init__(self, dut, shape):
        self.dut, self.shape, rng = dut, shape, np.random.default_rng(0)
        size = (2 * shape.spike_rows, shape.banks)
        self.memory = rng.integers(1, 2**shape.time_bits, size) * (rng.random(size) < 0.6)
        self.addresses = [0] * shape.read_cycles
        self.patches, self.spikes = [], {}

    async def cycles(self, count, **inputs):
        dut, shape = self.dut, self.shape
        for _ in range(count):
            first = self.addresses[-shape.read_cycles]
            words = np.roll(self.memory[first : first + shape.run_words], first, axis=0)
            await step(dut, reader_words=join(words.ravel(), shape.time_bits), **inputs)
            inputs = dict.fromkeys(inputs.keys() & {"freed", "progress_layer_ends"}, 0)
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
        if read(dut.spikes_close):
            self.patches.append(self.spikes)
            self.spikes = {}

    def expected(self, pattern, address):
        order = self.shape.gather_order(*pattern.run_and_place)[pattern.indices]
        words = self.memory[address - pattern.first_word + pattern.words]
        times = np.take_along_axis(words, order, axis=1)
        return {(pattern.indices[n], bank): t for (n, bank), t in np.ndenumerate(times) if t}


@cocotb.test()
async def gather_follows_its_pattern_once_the_words_are_written(dut):
    shape = await begin(dut)
    bench = GatherBench(dut, shape)
    # The top row and the left column of this patch are padding.
    edges = {"top": 1, "bottom": 3, "left": 1, "right": 6}
    pattern = Pattern(Footprint((0, 1, 3), (0, 1, 2, 3, 4, 6), 9, 1, **edges), shape.run_words)
    stretches = pattern.stretches(shape.word_rotation)
    for row in range(pattern.rows):
        entry = record(shape.pattern_fields, **{name: v[row] for name, v in stretches.items()})
        await step(dut, write_en=1, write_addr=3 + row, write_data=entry)
    await step(dut, write_en=0, progress_admits=1)
    await step(dut, progress_admits=0)
    span = pattern.last_word - pattern.first_word
    common = {"pattern_row": 3, "last_stretch": pattern.rows - 1, "span": span, "completes": 1}

    async def offer(address, flags, not_yet, enough):
        """The patch must wait while the inputs are as in `not_yet`, and start on `enough`."""
        bench.patches.clear()
        payload = record(shape.gather_fields, address=address, **common, **flags)
        await bench.cycles(40, gathers_valid=1, gathers_payload=payload, **not_yet)
        assert not bench.patches
        await bench.cycles(40, **enough)
        assert bench.patches == [bench.expected(pattern, address)]

    sample, layer = "progress_sample_block", "progress_layer_block"
    await offer(5, {"waits": 1}, {sample: 5 + span}, {sample: 6 + span})
    await offer(2, {"close": 1}, {"freed": 1}, {"progress_sample_complete": 1})
    await offer(20, {"waits": 1}, {layer: 20 + span, "freed": 1}, {layer: 21 + span})
    await offer(7, {"close": 1}, {"freed": 1}, {"progress_layer_ends": 1})
    for _ in range(shape.buffers - 1):
        await bench.cycles(
            40, gathers_valid=1, gathers_payload=record(shape.gather_fields, **common)
        )
    await offer(9, {}, {}, {"freed": 1})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"run_words": 8, "time_bits": 6},
        {"run_words": 4, "banks": 8, "lanes": 8, "fan_in": 256},
        {"run_words": 4, "banks": 4, "lanes": 48, "fan_in": 128, "paired": 1},
    ],
    ids=str,
)
def test_gather(changes, tmp_path):
    shape = with_memory(**changes)
    case = "gather_follows_its_pattern_once_the_words_are_written"
    run_stage(Gather(shape), shape, __name__, tmp_path, case)


@cocotb.test()
async def sequencer_follows_loops_and_cursors(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    # Each entry's descriptor is a number, which travels as the pattern's row.
    along_a_row = [Loop(3, [Entry(1, 2), Entry(2, 30, 1)], {0: 1, 1: 2}), Entry(3, 8)]
    items = [Entry(4, 7), Loop(4, along_a_row, {0: 9, 1: 5}), Loop(5, [Entry(5, 3)], {0: 4})]
    rows, (bits, _) = rows_of(items, 2), shape.memories[Memory.GATHERS]
    for number, row in enumerate(rows):
        fields = row._asdict() | {"pattern_row": row.descriptor, "last": row is rows[-1]}
        fields["address_stride"] = row.stride
        halves = divmod(record(shape.stored_fields(Memory.GATHERS), **fields), 1 << bits)
        for address, half in enumerate(reversed(halves), 2 * number):
            await step(dut, rst=1, write_en=1, write_addr=address, write_data=half)
    await step(dut, rst=0, write_en=0)
    uses = list(unrolled(items))
    for use in uses * 2:
        await step(dut, o_ready=rng.random() < 0.7)
        while not (read(dut.o_valid) and read(dut.o_ready)):
            await step(dut, o_ready=rng.random() < 0.7)
        fields = {"address": use.address, "pattern_row": use.descriptor, "last": use is uses[-1]}
        assert read(dut.o_payload) == record(shape.gather_fields, **fields)


def test_sequencer(tmp_path):
    shape = with_memory(gather_rows=8, cursors=2)
    sequencer = Sequencer(shape, Memory.GATHERS)
    run_stage(sequencer, shape, __name__, tmp_path, "sequencer_follows_loops_and_cursors")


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
