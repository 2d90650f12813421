"""A program that follows the docs of release 0.1.0 keeps working."""

import inspect
import json
import pkgutil
import re

import pytest
from typer.main import get_command

from spikefold.cli import app
from tests.release.stored import STORED
from tests.test_docs import PAGES, examples, run_script

INTERFACE = json.loads((STORED / "interface.json").read_text())
TODAYS_EXAMPLES = ["\n".join(examples(page)) for page in PAGES]


@pytest.mark.parametrize("page", sorted(STORED.glob("examples/*")), ids=lambda page: page.stem)
def test_its_examples_run_here_or_as_part_of_todays_docs(page, tmp_path):
    if page.read_text() not in TODAYS_EXAMPLES:
        run_script(page.read_text(), tmp_path)


def has_member(owner, name):
    """Whether a module has the name, or a class has it or gives it to its instances."""
    if hasattr(owner, name):
        return True
    classes = [each for each in getattr(owner, "__mro__", ()) if "spikefold" in each.__module__]
    declared = re.compile(rf"^    {name}: |self\.{name}\b", re.MULTILINE)
    return any(declared.search(inspect.getsource(each)) for each in classes)


@pytest.mark.parametrize("name", INTERFACE["names"])
def test_its_names_exist_and_take_the_same_arguments(name):
    """In the record, a parameter that ends in = was given only by keyword."""
    path, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(path)
    assert has_member(owner, last)
    if released := INTERFACE["names"][name].split():
        signature = inspect.signature(getattr(owner, last))
        parameters = signature.parameters
        keywords = dict.fromkeys(word.rstrip("=") for word in released)
        signature.bind_partial(**keywords)  # It raises if one of them is not taken.
        positional = [p.name for p in parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
        in_order = [word for word in released if not word.endswith("=")]
        assert [word for word in positional if word in in_order] == in_order


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_its_commands_take_the_same_options(name):
    options = {option for each in get_command(app).commands[name].params for option in each.opts}
    assert set(INTERFACE["commands"][name].split()) <= options
