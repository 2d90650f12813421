import errno
import os

import pytest

from spikefold.network.errors import OutputError
from spikefold.network.files import write_atomically


def test_it_makes_the_folder_and_leaves_only_the_file(tmp_path):
    path = tmp_path / "new folder" / "file"
    write_atomically(path, b"old")
    write_atomically(path, b"new")
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"new")]


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "file"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OutputError, match="No space left"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_link_stays_a_link(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"
