import shutil
import subprocess
import sys
from xml.etree import ElementTree


def test_a_copy_passes_with_a_junit_report_and_hits_every_corner_case(tmp_path, pytestconfig):
    shutil.copytree(pytestconfig.rootpath / "examples/regression", tmp_path / "mine")
    command = [sys.executable, "-m", "pytest", "mine", "--junitxml=report.xml", "--basetemp=work"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert "corner cases were hit" in done.stdout and "MISSED" not in done.stdout

    cases = ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")
    silent = [case.find(".//property[@name='all inputs silent']").get("value") for case in cases]
    assert silent == ["0", "1", "0", "0"]
