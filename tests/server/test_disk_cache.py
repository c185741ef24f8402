"""Quotas, eviction, expiry and reference counting in the disk cache."""

import errno
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from advdemo.server.disk_cache import CLIENT_QUOTA_FRACTION, DiskCache
from advdemo.server.errors import ServerBusyError
from advdemo.server.limits import Limits

KB = 1000


def write_entry(cache, client_id, key, size):
    with cache.open_writer(cache.get_client(client_id)) as writer:
        for _ in range(4):
            writer.write(bytes(size // 4))
        return writer.commit(key)


def is_owner(cache, client_id, key):
    return key in cache.get_client(client_id).access_times


def get_disk_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("flood_client_count", [1, 32])
def test_flood_evicts_only_its_own_entries(tmp_path, flood_client_count):
    cache = DiskCache(tmp_path, Limits(max_disk=10))
    for student in range(10):
        write_entry(cache, f"student {student}", f"image {student}", 100 * KB)
    for index in range(32):
        write_entry(cache, f"flood {index % flood_client_count}", f"junk {index}", 630 * KB)
        assert get_disk_bytes(tmp_path) <= 10**7
    assert all(is_owner(cache, f"student {index}", f"image {index}") for index in range(10))
    assert is_owner(cache, f"flood {31 % flood_client_count}", "junk 31")
    assert cache.get_client("flood 0").used_bytes <= 10**7 * CLIENT_QUOTA_FRACTION


def test_idle_clients_are_evicted_before_active_ones(tmp_path):
    cache = DiskCache(tmp_path, Limits(max_disk=1))
    for index in range(9):
        write_entry(cache, f"gone {index}", f"old {index}", 100 * KB)
        cache.get_client(f"gone {index}").last_access_time -= 3600
    for key in "ab":
        write_entry(cache, "here", key, 120 * KB)
    assert is_owner(cache, "here", "a")


@given(st.lists(st.tuples(st.sampled_from("pfc"), *(st.integers(0, 5),) * 2), max_size=40))
def test_used_bytes_match_the_disk(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("cache")
    cache = DiskCache(directory, Limits(max_disk=1))
    for action, client_id, key in actions:
        client = cache.get_client(str(client_id))
        if action == "p":
            assert write_entry(cache, str(client_id), str(key), 60 * KB * (key + 1)).exists()
        elif action == "f":
            cache.get_path(client, str(key))
        else:
            cache.delete_client(client.client_id)
        assert get_disk_bytes(directory) == cache.used_bytes <= 10**6


def test_shared_entry_is_deleted_with_last_owner_and_closed_client_cannot_commit(tmp_path):
    cache = DiskCache(tmp_path, Limits())
    first, second = cache.get_client("first"), cache.get_client("second")
    path = write_entry(cache, "first", "sample", 4)
    cache.get_path(second, "sample")
    with cache.open_writer(first) as late:
        cache.delete_client(first.client_id)
        with pytest.raises(ServerBusyError):
            late.commit("result")
    assert list(tmp_path.iterdir()) == [path]
    cache.delete_client(second.client_id)
    assert list(tmp_path.iterdir()) == []


def test_unused_entry_expires(tmp_path):
    cache = DiskCache(tmp_path, Limits())
    stale, fresh = (write_entry(cache, "ada", key, 4) for key in ("stale", "fresh"))
    cache.get_client("ada").access_times["stale"] -= 5 * 3600
    cache.remove_expired()
    assert (stale.exists(), fresh.exists()) == (False, True)


def test_enospc_evicts_and_leaves_no_partial_file(tmp_path, monkeypatch):
    class FullDiskFile(io.FileIO):
        def write(self, content):
            free_bytes = 30_000 * KB - get_disk_bytes(tmp_path)
            super().write(content[:free_bytes])
            if len(content) > free_bytes:
                raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "open", lambda path, mode: FullDiskFile(path, mode))
    cache = DiskCache(tmp_path, Limits())
    image = write_entry(cache, "student", "image", 100 * KB)
    for index in range(8):
        assert write_entry(cache, "flood", str(index), 9000 * KB).stat().st_size == 9000 * KB
    assert image.exists()
    with pytest.raises(ServerBusyError, match="no room on its disk"):
        write_entry(cache, "flood", "too large", 32_000 * KB)
    assert get_disk_bytes(tmp_path) == 0
    assert write_entry(cache, "later", "another", 100 * KB).exists()


def test_externally_deleted_file_is_a_miss(tmp_path):
    cache = DiskCache(tmp_path, Limits())
    write_entry(cache, "ada", "image", 4).unlink()
    assert cache.get_path(cache.get_client("ada"), "image") is None
    assert write_entry(cache, "ada", "image", 4).exists()


def test_shut_down_deletes_entries_and_rejects_writes(tmp_path):
    cache = DiskCache(tmp_path, Limits())
    write_entry(cache, "ada", "image", 4)
    cache.shut_down()
    with pytest.raises(ServerBusyError):
        write_entry(cache, "ada", "late", 4)
    assert list(tmp_path.iterdir()) == []
