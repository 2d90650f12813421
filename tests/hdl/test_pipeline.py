# amaranth: UnusedElaboratable=no
import numpy as np
import pytest
from amaranth import ClockDomain, Module, Signal, signed
from amaranth.lib import data
from amaranth.sim import Simulator

from spikefold.hdl.pipeline import Stage

PAIR = data.StructLayout({"a": signed(4), "b": signed(4)})


def test_values_that_enter_at_different_stages_leave_together():
    m = Module()
    m.domains.sync = sync = ClockDomain()
    pair, valid, enable, total = Signal(PAIR), Signal(), Signal(), Signal(signed(10))
    start = Stage(m, "sum", enable=enable).put(pair=pair, product=pair.a * pair.b)
    middle = start.put_flags(valid=valid).after(2)
    end = middle.put(total=middle.product + middle.pair.a).after(1)
    with m.If(end.valid):  # Reading a value under a condition must not make its registers wait.
        m.d.comb += total.eq(end.total)
    assert end.cycle == 3 and end is start.after(3)

    async def bench(ctx):
        expected = [0] * end.cycle
        for a, b, offered, moves in np.random.default_rng(0).integers(-8, 8, (200, 4)).tolist():
            ctx.set(pair, {"a": a, "b": b})
            ctx.set(valid, offered > -4)
            ctx.set(enable, moves > -4)
            await ctx.tick()
            if moves > -4:
                expected.append((a * b + a) * (offered > -4))
            assert ctx.get(total) == expected[-end.cycle]

        ctx.set(pair, {"a": 3, "b": 2})
        ctx.set(valid, 1)
        ctx.set(enable, 1)
        await ctx.tick().repeat(end.cycle)
        ctx.set(sync.rst, 1)
        await ctx.tick()
        assert (ctx.get(end.valid), ctx.get(end.total)) == (0, 9)

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def test_a_value_cannot_be_read_before_it_exists_or_be_put_twice():
    start = Stage(Module(), "pipeline")
    start.after(2).put(late=Signal())
    with pytest.raises(AttributeError, match="'late' is not in the pipeline by cycle 1"):
        _ = start.after(1).late
    for name in ("late", "cycle"):
        with pytest.raises(ValueError, match="already taken"):
            start.put(**{name: Signal()})
    with pytest.raises(ValueError, match="cannot go back"):
        start.after(2).after(-1)
