import re

from spikefold.network import progress


def work():
    with progress.bar("Rounding"):
        for outer in progress.track(range(2)):
            for _ in progress.track(range(2 + 3 * outer)):
                pass


def test_quick_work_shows_nothing(capsys):
    work()
    assert capsys.readouterr() == ("", "")


def test_nested_loops_divide_their_share_of_one_bar(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    work()
    shares = re.findall(r"Rounding \[[#.]+\] (\d+)%", capsys.readouterr().err)
    assert sorted(set(map(int, shares))) == [0, 25, 50, 60, 70, 80, 90]
