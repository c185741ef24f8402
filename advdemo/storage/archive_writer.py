"""Saving a set of files as a directory or a zip, or saving one file."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from advdemo.errors import InputError, format_value
from advdemo.outputs.directory import (
    UnmanagedFileError,
    check_replaceable,
    lock_output,
    open_output_directory,
    read_manifest,
    translate_write_errors,
)
from advdemo.outputs.manifest import MANIFEST_FILE, hash_bytes, hash_file
from advdemo.utils.atomic_write import open_atomically

FileContents = Mapping[str, bytes]


def add_report(files: FileContents, name: str, report: dict[str, Any]) -> dict[str, bytes]:
    """Return `files` plus a JSON report that holds their digests, which readers verify."""
    digests = {file_name: hash_bytes(content) for file_name, content in files.items()}
    return {**files, name: json.dumps({**report, "files": digests}, indent=2).encode()}


def create_zip(files: FileContents) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def _check_zip_is_managed(path: Path, kind: str) -> None:
    """Raise InputError unless the zip holds only unmodified advdemo output of that `kind`."""
    try:
        with zipfile.ZipFile(path) as archive:
            root = zipfile.Path(archive)
            unmanaged_names = set(archive.namelist()) - {MANIFEST_FILE}
            for entry in read_manifest(root):
                if entry.has_kind(kind) and entry.sha256 == hash_file(root / entry.name):
                    unmanaged_names.discard(entry.name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise UnmanagedFileError.from_path(path) from None
    if unmanaged_names:
        raise InputError(
            f"{format_value(str(path))} contains {format_value(min(unmanaged_names))}, "
            "which would be lost; pass another output path."
        )


def _check_zip_is_replaceable(
    path: Path, kind: str, overwrite: bool, inputs: Collection[Path]
) -> None:
    """Raise InputError if writing `path` would lose an input, a user's file or an earlier output.

    `overwrite` permits only the last of these.
    """
    with translate_write_errors(path):
        if path.exists():
            # An empty file, such as `mktemp` creates, may be replaced.
            if path.stat().st_size:
                _check_zip_is_managed(path, kind)
            check_replaceable(path, [path], filter(Path.is_file, inputs), overwrite)


def _write_zip(path: Path, files: FileContents) -> None:
    with translate_write_errors(path), open_atomically(path, is_locked=True) as file:
        file.write(create_zip(files))


@contextmanager
def reserve_output(
    path: Path,
    kind: str,
    names: Collection[str],
    overwrite: bool,
    inputs: Collection[Path] = (),
    keep: Collection[str] = (),
) -> Iterator[Callable[[FileContents], None]]:
    """Lock a directory or a .zip, check that `names` can be saved, and yield the save function.

    Saving removes the directory's earlier files of that `kind`, except those in `keep`.
    """
    if path.suffix.lower() == ".zip":
        with lock_output(path, path.with_name(f".{path.name}.lock")):
            _check_zip_is_replaceable(path, kind, overwrite, inputs)
            yield partial(_write_zip, path)
    else:
        with open_output_directory(path, kind) as output:
            output.check_writable(names, overwrite, inputs)
            yield partial(output.replace_all, keep=keep)


def write_files(
    path: Path,
    kind: str,
    files: FileContents,
    overwrite: bool,
    inputs: Collection[Path] = (),
    keep: Collection[str] = (),
) -> Path:
    """Save `files` to the directory or .zip `path`, and return it. See `reserve_output`."""
    with reserve_output(path, kind, files, overwrite, inputs, keep) as save:
        save(files)
    return path


@contextmanager
def reserve_file(path: Path, overwrite: bool) -> Iterator[Callable[[bytes], None]]:
    """Lock and check the single output file `path`, and yield a function that writes it."""
    with open_output_directory(path.parent, f"file {path.name}") as output:
        output.check_writable([path.name], overwrite)
        yield partial(output.write, path.name)
