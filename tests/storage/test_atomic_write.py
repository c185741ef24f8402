import pytest

from advdemo.utils.atomic_write import open_atomically, write_atomically


def test_open_atomically_keeps_old_file_after_failed_write(tmp_path):
    path = write_atomically(tmp_path / "new/file", b"old")
    with pytest.raises(OSError, match="full"), open_atomically(path) as file:
        file.write(b"ne")
        raise OSError("full")
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [b"old"]


def test_open_atomically_does_not_mix_concurrent_writes(tmp_path):
    with open_atomically(tmp_path / "file") as first:
        first.write(b"first")
        write_atomically(tmp_path / "file", b"the second")
    assert (tmp_path / "file").read_bytes() == b"first"
