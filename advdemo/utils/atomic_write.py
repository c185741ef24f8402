"""Atomic file replacement: a reader sees the old content or the new, even after a crash."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomically(path: Path, is_locked: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception.

    With `is_locked` there is no other writer, so the temporary name is fixed and the next write
    removes a file left by a killed process.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `tempfile`, whose files ignore the umask and can be read only by their owner.
    token = "advdemo" if is_locked else secrets.token_hex(4)
    temporary_path = path.with_name(f".{path.name}.{token}.partial")
    temporary_path.unlink(missing_ok=True)
    try:
        with temporary_path.open("xb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> Path:
    """Atomically replace `path` with `content`, creating parent directories. Return `path`."""
    with open_atomically(path) as file:
        file.write(content)
    return path
