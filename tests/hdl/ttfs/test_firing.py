"""The fire stage, with its ramps, pools and membranes, and the output stage."""

import cocotb
import numpy as np
import pytest

from spikefold.hdl.ttfs.fire import Fire
from spikefold.hdl.ttfs.output import Output
from spikefold.network.neurons import RESETS, Lif
from spikefold.sim.streams import Sink, random_stalls
from tests.hdl.bench import read
from tests.hdl.ttfs.stages import begin, join, record, run_stage, shaped, split, step, with_memory


async def load_neurons(dut, shape, **columns):
    bits = sum(shape.neuron_fields.values())
    for row in range(shape.groups):
        neurons = [
            record(shape.neuron_fields, **{name: v[row, bank] for name, v in columns.items()})
            for bank in range(shape.banks)
        ]
        await step(dut, write_en=1, write_addr=row, write_data=join(neurons, bits))
    await step(dut, write_en=0)


def drained(shape, potentials, *, in_pairs=False):
    """What the lanes show in each of a tile's cycles."""
    each = shape.drained_groups
    firsts = range(0, len(potentials), 1 + in_pairs)
    return [join(potentials[n - n % each :][:each].flat, shape.potential_bits) for n in firsts]


async def fire(dut, shape, potentials, **tile):
    """The words that one tile gives."""
    groups = drained(shape, potentials, in_pairs=tile.get("in_pairs", False))
    payload = record(shape.tile_fields, last_step=len(groups) - 1, **tile)
    await step(dut, drain_start=1, tiles_payload=payload)
    await step(dut, drain_start=0)
    words = []
    for group in groups + [0] * (shape.charge_cycles + shape.time_bits + 2):
        await step(dut, drain_potentials=group)
        if read(dut.words_valid):
            words.append(split(dut.words_times, shape.banks))
    return words


@cocotb.test()
async def fire_finds_the_earliest_spike_of_each_pool(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    size, taps = (shape.groups, shape.banks), shape.pool_taps
    for _ in range(40):
        window = int(rng.integers(1, 2**shape.time_bits))
        slopes = rng.choice([1, 2, 7, 100, 1023], (shape.groups // taps, 1, shape.banks))
        slopes = slopes.repeat(taps, axis=1).reshape(size)
        # On each side of every tick, and beyond both ends of the window.
        charges = slopes * rng.integers(-2, 2 * window + 2, size) - rng.integers(2, size=size)
        potentials = rng.integers(-500, 500, size)
        present = rng.random(size) < (0.7 if shape.has_spike_memory else 1)
        await load_neurons(dut, shape, bias=charges - potentials, slope=slopes * present)
        wanted = ((charges // slopes).clip(0, window) * present).reshape(-1, taps, shape.banks)
        words = await fire(dut, shape, potentials, window=window, last_tap=taps - 1)
        assert words == wanted.max(axis=1).tolist()


@pytest.mark.parametrize(
    "shape",
    [shaped(time_bits=8), shaped(time_bits=1), with_memory(lanes=12, pool_taps=3)],
    ids=["long", "short", "pool"],
)
def test_fire(shape, tmp_path):
    run_stage(Fire(shape), shape, __name__, tmp_path, "fire_finds_the_earliest_spike_of_each_pool")


@cocotb.test()
async def fire_takes_tiles_back_to_back(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    size = (shape.groups, shape.banks)
    await load_neurons(dut, shape, slope=np.ones(size))
    cycles, wanted = [], []
    for groups in rng.integers(1, shape.groups + 1, 30):
        taps = rng.integers(-3, 16, (2, groups, shape.banks))
        wanted += taps.max(axis=0).clip(0).tolist()
        for tap, potentials in enumerate(taps):
            flags = {"hold": tap == 0, "merge": tap == 1, "window": 15, "last_step": groups - 1}
            tile = record(shape.tile_fields, **flags)
            padded = drained(shape, potentials) + [0] * (3 - groups)
            cycles += [(n == 0, tile, group) for n, group in enumerate(padded)]
    cycles += [(0, 0, 0)] * (shape.charge_cycles + shape.spike_cycles + 1)
    words = []
    for cycle, (start, tile, _) in enumerate(cycles):
        potentials = cycles[cycle - 2][2]
        await step(dut, drain_start=start, tiles_payload=tile, drain_potentials=potentials)
        if read(dut.words_valid):
            words.append(split(dut.words_times, shape.banks))
    assert words == wanted


def test_fire_at_its_full_rate(tmp_path):
    shape = with_memory(lanes=10, pool_taps=2)
    run_stage(Fire(shape), shape, __name__, tmp_path, "fire_takes_tiles_back_to_back")


@cocotb.test()
async def fire_pools_two_groups_in_a_cycle(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    biases = rng.integers(-5, 5, (shape.groups, shape.banks))
    await load_neurons(dut, shape, bias=biases, slope=np.ones_like(biases))
    for taps in (2, 4) * 5:
        potentials = rng.integers(-20, 16, biases.shape)
        charges = potentials + biases[: shape.groups // 2].repeat(2, axis=0)
        words = await fire(dut, shape, potentials, window=15, last_tap=taps // 2 - 1, in_pairs=True)
        assert words == charges.reshape(-1, taps, shape.banks).max(axis=1).clip(0, 15).tolist()


def test_fire_in_pairs(tmp_path):
    shape = with_memory(lanes=16, pool_taps=4)
    run_stage(Fire(shape), shape, __name__, tmp_path, "fire_pools_two_groups_in_a_cycle")


@cocotb.test()
async def membranes_last_from_step_to_step_and_no_longer(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    size, dut.last_step.value = (shape.groups, shape.banks), shape.steps - 1
    thresholds, decays = rng.integers(1, 30, size), rng.choice([2048, 3840, 4096], size)
    await load_neurons(dut, shape, slope=thresholds, decay=decays)
    for number, reset in enumerate(RESETS * 2):
        strict = number >= len(RESETS)
        rules = {"thresholds": thresholds.ravel(), "decays": decays.ravel()}
        golden = Lif(steps=shape.steps, reset=reset, strict=strict, **rules)
        potentials = rng.integers(-8, 20, (shape.steps, shape.lanes))
        spikes = golden.respond(potentials.T[:, None])[:, 0].T
        for given, wanted in zip(potentials, spikes, strict=True):
            flags = {"leaks": 1, "reset": RESETS.index(reset), "strict": strict, "last": 1}
            words = await fire(dut, shape, given.reshape(size), window=1, **flags)
            assert words == wanted.reshape(size).tolist()


def test_membranes(tmp_path):
    shape, case = shaped(steps=9, membrane_rows=3), "membranes_last_from_step_to_step_and_no_longer"
    run_stage(Fire(shape), shape, __name__, tmp_path, case)


@cocotb.test()
async def output_sends_a_tile_a_value_a_beat(dut):
    shape, rng = await begin(dut), np.random.default_rng(0)
    sink = Sink(dut, "result")
    for count in (1, shape.lanes, shape.lanes - 1, 3, shape.lanes):
        spiking = count == 3
        values = rng.integers(-(2**20), 2**20, (-(-count // shape.banks), shape.banks))
        receiving = cocotb.start_soon(sink.receive(count))
        for row, group in enumerate(values):
            tile = {"last_result": count - 1, "spiking": spiking, "last": 1, "valid": 1}
            tile |= {"values": join(group, shape.charge_bits), "sendable": row == 0}
            await step(dut, **{f"results_{name}": value for name, value in tile.items()})
        await step(dut, results_valid=0, results_sendable=0)
        wanted = values.ravel()[:count] % (16 if spiking else 2**32)
        assert (await receiving).beats == wanted.tolist()
        await sink.expect_silence(5)
        sink.stalls = random_stalls(count)


@pytest.mark.parametrize("banks", [1, 4])
def test_output(banks, tmp_path):
    shape = shaped(lanes=12, banks=banks)
    run_stage(Output(shape), shape, __name__, tmp_path, "output_sends_a_tile_a_value_a_beat")
