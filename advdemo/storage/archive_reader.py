"""Reading the files of a saved directory or zip, with size limits and digest checks."""

import io
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from PIL.Image import Image
from PIL.PngImagePlugin import PngImageFile

from advdemo.errors import InputError, format_value
from advdemo.imaging.io import ImageSource
from advdemo.outputs.manifest import hash_bytes
from advdemo.runner.scoring import open_if_npy

_MEGABYTE = 2**20
_MAX_ZIP_INDEX_BYTES = 4 * _MEGABYTE
# zipfile decompresses the other methods without a memory bound.
_SUPPORTED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def build_corrupt_file_error(name: str) -> InputError:
    return InputError(f"The result's {name} is missing or damaged; save or download it again.")


def _build_too_large_error(name: str) -> InputError:
    return InputError(f"The result's {name} is larger than advdemo saves it; use an unedited copy.")


class _ReadLimitedFile(io.FileIO):
    """A file that raises BadZipFile for a single read of more than _MAX_ZIP_INDEX_BYTES.

    zipfile reads the central directory in one call, and a million entries would take a gigabyte.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_ZIP_INDEX_BYTES:
            raise zipfile.BadZipFile
        return super().read(size)


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Re-raise file-system and zip errors from reading `path` as InputError."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        name = format_value(Path(error.filename).name)
        raise InputError(f"Cannot read {name} ({error.strerror}); check the path.") from None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError):
        raise InputError(
            f"{format_value(path.name)} is not a readable zip; give a result's folder or zip."
        ) from None


def _find_zip_member(archive: zipfile.ZipFile, name: str, report_name: str) -> zipfile.ZipInfo:
    """Return the member `name` from the zip's directory that contains `report_name`.

    A manually created zip may nest its files, and may use backslashes. Raises InputError unless
    there is exactly one report and one such member, with a supported compression.
    """
    members = [(PureWindowsPath(member.filename), member) for member in archive.infolist()]
    directories = [path.parent for path, _ in members if path.name == report_name]
    if len(directories) > 1:
        raise InputError(
            f"The zip holds {len(directories)} results; unpack it, and open one of them."
        )
    matches = [
        member for path, member in members if path.name == name and path.parent in directories
    ]
    if len(matches) != 1:
        raise build_corrupt_file_error(name)
    if matches[0].compress_type not in _SUPPORTED_COMPRESSIONS:
        raise InputError("The zip's compression is not supported; zip it again with Deflate.")
    return matches[0]


@dataclass(frozen=True)
class ArchiveReader:
    """Reads the files of the directory or zip at `path`."""

    path: Path
    digests: Mapping[str, str] = field(default_factory=dict)
    """The expected SHA-256 by file name. Files that are not listed are not verified."""
    report_name: str = "report.json"

    def _read_from_directory(self, name: str, max_bytes: int) -> bytes:
        file = self.path / name
        if not file.is_file():
            raise build_corrupt_file_error(name)
        if file.stat().st_size > max_bytes:
            raise _build_too_large_error(name)
        return file.read_bytes()

    def _read_from_zip(self, name: str, max_bytes: int) -> bytes:
        content = io.BytesIO()
        with _ReadLimitedFile(self.path) as file, zipfile.ZipFile(file) as archive:
            member = _find_zip_member(archive, name, self.report_name)
            if member.file_size > max_bytes:
                raise _build_too_large_error(name)
            with archive.open(member) as member_file:
                shutil.copyfileobj(member_file, content)
        return content.getvalue()

    def read_bytes(self, name: str, max_bytes: int = 16 * _MEGABYTE) -> bytes:
        """Return the content of the file `name`.

        Raises InputError if it is missing, exceeds `max_bytes` or does not match its digest.
        """
        with _translate_read_errors(self.path):
            read = self._read_from_directory if self.path.is_dir() else self._read_from_zip
            content = read(name, max_bytes)
        if name in self.digests and hash_bytes(content) != self.digests[name]:
            raise InputError(
                f"The result's {name} is damaged, or is not the one that was saved with its "
                f"{self.report_name}; save or download the result again."
            )
        return content

    def read_image(self, name: str, max_pixels: int) -> Image:
        """Decode the PNG `name`. Raise InputError if it is corrupt or exceeds `max_pixels`."""
        content = self.read_bytes(name, 4 * max_pixels + _MEGABYTE)
        try:
            image = PngImageFile(io.BytesIO(content))
            if image.width * image.height <= max_pixels:
                image.load()
                return image
        except (OSError, ValueError, SyntaxError, EOFError):
            raise build_corrupt_file_error(name) from None
        raise _build_too_large_error(name)


def read_submission(source: ImageSource) -> ImageSource:
    """Return the image to score: a result zip's adversarial.png, a .npy's array, or `source`."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".zip":
        return ArchiveReader(Path(source)).read_bytes("adversarial.png")
    return open_if_npy(source)
