"""Each folded example at its quick setting."""

import math

import pytest
import torch

from examples.folded import denoise, fsdd, loops, speech, theta


@pytest.mark.reference
def test_theta(run_quickly):
    for curves in run_quickly(theta).values():
        for (short,), _, (long,) in curves.values():
            assert long > max(short, 65)


@pytest.mark.reference
def test_loops(run_quickly):
    for curves in run_quickly(loops).values():
        assert min(min(curves["coupled map"])) > 60


@pytest.mark.reference
def test_denoise(run_quickly):
    errors = run_quickly(denoise)
    assert errors["folded"] < errors["mean image"] / 2 < errors["noisy input"] / 2


@pytest.mark.reference
def test_speech(run_quickly, capsys):
    scores = run_quickly(speech)
    for task in ("Digit", "Speaker"):
        assert list(scores[task]) == [*speech.NETWORKS, *speech.RESERVOIRS]
        assert min(min(scores[task].values())) > 50
    assert "| [80, 50, 80], dense | 129 | 8,000 |" in capsys.readouterr().out


@pytest.mark.parametrize("hertz", [300, 1000, 3000])
def test_a_tone_lands_in_its_mel_band(hertz):
    def mel(frequency):
        return 2595 * math.log10(1 + frequency / 700)

    tone = torch.sin(2 * math.pi * hertz / 8000 * torch.arange(4000))
    loudest = fsdd.log_mel(tone, fsdd.mel_filters()).mean(1).argmax()
    assert loudest + 1 == round(mel(hertz) / mel(4000) * (fsdd.BANDS + 1))


def test_missing_data_is_explained(monkeypatch, capsys):
    monkeypatch.delenv("SPIKEFOLD_DATA", raising=False)
    with pytest.raises(SystemExit):
        theta.main([])
    assert "set SPIKEFOLD_DATA" in capsys.readouterr().err
