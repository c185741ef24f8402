"""Write to an output directory without losing an input, an edit or another program's file."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from advdemo.errors import InputError, format_value
from advdemo.outputs.manifest import (
    MANIFEST_FILE,
    DiskOrZipPath,
    ManifestEntry,
    hash_file,
    parse_manifest,
)
from advdemo.outputs.migration import infer_manifest
from advdemo.utils.atomic_write import open_atomically

LOCK_TIMEOUT_SECONDS = 2
OVERWRITE_HINT = "pass another output path, or --overwrite (overwrite=True in Python)"


class WriteError(InputError):
    """The operating system rejected a write."""


class UnmanagedFileError(InputError):
    """A write would replace a file that was edited, or that advdemo did not create."""

    @classmethod
    def from_path(cls, path: Path) -> "UnmanagedFileError":
        """Return the error for the file at `path`."""
        return cls(
            f"Cannot overwrite {format_value(path.name)} in {format_value(str(path.parent))}: "
            "it was modified or this command did not create it, so its content would be lost; "
            "move it, or pass another output path."
        )


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an OSError from the block as a WriteError that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"Cannot write to {format_value(str(path))} ({error.strerror}); "
            "pass another output path."
        ) from error


def read_manifest(directory: DiskOrZipPath) -> list[ManifestEntry]:
    """Return the entries of the directory's manifest, inferring them if it has none."""
    if (directory / MANIFEST_FILE).is_file():
        return list(parse_manifest((directory / MANIFEST_FILE).read_bytes()))
    return list(infer_manifest(directory))


def list_managed_files(directory: Path) -> set[Path]:
    """Return the unmodified files that advdemo wrote with `directory` as its output.

    Some are in subdirectories, such as `directory / "frames/000000.png"`. Raises OSError if the
    directory cannot be read.
    """
    return {
        path
        for entry in read_manifest(directory)
        if (path := directory / entry.name).is_file()
        and (entry.sha256 is None or entry.sha256 == hash_file(path))
    }


def check_replaceable(
    output_path: Path, old_paths: Collection[Path], inputs: Iterable[Path], is_allowed: bool
) -> None:
    """Raise InputError if deleting `old_paths` would delete one of `inputs`, or is not allowed."""
    affected_paths = {*old_paths, *(path.parent for path in old_paths)}
    for source in filter(Path.exists, inputs):
        if any(map(source.samefile, affected_paths)):
            raise InputError(
                f"Saving to {format_value(str(output_path))} would replace "
                f"{format_value(source.name)}, which is an input; pass another output path."
            )
    if old_paths and not is_allowed:
        raise InputError(
            f"{format_value(str(output_path))} already holds a result; {OVERWRITE_HINT}."
        )


def _remove_if_empty(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()


@contextmanager
def lock_output(output_path: Path, lock_path: Path) -> Iterator[None]:
    """Hold the file lock at `lock_path`. Raises InputError naming `output_path` on timeout.

    Missing parent directories are created, and removed again if they stay empty.
    """
    with ExitStack() as stack:
        with translate_write_errors(output_path):
            stack.callback(_remove_if_empty, [p for p in lock_path.parents if not p.exists()])
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock_path, timeout=LOCK_TIMEOUT_SECONDS))
            except Timeout:
                raise InputError(
                    f"Another advdemo run is writing to {format_value(str(output_path))}; "
                    "wait for it to finish, or pass another output path."
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


class OutputDirectory:
    """The files of one kind in a locked directory. Create it with `open_output_directory`."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path = path
        self._kind = kind
        self._entries: dict[str, list[ManifestEntry]] = defaultdict(list)
        self._is_modified = False
        for entry in read_manifest(path):
            self._entries[entry.name].append(entry)

    def _find_entry(self, name: str) -> ManifestEntry | None:
        """Return the entry of this kind that matches the file's current content."""
        entries = [entry for entry in self._entries.get(name, ()) if entry.has_kind(self._kind)]
        if not entries or not (self.path / name).is_file():
            return None
        if entries[-1].sha256 is None:
            return entries[-1]
        digest = hash_file(self.path / name)
        return next((entry for entry in reversed(entries) if entry.sha256 == digest), None)

    def _list_unmodified_entries(self) -> list[ManifestEntry]:
        """Return the entries of this kind whose files exist with the recorded content."""
        return list(filter(None, map(self._find_entry, self._entries)))

    def _check_managed(self, name: str) -> None:
        """Raise UnmanagedFileError if `name` exists and is not an unmodified file of this kind."""
        if os.path.lexists(self.path / name) and not self._find_entry(name):
            raise UnmanagedFileError.from_path(self.path / name)

    def check_writable(
        self, names: Iterable[str], overwrite: bool, inputs: Iterable[Path] = ()
    ) -> None:
        """Raise InputError unless `names` can be written and the old files of this kind removed.

        The files of a killed or failed run can be replaced without `overwrite`.
        """
        with translate_write_errors(self.path):
            for name in names:
                self._check_managed(name)
            entries = self._list_unmodified_entries()
            is_allowed = overwrite or all(entry.is_pending for entry in entries)
            check_replaceable(self.path, [self.path / e.name for e in entries], inputs, is_allowed)

    def _save_manifest(self) -> None:
        with open_atomically(self.path / MANIFEST_FILE, is_locked=True) as file:
            file.writelines(e.to_line() for entries in self._entries.values() for e in entries)

    def _prepare_manifest(self) -> None:
        """Before the first change, store an inferred manifest and drop any truncated line."""
        if not self._is_modified:
            self._save_manifest()
            self._is_modified = True

    def add_entry(self, name: str, sha256: str | None = None) -> None:
        """Add a file to the manifest before it is written; without `sha256`, by name alone."""
        entry = ManifestEntry(name, self._kind, sha256, is_pending=True)
        with translate_write_errors(self.path):
            self._check_managed(name)
            self._prepare_manifest()
            with (self.path / MANIFEST_FILE).open("ab") as manifest:
                manifest.write(entry.to_line())
        self._entries[name].append(entry)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Yield a temporary file that replaces `name` if the block exits without an exception."""
        path = self.path / name
        with translate_write_errors(path), open_atomically(path, is_locked=True) as file:
            yield file
            file.flush()
            self.add_entry(name, hash_file(Path(file.name)))

    def write(self, name: str, content: bytes) -> None:
        """Write the file `name` atomically, and add it to the manifest."""
        with self.open(name) as file:
            file.write(content)

    def remove(self, name: str) -> None:
        """Delete a file if it is of this kind and unmodified."""
        with translate_write_errors(self.path / name):
            if self._find_entry(name):
                self._prepare_manifest()
                (self.path / name).unlink()

    def clear(self, keep: Collection[str] = ()) -> None:
        """Delete the unmodified files of this kind, except those named in `keep`."""
        for name in self._entries.keys() - keep:
            self.remove(name)

    def replace_all(self, files: Mapping[str, bytes], keep: Collection[str] = ()) -> None:
        """Replace the files of this kind, except `keep`, so that a kill never mixes two outputs."""
        # The old files go once all the new ones are on disk, and before any of those is renamed.
        with ExitStack() as stack:
            for name, content in files.items():
                file = stack.enter_context(self.open(name))
                self._check_managed(name)
                file.write(content)
                file.flush()
            self.clear(keep)

    def commit(self) -> None:
        """Mark this kind's files as complete, and drop the entries of deleted or older content."""
        if not self._is_modified:
            return
        for entry in self._list_unmodified_entries():
            self._entries[entry.name] = [entry._replace(is_pending=False)]
        for name in [name for name in self._entries if not (self.path / name).exists()]:
            del self._entries[name]
        self._save_manifest()


@contextmanager
def open_output_directory(path: Path, kind: str) -> Iterator[OutputDirectory]:
    """Lock `path` for the block. Raises InputError if another run holds the lock."""
    if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on names that are too long)
        raise InputError(
            f"{format_value(str(path))} is a file; pass a directory as the output path."
        )
    with lock_output(path, path / ".advdemo.lock"):
        with translate_write_errors(path):
            output = OutputDirectory(path, kind)
        yield output
        with translate_write_errors(path):
            output.commit()
