"""The choice of simulator, and a summary of the corner cases that the passing tests hit."""

from spikefold.sim.coverage import Coverage


def pytest_addoption(parser):
    parser.addoption("--simulator", default="icarus", choices=("icarus", "verilator"))


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    total = sum((Coverage(dict(report.user_properties)) for report in passed), Coverage())
    terminalreporter.section("corner cases")
    terminalreporter.write_line(str(total))
