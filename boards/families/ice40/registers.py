"""Puts the register that follows a product at the very end of the iCE40's multiplier block.

Yosys either leaves that register in the fabric, or puts it in the middle of the multiplier. The
placer knows nothing of the 9 ns through the block, so it may then add long wires at both ends.
With the register at the end, only 2 ns of the block lie before the logic that follows it.
"""

from typing import Any

from spikefold.boards.netlist import HIGH, LOW, Cell, Net, Netlist, is_inferred, net_at

_MIDDLE = ("TOP_8x8_MULT_REG", "BOT_8x8_MULT_REG", "PIPELINE_16x16_MULT_REG1")
_END = "PIPELINE_16x16_MULT_REG2"
_WHOLE_PRODUCT = 3  # The value of TOPOUTPUT_SELECT and BOTOUTPUT_SELECT.


def register_products(module: dict[str, Any]) -> None:
    """Rewrite a module in place. Every net keeps its value in every cycle."""
    netlist = Netlist(module)
    for name, block in list(netlist.cells.items()):
        if block["type"] != "SB_MAC16" or not _has_a_free_end_register(block):
            continue
        if _absorb_flip_flops(netlist, name):
            block["parameters"][_END] = HIGH
        elif all(_number(block, register) for register in _MIDDLE):
            block["parameters"] |= dict.fromkeys(_MIDDLE, LOW) | {_END: HIGH}


def _has_a_free_end_register(block: Cell) -> bool:
    return (
        is_inferred(block)
        and all(_number(block, f"{half}OUTPUT_SELECT") == _WHOLE_PRODUCT for half in ("TOP", "BOT"))
        and not any(_number(block, name) for name in (_END, "MODE_8x8", "NEG_TRIGGER"))
        and all(block["connections"].get(pin, [LOW]) == [LOW] for pin in ("IRSTTOP", "IRSTBOT"))
    )


def _absorb_flip_flops(netlist: Netlist, name: str) -> bool:
    """Remove the flip-flops behind a block and give it their clock, if nothing else reads it."""
    block = netlist.cells[name]
    product = block["connections"]["O"]
    readers = sorted(reader for net in product for reader in netlist.readers[net])
    flip_flops = [netlist.cells[reader] for reader, _ in readers]
    if {(netlist.cells[reader]["type"], pin) for reader, pin in readers} != {("SB_DFF", "D")}:
        return False
    if netlist.ports & {*product, *(net_at(flip_flop, "Q") for flip_flop in flip_flops)}:
        return False
    # All of a block's registers share its clock and its enable.
    clocking: set[tuple[Net, Net]] = {(net_at(flip_flop, "C"), HIGH) for flip_flop in flip_flops}
    if any(_number(block, parameter) for parameter in block["parameters"] if "_REG" in parameter):
        clocking.add((net_at(block, "CLK"), net_at(block, "CE")))
    if len(clocking) != 1:
        return False
    ((clock, enable),) = clocking
    for pin, net in {"CLK": clock, "CE": enable, "IRSTBOT": LOW}.items():
        netlist.connect(name, pin, net)
    for reader, _ in readers:
        netlist.bypass(reader, data="D")
    return True


def _number(block: Cell, parameter: str) -> int:
    return int(block["parameters"].get(parameter, LOW), 2)
