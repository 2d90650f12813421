"""From a gather descriptor to the addresses of its patch."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from spikefold.hdl.loader import drive, row_write
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import decremented, delayed
from spikefold.hdl.ttfs.sequencer import descriptors
from spikefold.program.ttfs.capacity import Memory, TtfsCapacity
from spikefold.program.widths import address_bits


class Patches(wiring.Component):
    """Gives a patch's runs of words, one in each cycle in which ``advance`` is high. The runs come
    from a loaded pattern, so any kernel, stride, dilation and grouping costs the same logic.

    The first ``run`` shows four cycles after its descriptor is taken. In a run, ``number`` counts
    the patch's earlier runs, and ``index`` their words. ``last`` marks the last run of a patch, and
    ``final`` the last run of the whole program.
    """

    def __init__(self, capacity: TtfsCapacity) -> None:
        self._capacity = capacity
        run = {
            "address": address_bits(capacity.spike_rows),
            "last_word": capacity.run_bits,
            "index": capacity.index_bits,
            "number": capacity.tree_levels,
            "last": 1,
            "final": 1,
        }
        super().__init__(
            {
                "write": In(row_write(*capacity.memories[Memory.PATTERNS])),
                "gathers": In(descriptors(capacity.gather_fields)),
                "advance": In(1),
                "valid": Out(1),
                "run": Out(data.StructLayout(run)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, capacity, following = Module(), self._capacity, self.gathers.payload
        m.submodules.patterns = memory = ram(
            data.StructLayout(capacity.pattern_fields), capacity.pattern_rows
        )
        drive(m, memory.write_port(), self.write)
        read = memory.read_port()

        def later(value: Value, cycles: int, init: int | None = None) -> Value:
            return delayed(m, value, cycles, init=init, enable=self.advance)

        running, vacant = Signal(), Signal(init=1)
        patch = Signal(following.shape(), reset_less=True)
        m.d.comb += [
            self.gathers.ready.eq(vacant & self.advance),
            read.addr.eq(patch.pattern_row),
            read.en.eq(self.advance),
        ]
        with m.If(self.gathers.ready):
            m.d.sync += [
                patch.eq(following),
                running.eq(self.gathers.valid),
                vacant.eq(~self.gathers.valid | (following.last_run == 0)),
            ]
        with m.Elif(self.advance):
            m.d.sync += [
                patch.pattern_row.eq(patch.pattern_row + 1),
                patch.last_run.eq(decremented(patch.last_run)),
                vacant.eq(patch.last_run == 1),
            ]

        # Reading a row of the pattern takes two cycles, so these are delayed to match.
        listed = delayed(m, read.data, enable=self.advance)
        valid, last = later(running, 2, init=0), later(vacant, 2, init=1)
        plain = later(patch.plain, 2)
        plain_last_word = later(Mux(vacant, patch.tail, capacity.run_words - 1), 2)
        last_word = Mux(plain, plain_last_word, listed.last_word)[: capacity.run_bits]
        index = Signal.like(self.run.index, reset_less=True)
        number = Signal.like(self.run.number, reset_less=True)
        with m.If(self.advance):
            m.d.sync += [
                index.eq(Mux(last, 0, index + last_word + 1)),
                number.eq(Mux(last, 0, number + 1)),
                self.valid.eq(valid),
                self.run.address.eq(later(patch.address, 2) + Mux(plain, index, listed.offset)),
                self.run.last_word.eq(last_word),
                self.run.index.eq(index),
                self.run.number.eq(number),
                self.run.last.eq(valid & last),
                self.run.final.eq(valid & last & later(patch.last, 2)),
            ]
        return m
