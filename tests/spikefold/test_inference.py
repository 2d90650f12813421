import numpy as np
import pytest
import torch
from torch import nn

import spikefold as sf
from spikefold.data import Data, DataHints, load_data
from spikefold.running.inference import on_golden
from tests.networks import random_network
from tests.stepping_networks import stepping


@pytest.mark.parametrize(("gain", "bias"), [(8, -4), (1, 0)], ids=["logit", "probability"])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_lone_output_changes_class_where_it_did_in_calibration(gain, bias, labelled):
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.tensor([[gain]]), "bias": torch.tensor([bias])})
    x = np.linspace(0, 1, 200)[:, np.newaxis]
    network = sf.convert(model, x, labels=x[:, 0] > 0.5 if labelled else None, time_bits=8)
    near = Data(np.array([[0.47], [0.53], [0.55]]), np.array([0, 1, 1]))
    assert on_golden(network, near).figures["accuracy"] == 1


def test_a_multi_step_network_has_as_many_classes_as_one_step_has_outputs(tmp_path):
    network = stepping(random_network([2, 6, 3]), 4)
    (tmp_path / "d.csv").write_text("1,2,dog\n3,4,cat\n5,6,emu\n")
    hints = DataHints.for_networks(network)
    assert load_data(tmp_path / "d.csv", hints=hints).y.tolist() == [1, 0, 2]
