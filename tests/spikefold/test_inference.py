import numpy as np
import pytest
import torch
from torch import nn

import spikefold as sf
from spikefold.data import Data
from spikefold.inference import on_golden


@pytest.mark.parametrize(("gain", "bias"), [(8, -4), (1, 0)], ids=["logit", "probability"])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_lone_output_changes_class_where_it_did_in_calibration(gain, bias, labelled):
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.tensor([[gain]]), "bias": torch.tensor([bias])})
    x = np.linspace(0, 1, 200)[:, np.newaxis]
    network = sf.convert(model, x, labels=x[:, 0] > 0.5 if labelled else None, time_bits=8)
    near = Data(np.array([[0.47], [0.53], [0.55]]), np.array([0, 1, 1]))
    assert on_golden(network, near).figures["accuracy"] == 1
