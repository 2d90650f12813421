import pytest
from matplotlib.image import imread

from examples.sew import depth


@pytest.mark.reference
def test_a_deeper_sew_network_trains_no_worse(data_dir, tmp_path):
    shallow, deep = depth.main(["--quick", "-o", str(tmp_path / "plot.png")])["add"].values()
    assert deep >= shallow > 40
    assert imread(tmp_path / "plot.png").std() > 0.05
