import re

import numpy as np
import pytest
import torch

import spikefold as sf
from spikefold.boards.catalog import load_board
from spikefold.program.planner import plan
from spikefold.quantize import convert
from spikefold.quantize.search.sensitivity import measure_sensitivity
from tests.quantize.models import imported, mlp, outputs, relative_error, samples, trained


def needs_exact_inputs():
    """Its inputs share a large swing, which the first layer cancels."""
    model, x = mlp(8, 48, 48, 1), samples(4000, 8) + 2 * samples(4000, 1, seed=1)
    model[0].weight.data -= model[0].weight.data.mean(dim=1, keepdim=True)
    return model, x


def test_the_measured_errors_add_up_to_those_of_a_whole_rounding():
    model, x = needs_exact_inputs()
    weights, times = measure_sensitivity(imported(model, x), x[:1000], own_scales=False)
    assert times["input"] > 2 * max(times["0"], times["2"], weights["2"], weights["4"])
    network = convert(model, x[:1000], weight_bits=8, time_bits=4)
    squared = np.mean((network.run(x) - outputs(model, x)) ** 2)
    assert sum(times.values()) == pytest.approx(squared, rel=0.4)


def test_bits_go_where_they_are_needed_and_the_aim_holds_on_new_samples(capsys):
    model, x = needs_exact_inputs()
    network = convert(model, x[:1000])
    widths = network.report["layer_widths"]
    assert widths["input"]["time_bits"] == network.report["time_bits"] > widths["0"]["time_bits"]
    printed = capsys.readouterr().err
    for node in network.nodes[:-1]:
        bits = widths[node.name]
        assert (node.weight_bits, node.window + 1) == (bits["weight_bits"], 2 ** bits["time_bits"])
        assert "{} {weight_bits}/{time_bits}".format(node.name, **bits) in printed
    assert 0.03 < relative_error(network.run(x[1000:]), outputs(model, x[1000:])) < 0.055


@pytest.mark.parametrize("last", [torch.nn.LeakyReLU(0.2), torch.nn.Hardtanh(-3, 3)])
def test_a_final_function_with_parameters_is_searched_too(last):
    model, x = needs_exact_inputs()
    network = convert(torch.nn.Sequential(model, last), x[:300], accept_poor=True)
    assert network.report["time_bits"] > 4 and network.report["calibration"]["error"] < 0.07


def test_widths_that_are_set_hold_while_the_others_are_searched():
    model, x = needs_exact_inputs()
    network = convert(model, x[:300], weight_bits=6, windows={"2": 100}, layer_bits={"4": 5})
    assert [node.weight_bits for node in network.nodes] == [6, 6, 5]
    assert network.nodes[1].window == 100 and network.encoding.window > 31


def test_fine_tuning_keeps_each_layers_widths():
    model, x = needs_exact_inputs()
    plain = convert(model, x[:300])
    tuned = convert(model, x[:300], train=x[300:1500], epochs=6, spikes=0.1, max_loss=100)
    assert tuned.report["tuning"]["kept"] == "tuned"
    assert tuned.report["layer_widths"] == plain.report["layer_widths"]


def holding(most_bits):
    """A stand-in for a board whose memory holds so many bits of weights."""

    def check(network):
        bits = sum(node.weights.size * node.weight_bits for node in network.nodes)
        if bits > most_bits:
            raise sf.CapacityError(f"it needs {bits} bits.")

    return check


def test_a_miss_for_the_boards_sake_says_how_near_it_came():
    model, x = needs_exact_inputs()
    with pytest.raises(sf.PoorResultError) as refusal:
        convert(model, x[:300], board=holding(2.2 * 57 * 48))
    pattern = r"with 2-.* error of (\S+)% .*fit the board.* error of (\S+)% .*it needs \d+ bits"
    reached, wanted = map(float, re.search(pattern, str(refusal.value)).groups())
    assert reached > 5 >= wanted
    kept = convert(model, x[:300], board=holding(2.2 * 57 * 48), accept_poor=True)
    assert holding(2.2 * 57 * 48)(kept) is None and f"{reached}%" in kept.report["warning"]


def test_a_board_that_no_widths_fit_is_an_error_and_set_widths_are_never_lowered():
    model, x = mlp(6, 16, 2), samples(200, 6)
    with pytest.raises(sf.CapacityError, match="even with 2-bit weights and 1-bit times, it needs"):
        convert(model, x, board=holding(100), accept_poor=True)
    with pytest.raises(sf.CapacityError, match=r"with 4-bit weights.*leave unset"):
        convert(model, x, board=holding(500), weight_bits=4)
    with pytest.raises(sf.OptionError, match="no board 'ulx4s'"):
        sf.convert(model, x, board="ulx4s")


def test_widths_go_under_4_bits_for_a_real_board():
    y = np.random.default_rng(0).integers(4, size=600)
    x = samples(600, 300) + samples(4, 300, seed=1)[y]
    torch.manual_seed(0)
    model = trained(mlp(300, 340, 4), x, y, steps=10, rate=1e-3)
    chip = load_board("tang-nano-9k").chip
    network = sf.convert(model, x[:200], labels=y[:200], board="tang-nano-9k")
    plan([network], chip)
    assert network.nodes[0].weight_bits < 4 and np.mean(network.run(x).argmax(1) == y) > 0.99
