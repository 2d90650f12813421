import os

import pytest

from spikefold.network import cache
from spikefold.network.cache import CacheEntry
from spikefold.network.errors import ToolError

CONTENT = bytes(range(200))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKEFOLD_CACHE", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def test_a_result_is_made_once_for_the_same_inputs(folder):
    path = CacheEntry("kind", ("a", 1)).find_or_make(lambda: CONTENT)
    assert path.parent == folder / "kind" and path.read_bytes() == CONTENT
    assert CacheEntry("kind", ("a", 1)).find_or_make(pytest.fail) == path
    assert CacheEntry("kind", ("a", 2)).find() is None


@pytest.mark.parametrize("damaged", [b"", CONTENT[:100], CONTENT + b"\0", b"\1" + CONTENT[1:]])
def test_a_damaged_entry_is_made_again(damaged):
    entry = CacheEntry("kind", "inputs")
    entry.store(CONTENT).write_bytes(damaged)
    assert entry.find() is None
    assert entry.find_or_make(lambda: CONTENT).read_bytes() == CONTENT


def test_storing_replaces_the_earlier_content(folder):
    entry = CacheEntry("kind", "inputs")
    entry.store(b"first")
    entry.store(b"second")
    assert [path.read_bytes() for path in folder.glob("*/*")] == [b"second"]


def test_a_full_cache_loses_what_was_used_longest_ago_and_no_file_of_the_users(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * len(CONTENT))
    entries = [CacheEntry(kind, number) for number, kind in enumerate("abab")]
    for second, entry in enumerate(entries[:3]):
        os.utime(entry.store(CONTENT), (second, second))
    (mine := folder / "a" / "my-notes.txt").write_bytes(CONTENT * 9)
    entries[0].find()
    entries[3].store(CONTENT)
    assert [bool(entry.find()) for entry in entries] == [True, False, True, True]
    assert entries[1].store(CONTENT * 9).exists() and mine.exists()


def test_a_cache_that_cannot_be_written_is_named(folder):
    folder.parent.touch()
    with pytest.raises(ToolError, match="Set SPIKEFOLD_CACHE"):
        CacheEntry("kind", "inputs").find_or_make(bytes)
