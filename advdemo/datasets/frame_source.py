"""One interface to the images of a directory and the frames of a video."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image, UnidentifiedImageError

from advdemo.datasets.image_directory import ImageEntry, check_output_directory, find_images
from advdemo.datasets.video import Video
from advdemo.errors import InputError, format_value
from advdemo.imaging.io import FORMATS, ImageSource


def is_directory_or_video(source: Path) -> bool:
    """Return True for a directory, or for a readable file that is not in an image format.

    A missing or unreadable file gives False, so that the image reader reports the error.
    """
    try:
        Image.open(source, formats=FORMATS).close()
    except UnidentifiedImageError:
        return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return os.path.isdir(source)  # noqa: PTH112 (pathlib's raises on names too long)
    return False


@dataclass(frozen=True)
class FrameSource:
    """The images of a directory, or, if `video` is set, its frames."""

    images: list[ImageEntry]
    video: Video | None

    @classmethod
    def from_path(cls, path: Path, output_directory: Path | None = None) -> Self:
        """Open a directory or a video. Raises InputError for any other path.

        A directory must differ from `output_directory`.
        """
        if not path.exists():
            raise InputError(
                f"There is no directory or video {format_value(str(path))}; check the path."
            )
        if not is_directory_or_video(path):
            raise InputError(
                f"{format_value(path.name)} is a single image; pass a directory or a video."
            )
        if not path.is_dir():
            return cls(images=[], video=Video.open(path))
        if output_directory:
            check_output_directory(path, output_directory)
        return cls(images=find_images(path), video=None)

    def __len__(self) -> int:
        return self.video.frame_count if self.video else len(self.images)

    def __iter__(self) -> Iterator[tuple[str, ImageSource]]:
        """Yield (name, image). The name is a relative path, or a frame's index."""
        if self.video:
            return ((str(index), frame) for index, frame in enumerate(self.video.iterate_frames()))
        return ((image.name, image.path) for image in self.images)
