"""Each page's Python examples run, in order, in an empty folder; and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from spikefold.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_script(text, folder):
    script = folder / "example.py"
    script.write_text(text)
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    run_script("\n".join(examples(page)), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_cli_page_names_every_command_and_option():
    page = (ROOT / "docs/cli.md").read_text()
    for name, command in get_command(app).commands.items():
        assert f"| `{name} " in page
        options = {option for parameter in command.params for option in parameter.opts}
        unnamed = options - set(re.findall(r"-[-a-z]+", page))
        assert not [option for option in unnamed if option.startswith("-")], name


def test_the_contributing_page_names_files_that_exist():
    paths = re.findall(r"`([a-z]+/[\w./]*)`", (ROOT / "CONTRIBUTING.md").read_text())
    real = [path for path in paths if not re.search("NAME|SCHEME", path)]
    assert len(real) > 30
    assert [p for p in real if not any((ROOT / top / p).exists() for top in ("", "quantize"))] == []
