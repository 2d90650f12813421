"""What nextpnr misses in the timing of the iCE40 UltraPlus's RAM and multiplier blocks."""

from spikefold.boards.timing import Cell

# Limits from Lattice's data sheet. The multiplier's holds unless its pipeline registers are used.
RAM_MHZ, _SPRAM_MHZ, _MULTIPLIER_MHZ = 150, 70, 50

# The times below are the worst in Project IceStorm's timings_up5k.txt. nextpnr takes 0.1 ns for
# each setup time of a RAM, and for every pin of a DSP block.
_RAM_SETUPS = {
    **{"RADDR": 0.39, "RE": 0.19, "RCLKE": 0.51},
    **{"WADDR": 0.43, "WDATA": 0.31, "MASK": 0.52, "WE": 0.26, "WCLKE": 0.51},
    **{"ADDRESS": 0.27, "DATAIN": 0.15, "MASKWREN": 0.15, "WREN": 0.29, "CHIPSELECT": 0.41},
    **{"STANDBY": 1.72, "SLEEP": 41.51},
}
# IceStorm times only some of the DSP block's modes, so its figures are split into stages here.
# Together they are at least IceStorm's figure in each of those modes.
_REGISTER = 0.47  # Into or out of a register inside the block.
_PRODUCTS = 3.84  # The four 8 × 8 products.
_SUM = 3.09  # Their sum, which is the 16 × 16 product.
_ADDER = 3.15  # The accumulator's adder.
_OUTPUT = 2.12
_CONTROL = 1.13  # The setup time of an enable or a reset.


def correct(cell: Cell) -> None:
    if cell.kind == "ICESTORM_DSP":
        _time_dsp(cell)
    elif cell.kind in ("ICESTORM_RAM", "ICESTORM_SPRAM"):
        cell.fastest_mhz = RAM_MHZ if cell.kind == "ICESTORM_RAM" else _SPRAM_MHZ
        for pin, clock in cell.setups:
            cell.setups[pin, clock] = _RAM_SETUPS.get(_bus_name(pin), _CONTROL)


def _time_dsp(cell: Cell) -> None:
    """Follow each route through an SB_MAC16, by the registers and the outputs that it selects."""

    def pins(*buses: str) -> list[str]:
        return [pin for pin in cell.inputs | cell.outputs if _bus_name(pin) in buses]

    def route(inputs: list[str], stages: list[tuple[float, bool]], outputs: list[str]) -> None:
        # A register adds its own delay to the logic behind it. _OUTPUT includes that already.
        launch = _REGISTER * any(registered for _, registered in stages[:-1]) * (not stages[-1][1])
        cell.add_route(inputs, [*stages, (launch + _OUTPUT, False)], outputs)

    def is_on(*parameters: str) -> bool:
        return all(map(cell.number, parameters))

    cell.delays, cell.setups = {}, {}
    cell.falling = {"CLK"} if is_on("NEG_TRIGGER") else set()
    carries = pins("CO", "ACCUMCO", "SIGNEXTOUT")
    for half in ("TOP", "BOT"):
        outputs = [pin for pin in pins("O") if (int(pin[2:]) >= 16) == (half == "TOP")]
        narrow = [(_PRODUCTS, is_on(f"{half}_8x8_MULT_REG"))]
        pipelined = is_on("TOP_8x8_MULT_REG", "BOT_8x8_MULT_REG", "PIPELINE_16x16_MULT_REG1")
        wide = [(_PRODUCTS, pipelined), (_SUM, is_on("PIPELINE_16x16_MULT_REG2"))]
        shown = cell.number(f"{half}OUTPUT_SELECT")  # The adder, its register, or a product.
        added = [[], narrow, wide, wide][cell.number(f"{half}ADDSUB_LOWERINPUT")]
        multiplier = added if shown < 2 else narrow if shown == 2 else wide
        if multiplier and not any(registered for _, registered in multiplier):
            cell.fastest_mhz = _MULTIPLIER_MHZ
        adder = [(_ADDER, shown == 1)] if shown < 2 else []
        for bus in "AB":
            register = [(_REGISTER * is_on(f"{bus}_REG"), is_on(f"{bus}_REG"))]
            route(pins(bus), register + multiplier + adder, outputs)
            route(pins(bus), [*register, *added, (_ADDER, False)], carries)
        into_adder = {
            ("C",): is_on("C_REG"),
            ("D",): is_on("D_REG"),
            ("ADDSUBTOP", "ADDSUBBOT", "OLOADTOP", "OLOADBOT", "CI", "ACCUMCI", "SIGNEXTIN"): False,
            (): not is_on(f"{half}ADDSUB_UPPERINPUT"),  # The accumulator's own register.
        }
        for buses, registered in into_adder.items():
            register = [(_REGISTER * registered, registered)]
            route(pins(*buses), register + adder, outputs if adder else [])
            route(pins(*buses), [*register, (_ADDER, False)], carries)
    for pin in cell.inputs:
        if pin == "CE" or "HOLD" in pin or "RST" in pin:
            cell.setups[pin, "CLK"] = _CONTROL


def _bus_name(pin: str) -> str:
    return pin.partition("_")[0]
