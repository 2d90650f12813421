import pytest
import snntorch
import torch
from torch import nn

from spikefold import DataError, OptionError, convert
from tests.quantize.models import imported
from tests.spiking_models import spikes

STEPS = 7


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.lif = nn.Linear(6, 3), snntorch.Leaky(0.9, 0.3, init_hidden=True)

    def forward(self, x):
        return torch.stack([self.lif(self.fc(x[step])) for step in range(STEPS)])


def one_step(*first):
    return nn.Sequential(*first, nn.Linear(6, 3), snntorch.Leaky(0.9, 0.3, init_hidden=True))


@pytest.mark.parametrize("samples", [5, 40, 5000])
@pytest.mark.parametrize(
    ("model", "timing"),
    [
        (Looping, {"sequence": True}),
        (Looping, {"steps": STEPS}),
        (one_step, {"steps": STEPS, "sequence": True}),
        (one_step, {"steps": STEPS}),
        (lambda: one_step(nn.Flatten()), {"steps": STEPS}),
    ],
)
def test_time_first_frames_are_refused_where_the_steps_show_it(model, timing, samples):
    with pytest.raises(DataError, match=r"time seems to come first.*\(samples, steps, \.\.\.\)"):
        convert(model(), spikes(STEPS, samples, 6), **timing)


@pytest.mark.parametrize(("model", "steps"), [(Looping, None), (one_step, STEPS)])
def test_a_loader_of_time_first_batches_is_told_the_order(model, steps):
    batches = iter([spikes(STEPS, 16, 6, seed=seed) for seed in range(3)])
    with pytest.raises((DataError, OptionError), match=r"\(samples, steps, .*batch_first=True"):
        convert(model(), batches, steps=steps, sequence=True)


def test_as_many_samples_as_steps_are_taken():
    assert imported(one_step(nn.Flatten()), spikes(STEPS, 2, 3), steps=STEPS).steps == STEPS
    assert imported(Looping(), spikes(STEPS, STEPS, 6), sequence=True).steps == STEPS
