"""A rewritten ECP5 netlist, simulated beside the RTL that it is from."""

import random
import re

import cocotb
from amaranth import Cat, Module, Mux
from amaranth.back import verilog
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from cocotb.triggers import RisingEdge

from spikefold.boards.catalog import load_board
from spikefold.boards.toolchain.flow import simulated_netlist
from spikefold.hdl.memories import ram
from spikefold.hdl.pipeline import delayed
from tests.hdl.bench import run_verilog_bench, start

PART = load_board("ulx3s-25f").part
MEMORIES = {
    "wide": (36, 512),
    "narrow": (9, 2048),
    "two_bits": (2, 8192),
    "stacked": (36, 1536),
    "stalling": (18, 1024),
    "with_reset": (9, 2048),
    "tapped_early": (9, 2048),
    "other_enable": (9, 2048),
    "inverted": (9, 2048),
}
MOVED = {"wide", "narrow", "two_bits", "stacked", "stalling", "two_ports"}
INPUTS = {"data": 36, "written": 11, "address": 11, "writing": 1, "enable": 1}


class Blocks(wiring.Component):
    def __init__(self):
        ports = {name: In(bits) for name, bits in INPUTS.items()}
        super().__init__(ports | {"answers": Out(384)})

    def elaborate(self, platform):
        m, reads = Module(), {}
        for name, (bits, rows) in MEMORIES.items():
            m.submodules[name] = memory = ram(bits, rows)
            write, reads[name] = memory.write_port(), memory.read_port()
            m.d.comb += [write.addr.eq(self.written), write.data.eq(self.data)]
            m.d.comb += [write.en.eq(self.writing), reads[name].addr.eq(self.address)]
        m.d.comb += reads["stalling"].en.eq(self.enable)
        product = self.data[:12].as_signed() * self.data[12:24].as_signed()
        # One port both writes and reads the old word, so its write mode matters.
        contents = [row * 37 % 512 for row in range(2048)]
        m.submodules.one_port = memory = Memory(shape=9, depth=2048, init=contents)
        write, old = memory.write_port(), memory.read_port()
        m.d.comb += [write.addr.eq(self.address), write.data.eq(self.data)]
        m.d.comb += [write.en.eq(self.enable), old.addr.eq(self.address)]
        answers = [
            old.data + 1,
            *(delayed(m, reads[name].data) for name in ("wide", "narrow", "two_bits", "stacked")),
            delayed(m, reads["stalling"].data, enable=self.enable),
            delayed(m, Mux(self.enable, reads["with_reset"].data, 0)),
            Cat(reads["tapped_early"].data[0], delayed(m, reads["tapped_early"].data)),
            delayed(m, reads["other_enable"].data, enable=self.enable),
            delayed(m, ~reads["inverted"].data),
            delayed(m, product),
            delayed(m, self.data[:12] * self.data[24:], enable=self.enable),
        ]
        # As in a pair of banks, both ports read, and one of them also writes.
        m.submodules.two_ports = memory = ram(18, 2048)
        write, shared, other = memory.write_port(), memory.read_port(), memory.read_port()
        writes = self.writing & self.enable
        m.d.comb += [write.addr.eq(self.written), write.data.eq(self.data), write.en.eq(writes)]
        m.d.comb += [shared.addr.eq(write.addr), shared.en.eq(~writes), other.addr.eq(self.address)]
        answers += [Mux(delayed(m, writes, 2), 0, delayed(m, shared.data)), delayed(m, other.data)]
        a, b, c = (self.data.word_select(n, 12) for n in range(3))
        answers += [
            a + Mux(self.enable, b, c),
            Mux(self.writing, b, 0) + Mux(self.enable, c, 0),
            a - (b ^ c),
            b + (a | c | self.address),  # No table of a carry cell does this.
        ]
        m.d.comb += self.answers.eq(delayed(m, Cat(answers)))
        return m


@cocotb.test()
async def the_netlist_follows_the_rtl(dut):
    await start(dut)
    rng, compared = random.Random(0), 0
    rows = [rng.randrange(1536) for _ in range(12)]
    for cycle in range(400):
        written, address = rng.sample(rows, 2)  # No read meets a write, even in a shallow memory.
        writing = (written - address) % 512 != 0
        values = (rng.getrandbits(36), written, address, writing, rng.random() < 0.6)
        for name, value in zip(INPUTS, values, strict=True):
            getattr(dut, name).value = int(value)
        await RisingEdge(dut.clk)
        if dut.from_rtl.value.is_resolvable:
            assert dut.from_netlist.value == dut.from_rtl.value, cycle
            compared += 1
    assert compared > 300


def test_the_rewriting_changes_only_what_cannot_matter(tmp_path):
    def cells(kind):
        return re.findall(rf"(?ms)^  {kind} .*?^  \);", netlist)

    def blocks(kind, parameter):
        found = re.findall(rf"(?ms)^  {kind} (?:#\((.*?)^  \) )?\\?(\w+)", netlist)
        return [name for parameters, name in found if parameter in parameters]

    rtl = verilog.convert(Blocks(), name="blocks", emit_src=False, strip_internal_attrs=True)
    netlist = simulated_netlist(PART, rtl.encode(), "blocks", tmp_path / "log").decode()
    assert set(blocks("DP16KD", "OUTREG")) == MOVED
    assert blocks("DP16KD", "READBEFOREWRITE") == ["one_port"]
    # The product with an enable keeps its flip-flops.
    assert (len(blocks("MULT18X18D", "")), len(blocks("MULT18X18D", "CLK0"))) == (2, 1)
    # The first two sums use all four inputs of their carry cells.
    assert len(re.findall(r"\.D[01]\((?!1'h1)", "".join(cells("CCU2C")))) == 2 * 12
    assert 0 < sum(".COUT" not in cell for cell in cells("CCU2C")) <= 5  # One for each adder.

    (tmp_path / "rtl.v").write_text(rtl)
    (tmp_path / "n.v").write_text(netlist.replace("module blocks(", "module netlist("))
    ports = ", ".join(f"input [{bits - 1}:0] {name}" for name, bits in INPUTS.items())
    joined = ", ".join(f".{name}({name})" for name in ("clk", "rst", *INPUTS))
    (tmp_path / "both.v").write_text(
        f"""module both(input clk, rst, {ports}, output [383:0] from_rtl, from_netlist);
              blocks rtl({joined}, .answers(from_rtl));
              netlist netlist({joined}, .answers(from_netlist));
              endmodule"""
    )
    sources = [tmp_path / name for name in ("rtl.v", "n.v", "both.v")]
    run_verilog_bench(sources, "both", __name__, tmp_path, inputs=list(INPUTS))
