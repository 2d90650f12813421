"""Adapting CXXRTL's C++ to a model that is evaluated only on the rising edges of ``clk``.

CXXRTL writes a whole design as a few huge functions, on which a compiler is very slow. These edits
save it time. None changes what the model computes, so one that finds no text to edit is harmless.
"""

import re

from spikefold.network.errors import ToolError

_CELLS_A_FUNCTION = 60
_EVALUATION = re.compile(r"(?<=::eval\(performer \*performer\) \{\n).*?(?=^\treturn)", re.S | re.M)
_DECLARATION = re.compile(r"^\tvalue<\d+> \w+;\n", re.M)
_BETWEEN_CELLS = re.compile(r"(?<=[;}]\n)(?=\t// )")
_WIRE_COMMIT = re.compile(r"if \((?!memory)(\w+)\.commit\(observer\)\) changed = true;")
_PREPARE_EDGE = """
// Settles the logic, and works out the state after a rising edge. commit() then enters that state.
template <class Model> void prepare_edge(Model &model) {
    // One pass does both, unless Yosys found no order for the logic.
    static const bool one_pass = std::make_unique<Model>()->eval();
    if (!one_pass) {
        model.p_clk.set(false);
        model.step();
    }
    model.prev_p_clk.set(false);
    model.p_clk.set(true);
    model.eval();
}
"""


def for_rising_edges(model: str) -> str:
    """The model's text, with the function ``prepare_edge`` by which it must be run."""
    if set(re.findall(r"bool (\w+edge_\w+)\(\) const", model)) != {"posedge_p_clk"}:
        raise ToolError(
            "cxxrtl takes only Verilog whose flip-flops all use the rising edge of clk. "
            "Give --simulator verilator."
        )
    if "bool converged = true;" in model:  # Each pass is then an edge, and none is repeated.
        model = model.replace("if (posedge_p_clk) {", "{")
        model = _WIRE_COMMIT.sub(r"\1.curr = \1.next;", model)
    model = re.sub(r"^(?=void \w+::reset\(\))", "CXXRTL_EXTREMELY_COLD ", model, flags=re.M)
    return model + _PREPARE_EDGE


def in_small_functions(model: str) -> str:
    """Cut up the evaluation, as a compiler's time grows faster than the length of a function."""
    return _EVALUATION.sub(lambda body: _cut_up(body[0]), model)


def _cut_up(body: str) -> str:
    start = max((found.end() for found in _DECLARATION.finditer(body)), default=0)
    cells = _BETWEEN_CELLS.split(body[start:])
    parts = (cells[at : at + _CELLS_A_FUNCTION] for at in range(1, len(cells), _CELLS_A_FUNCTION))
    calls = (f"[&]() __attribute__((noinline)) {{\n{''.join(part)}}}();\n" for part in parts)
    return "".join([body[:start], cells[0], *calls])
