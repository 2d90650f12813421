import pytest
import torch
from torch import nn

from spikefold.network.errors import ModelError
from spikefold.quantize import convert


class Averaging(nn.Linear):
    def forward(self, x):
        return super().forward(x) / len(x)


def test_a_result_that_depends_on_the_batch_size_is_refused():
    torch.manual_seed(0)
    with pytest.raises(ModelError, match="size of the batch"):
        convert(Averaging(4, 2), torch.rand(64, 4))
