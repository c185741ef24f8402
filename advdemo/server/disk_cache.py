"""A file cache with a total size limit, a quota per client and a time to live."""

import contextlib
import errno
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from advdemo.server.errors import ServerBusyError
from advdemo.server.limits import Limits

CLIENT_QUOTA_FRACTION = 0.25
# Smaller files are counted at this size, which bounds the number of entries.
MIN_ENTRY_BYTES = 32_000
# Idle times much shorter than this do not affect which client is evicted from.
IDLE_GRACE_SECONDS = 60
# Freed in addition after ENOSPC, so that the following writes succeed at the first attempt.
ENOSPC_MARGIN_BYTES = 8_000_000
DISK_FULL_MESSAGE = "The server has no room on its disk for this"


@dataclass(eq=False)
class ClientQuota:
    """A client's identity and cache usage. Once closed, work in progress cannot store under it."""

    client_id: str
    access_times: dict[str, float] = field(default_factory=dict)
    """The keys that the client references, each with the time of its last use."""
    last_access_time: float = 0
    used_bytes: int = 0
    is_closed: bool = False


@dataclass(eq=False)
class _Entry:
    path: Path
    size: int = MIN_ENTRY_BYTES
    owners: set[ClientQuota] = field(default_factory=set)


@dataclass
class EntryWriter:
    """A file being written to the cache. It counts against the client's quota as it grows."""

    cache: "DiskCache"
    client: ClientQuota
    temp_key: str = field(default_factory=secrets.token_hex)
    size: int = 0

    def write(self, content: bytes | memoryview) -> None:
        self.cache._append_chunk(self, memoryview(content))

    def commit(self, key: str, path: Path | None = None) -> Path:
        """Publish the file under `key`, optionally at a `path` in a directory of its own."""
        return self.cache._commit_entry(self, key, path)


class DiskCache:
    """Reference-counted files: an entry counts against each owner and is deleted with the last."""

    def __init__(self, directory: Path, limits: Limits) -> None:
        self._directory = directory
        self._ttl_seconds = 3600 * limits.keep_hours
        self._capacity_bytes = limits.max_disk * 10**6
        self._entries: dict[str, _Entry] = {}
        self._clients = weakref.WeakValueDictionary[str, ClientQuota]()
        # Separate, so that `get_client` never waits for disk I/O on the event loop.
        self._lock, self._clients_lock = threading.RLock(), threading.Lock()
        self.used_bytes = 0

    def get_client(self, client_id: str) -> ClientQuota:
        with self._clients_lock:
            return self._clients.setdefault(client_id, ClientQuota(client_id))

    def get_path(self, client: ClientQuota, key: str) -> Path | None:
        """Return the file for `key` and add `client` to its owners, or return None on a miss."""
        with self._lock:
            entry = self._entries.get(key)
            if not entry or client.is_closed:
                return None
            if not entry.path.exists():
                for owner in list(entry.owners):
                    self._release_entry(owner, key)
                return None
            self._record_access(client, key)
            return entry.path

    @contextlib.contextmanager
    def open_writer(self, client: ClientQuota) -> Iterator[EntryWriter]:
        """Yield a writer for a new entry, whose file is deleted unless it is committed."""
        writer = EntryWriter(self, client)
        try:
            with self._lock:
                self._insert_entry(
                    client, writer.temp_key, _Entry(self._directory / writer.temp_key)
                )
            writer.write(b"")
            yield writer
        finally:
            with self._lock:
                self._release_entry(client, writer.temp_key)

    def delete_client(self, client_id: str) -> None:
        """Close `client_id` and every client `<client_id>.<tab>`, and release their entries."""
        with self._lock:
            for client in self._list_clients():
                if f"{client.client_id}.".startswith(f"{client_id}."):
                    client.is_closed = True
                    with self._clients_lock:
                        del self._clients[client.client_id]
                    for key in list(client.access_times):
                        self._release_entry(client, key)

    def remove_expired(self) -> None:
        cutoff = time.monotonic() - self._ttl_seconds
        with self._lock:
            for client in self._list_clients():
                for key, access_time in list(client.access_times.items()):
                    if access_time < cutoff:
                        self._release_entry(client, key)

    def shut_down(self) -> None:
        """Delete every entry and reject later writes, which would recreate the directory."""
        with self._lock:
            self._capacity_bytes = 0
            self._evict_until(0, pinned_key="")

    def _list_clients(self) -> list[ClientQuota]:
        with self._clients_lock:
            return list(self._clients.values())

    def _get_temp_entry(self, writer: EntryWriter) -> _Entry:
        if writer.temp_key not in self._entries:
            raise ServerBusyError("The server had to drop this file before it was whole")
        return self._entries[writer.temp_key]

    def _append_chunk(self, writer: EntryWriter, content: memoryview) -> None:
        def write_file() -> None:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with entry.path.open("ab") as file:
                file.truncate(writer.size)
                file.write(content)

        with self._lock:
            entry = self._get_temp_entry(writer)
            growth = max(0, writer.size + content.nbytes - entry.size)
            entry.size += growth
            writer.client.used_bytes += growth
            self.used_bytes += growth
            self._record_access(writer.client, writer.temp_key)
            if self.used_bytes > self._capacity_bytes:
                raise ServerBusyError(DISK_FULL_MESSAGE)
            self._write_with_eviction(write_file, writer.temp_key, content.nbytes)
            writer.size += content.nbytes

    def _commit_entry(self, writer: EntryWriter, key: str, path: Path | None) -> Path:
        def move_file() -> None:
            destination.parent.mkdir(parents=True, exist_ok=True)
            entry.path.replace(destination)

        destination = path or self._directory / secrets.token_hex()
        with self._lock:
            entry = self._get_temp_entry(writer)
            if existing_path := self.get_path(writer.client, key):
                return existing_path
            self._write_with_eviction(move_file, writer.temp_key, 0)
            self._release_entry(writer.client, writer.temp_key)
            self._insert_entry(writer.client, key, _Entry(destination, entry.size))
            return destination

    def _write_with_eviction(self, write: Callable[[], None], pinned_key: str, size: int) -> None:
        """Call `write`, evicting entries for as long as it fails because the disk is full."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
            previous_bytes = self.used_bytes
            self._evict_until(previous_bytes - size - ENOSPC_MARGIN_BYTES, pinned_key)
            if self.used_bytes == previous_bytes:
                raise ServerBusyError(DISK_FULL_MESSAGE)

    def _insert_entry(self, client: ClientQuota, key: str, entry: _Entry) -> None:
        if not client.is_closed:
            self._entries[key] = entry
            self.used_bytes += entry.size
            self._record_access(client, key)

    def _record_access(self, client: ClientQuota, key: str) -> None:
        """Record that `client` uses `key`, then evict other entries to meet both size limits."""
        if key not in client.access_times:
            self._entries[key].owners.add(client)
            client.used_bytes += self._entries[key].size
        client.access_times[key] = client.last_access_time = time.monotonic()
        quota_bytes = CLIENT_QUOTA_FRACTION * self._capacity_bytes
        while client.used_bytes > quota_bytes and len(client.access_times) > 1:
            self._evict_entry(client, key)
        self._evict_until(self._capacity_bytes, key)

    def _release_entry(self, client: ClientQuota, key: str) -> None:
        """Remove `client` from the owners of `key`, and delete the file if it was the last."""
        if client.access_times.pop(key, None) is None:
            return
        entry = self._entries[key]
        entry.owners.remove(client)
        client.used_bytes -= entry.size
        if not entry.owners:
            self.used_bytes -= self._entries.pop(key).size
            with contextlib.suppress(OSError):
                entry.path.unlink(missing_ok=True)
                if entry.path.parent != self._directory:
                    entry.path.parent.rmdir()

    def _evict_until(self, target_bytes: int, pinned_key: str) -> None:
        """Evict from the client with the largest usage × idle time until `target_bytes` is met."""

        def get_score(client: ClientQuota) -> float:
            idle_seconds = time.monotonic() - client.last_access_time
            return client.used_bytes * (IDLE_GRACE_SECONDS + idle_seconds)

        while self.used_bytes > target_bytes:
            clients = [
                client
                for client in self._list_clients()
                if client.access_times.keys() - {pinned_key}
            ]
            if not clients:
                return
            self._evict_entry(max(clients, key=get_score), pinned_key)

    def _evict_entry(self, client: ClientQuota, pinned_key: str) -> None:
        """Release one entry by size-weighted LRU.

        All `/attack` uploads share one quota, where plain LRU would let a flood of large files
        evict everyone else's.
        """

        def get_score(key: str) -> float:
            return self._entries[key].size ** 2 * (time.monotonic() - client.access_times[key])

        self._release_entry(client, max(client.access_times.keys() - {pinned_key}, key=get_score))
