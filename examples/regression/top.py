"""A top level of one's own: an exported core, a FIFO behind it, and the winning class."""

from amaranth import Cat, ClockDomain, Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from spikefold.hdl.ports import AxiStream, core_ports
from spikefold.hdl.verilog import VerilogModule


class Classifier(wiring.Component):
    """Scores leave on ``m_axis``. In the cycle after a sample's last, ``label_valid`` is high and
    ``label`` is the first of the largest."""

    def __init__(self, *, core: str, port_bits: int) -> None:
        self._core = VerilogModule(core, wiring.Signature(core_ports(port_bits)))
        super().__init__(
            {
                "aclk": In(1),
                "aresetn": In(1),
                "s_axis_config": In(AxiStream(port_bits)),
                "s_axis": In(AxiStream(port_bits)),
                "m_axis": Out(AxiStream(32)),
                "label": Out(8),
                "label_valid": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.domains.sync = sync = ClockDomain(local=True)
        m.d.comb += [sync.clk.eq(self.aclk), sync.rst.eq(~self.aresetn)]

        m.submodules.core = core = self._core
        wiring.connect(m, wiring.flipped(self.s_axis_config), core.program)
        wiring.connect(m, wiring.flipped(self.s_axis), core.sample)

        m.submodules.fifo = fifo = SyncFIFO(width=33, depth=4)
        scores = self.m_axis
        m.d.comb += [
            fifo.w_data.eq(Cat(core.result.tdata, core.result.tlast)),
            fifo.w_en.eq(core.result.tvalid),
            core.result.tready.eq(fifo.w_rdy),
            Cat(scores.tdata, scores.tlast).eq(fifo.r_data),
            scores.tvalid.eq(fifo.r_rdy),
            fifo.r_en.eq(scores.tready),
        ]

        index, best = Signal(8), Signal(signed(32))
        m.d.sync += self.label_valid.eq(0)
        with m.If(scores.tvalid & scores.tready):
            m.d.sync += index.eq(index + 1)
            with m.If((index == 0) | (scores.tdata.as_signed() > best)):
                m.d.sync += [best.eq(scores.tdata), self.label.eq(index)]
            with m.If(scores.tlast):
                m.d.sync += [index.eq(0), self.label_valid.eq(1)]
        return m
