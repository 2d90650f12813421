import pytest
from matplotlib.image import imread


@pytest.fixture
def run_quickly(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKEFOLD_CACHE", str(tmp_path))

    def run(example):
        results = example.main(["--quick", "-o", str(tmp_path / "plot.png")])
        assert imread(tmp_path / "plot.png").std() > 0.05
        return results

    return run
