"""Each learning example, on the golden model."""

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal

from examples.learning import channels, drift, new_class


def run(example, folder):
    results = example.main(["--device", "golden", "-o", str(folder / "plot.png")])
    assert imread(folder / "plot.png").std() > 0.05
    return results.values()


@pytest.mark.reference
def test_drift(data_dir, tmp_path):
    learning, frozen = run(drift, tmp_path)
    assert frozen[0] - frozen[-1] > 20
    assert learning[-1] > (frozen[0] + frozen[-1]) / 2


@pytest.mark.reference
def test_new_class(data_dir, tmp_path):
    new, others = run(new_class, tmp_path)
    assert new[0] == 0 and new[-1] > 80
    assert others[-1] > others[0] - 3


def test_channels(tmp_path):
    levels, changes = run(channels, tmp_path)
    together = np.equal.outer(channels.SOURCES, channels.SOURCES)
    found = np.sign(changes) * (np.abs(changes) > changes.max() / 2)
    assert_array_equal(found, together * np.outer(channels.SIGNS, channels.SIGNS))
    assert levels.min() > levels.max() / 2


def test_missing_data_is_explained(monkeypatch, capsys):
    monkeypatch.delenv("SPIKEFOLD_DATA", raising=False)
    with pytest.raises(SystemExit):
        drift.main([])
    assert "set SPIKEFOLD_DATA" in capsys.readouterr().err
