"""The manifest: which files advdemo wrote in a directory, and with what content.

It has one JSON object per line, so that recording a file is an append. A name may have several
entries, because the entry for new content is recorded before that content replaces the old.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

MANIFEST_FILE = ".advdemo-manifest.jsonl"
RESULT_KIND, SURVIVAL_KIND = "result", "result/survival"
EVALUATION_KIND, LEARNED_KIND, APPLIED_KIND = "evaluation", "learned", "applied"

DiskOrZipPath = Path | zipfile.Path


class ManifestEntry(NamedTuple):
    name: str
    """The POSIX path relative to the directory."""
    kind: str
    """The output that the file is part of. Replacing kind `a` also removes kind `a/b`."""
    sha256: str | None
    """None for a file that is modified in place, such as a database."""
    is_pending: bool = False
    """True until the run that wrote the file exits without an exception."""

    def has_kind(self, kind: str) -> bool:
        """Return whether the entry's kind is `kind`, or nested in it as `kind/...`."""
        return f"{self.kind}/".startswith(f"{kind}/")

    def to_line(self) -> bytes:
        """Return the entry as a line of JSON."""
        return json.dumps(self._asdict()).encode() + b"\n"


def hash_bytes(content: bytes) -> str:
    """Return the SHA-256 as hexadecimal text."""
    return hashlib.sha256(content).hexdigest()


def hash_file(path: DiskOrZipPath) -> str | None:
    """Return the SHA-256 of a regular file, or None if `path` is not one."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def is_inside_directory(name: str) -> bool:
    """Return False for a name that is absolute or contains `..`, on any operating system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def parse_manifest(content: bytes) -> Iterator[ManifestEntry]:
    """Yield the entries, skipping invalid lines such as one that a kill truncated."""
    for line in content.splitlines():
        with suppress(ValueError, TypeError, RecursionError):
            entry = ManifestEntry(**json.loads(line))
            if is_inside_directory(entry.name):
                yield entry
