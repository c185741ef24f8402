"""The server's private temporary directory, and the removal of those left by killed servers."""

import contextlib
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

DIRECTORY_PREFIX = "advdemo-server-"
# A 0.2.0 server has no lock file, but updates its directory's mtime every 10 s while it runs.
HEARTBEAT_TIMEOUT_SECONDS = 60


@contextlib.contextmanager
def _lock_and_remove(directory: Path) -> Iterator[None]:
    """Hold the lock of `directory`, then remove both. Raise TimeoutError if it is already held."""
    lock = FileLock(directory.with_suffix(".lock"), timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()


def _remove_orphaned_directories(parent: Path) -> None:
    """Remove the directories of dead servers, whose locks the operating system has released."""
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*/"):
        with contextlib.suppress(OSError):
            has_heartbeat = time.time() - directory.stat().st_mtime < HEARTBEAT_TIMEOUT_SECONDS
            if directory.with_suffix(".lock").exists() or not has_heartbeat:
                with _lock_and_remove(directory):
                    pass


@contextlib.contextmanager
def create_temp_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent` that only this user can read, and remove it on exit."""
    parent.mkdir(parents=True, exist_ok=True)
    _remove_orphaned_directories(parent)
    directory = parent.resolve() / f"{DIRECTORY_PREFIX}{secrets.token_hex(8)}"
    # Lock first, so that a server starting concurrently never sees the directory unlocked.
    with _lock_and_remove(directory):
        directory.mkdir(mode=0o700)
        yield directory
