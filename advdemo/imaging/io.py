"""Decoding of images to upright 8-bit sRGB, and encoding to PNG."""

import io
import math
import os
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from advdemo.errors import InputError, format_value
from advdemo.imaging.arrays import TensorLike, get_array_size, is_array, to_uint8_image
from advdemo.imaging.cicp import build_srgb_lut, read_cicp

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
ImageSource = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | TensorLike

MAX_FILE_MEGABYTES = 64
MAX_RESULT_MEGABYTES = 280
"""The size of a result archive at 1536×1536 if none of its 35 images compresses."""
MAX_MEGAPIXELS = 128
MAX_SIDE_PIXELS = 250_000
"""Decoding and resizing also allocate memory per row and per column."""
_MIN_REDUCED_PIXELS = 2_500_000
MAX_WORKING_PIXELS = 4 * _MIN_REDUCED_PIXELS
"""The pixel count from which `to_srgb` reduces an image, by an integer factor of 2 or more."""
_PROFILE_MODES = {"GRAY": "L", "CMYK": "CMYK", "RGB": "RGB"}
# An allowlist: Pillow also opens formats such as EPS, for which it runs an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM")
_COLOUR_INFO_KEYS = {"cicp", "icc_profile", "transparency"}
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


def get_source_paths(*sources: object) -> tuple[Path, ...]:
    """Return the absolute paths of the `sources` that are paths, open files or opened images."""
    paths = []
    for source in sources:
        if hasattr(source, "read"):
            path = getattr(source, "name", None)
        else:
            path = getattr(source, "filename", source)
        if isinstance(path, str | os.PathLike) and path:
            paths.append(Path(path).resolve())
    return tuple(paths)


def _check_file_size(name: str, byte_count: int) -> None:
    """Raise InputError if `byte_count` exceeds MAX_FILE_MEGABYTES."""
    if byte_count > MAX_FILE_MEGABYTES * 2**20:
        raise InputError(f"{name} is larger than {MAX_FILE_MEGABYTES} MB; save a smaller copy.")


def read_if_file_object(source: ImageSource) -> ImageSource:
    """Return a file object's bytes, so that they can be decoded twice, or else `source` itself."""
    file: Any = source
    if not hasattr(file, "read"):
        return source
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise InputError("The file is closed or was opened as text; open it with mode 'rb'.")
    with suppress(AttributeError, OSError):
        file.seek(0)
    content: bytes = file.read(MAX_FILE_MEGABYTES * 2**20 + 1)
    _check_file_size("The file", len(content))
    return content


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Return the file's bytes. Raises InputError if it is unreadable or over the size limit."""
    name = format_value(Path(path).name)
    try:
        _check_file_size(name, Path(path).stat().st_size)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {name} ({error.strerror}); check the path.") from None


@contextmanager
def _translate_decode_errors(name: str) -> Iterator[None]:
    """Re-raise Pillow's decoding errors as an InputError about `name`."""
    try:
        # Pillow would warn about sizes that are within MAX_MEGAPIXELS.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image; choose a JPEG, PNG, HEIC or WebP.") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} has more than {MAX_MEGAPIXELS} megapixels; save a smaller copy."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, ImageCms.PyCMSError):
        raise InputError(f"{name} is truncated or damaged; save or download it again.") from None


def _apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Rotate or flip `image` as its EXIF orientation says. Unreadable EXIF is ignored.

    `ImageOps.exif_transpose` also rewrites the EXIF, and so fails on any mistyped tag.
    """
    transpose = None
    with suppress(SyntaxError, ValueError, TypeError, struct.error):
        transpose = _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if transpose is None:
        return image
    upright = image.transpose(transpose)
    # Drop the EXIF, which would otherwise be applied again if the image is read again.
    upright.info = {key: image.info[key] for key in image.info.keys() & _COLOUR_INFO_KEYS}
    return upright


def _check_dimensions(name: str, width: int, height: int) -> None:
    """Reject an empty or oversized image. Call it inside `_translate_decode_errors`."""
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE_PIXELS:
        raise InputError(
            f"{name} is {width}×{height}, and a side may have at most {MAX_SIDE_PIXELS:,} pixels; "
            "crop it or save a smaller copy."
        )
    if 0 in (width, height):
        raise InputError(f"{name} is empty; pass one with at least one pixel.")


def open_upright(source: ImageSource) -> Image.Image:
    """Decode `source` and apply its EXIF orientation, keeping its mode and colour space.

    Raises InputError if it is not an image, is damaged, or exceeds the size limits.
    """
    name = "The image"
    source = read_if_file_object(source)
    if isinstance(source, str | os.PathLike):
        name = format_value(Path(source).name)
        source = read_file(source)
    if isinstance(source, bytes) and not source:
        raise InputError(f"{name} is empty; save or download it again.")
    with _translate_decode_errors(name):
        if isinstance(source, bytes):
            image: Image.Image = Image.open(io.BytesIO(source), formats=FORMATS)
        elif is_array(source):
            _check_dimensions(name, *get_array_size(source))
            image = Image.fromarray(to_uint8_image(source))
        elif isinstance(source, Image.Image):
            image = source
        else:
            raise InputError(
                f"A {type(source).__name__} is not an image; "
                "pass a path, an open file, a Pillow image, an array or a tensor."
            )
        _check_dimensions(name, *image.size)
        if cicp := read_cicp(image):
            image.info["cicp"] = cicp
        image.load()
        return _apply_exif_orientation(image)


def _to_8_bit_grey(image: Image.Image) -> Image.Image:
    """Scale a 16-bit greyscale image to 8 bits. Pillow's `convert` would clip it at 255."""
    values = np.asarray(image)
    lookup_table = ((np.arange(65536) + 128) // 257).astype(np.uint8)
    grey = Image.fromarray(lookup_table[values.clip(0, 65535) if image.mode == "I" else values])
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _composite_on_white(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("L", "LA") else "RGB"
    foreground = _to_mode(image, f"{mode}A")
    background = Image.new(mode, image.size, "white")
    background.paste(foreground, mask=foreground)
    return background


def _flatten_image(image: Image.Image) -> Image.Image:
    """Return an opaque 8-bit image in mode L, RGB or CMYK, in the same colour space."""
    if image.mode == "F":
        raise InputError("The photo has floating-point pixels; save it with 8 or 16 bits.")
    if image.mode.startswith("I"):
        image = _to_8_bit_grey(image)
    if image.has_transparency_data:
        image = _composite_on_white(image)
    return image if image.mode in ("L", "CMYK") else _to_mode(image, "RGB")


def to_full_size_srgb(image: Image.Image) -> Image.Image:
    """Convert an image from `open_upright` to opaque 8-bit sRGB, keeping its size."""
    return _convert_colours(_flatten_image(image), image.info)


def to_srgb(image: Image.Image) -> Image.Image:
    """Convert to opaque 8-bit sRGB, reduced by an integer factor from MAX_WORKING_PIXELS on."""
    opaque = _flatten_image(image)
    factor = math.isqrt(image.width * image.height // _MIN_REDUCED_PIXELS)
    if factor > 1:
        opaque = opaque.reduce(factor)
    return _convert_colours(opaque, image.info)


def _convert_colours(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Convert to sRGB from the CICP tag or else the ICC profile in `info`."""
    if cicp := info.get("cicp"):
        image = _to_mode(image, "RGB").filter(build_srgb_lut(cicp))
        # The tags would convert it a second time if it were read again.
        image.info = {}
        return image
    with _translate_decode_errors("The photo's colour profile"):
        if profile := info.get("icc_profile"):
            embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            mode = _PROFILE_MODES.get(embedded.profile.xcolor_space.strip())
            # Editors that change an image's mode often keep the old mode's profile.
            if mode in ("RGB", image.mode):
                srgb = ImageCms.createProfile("sRGB")
                transform = ImageCms.buildTransform(embedded, srgb, mode, "RGB")
                image = transform.apply(_to_mode(image, mode))
    return _to_mode(image, "RGB")


def read_image(source: ImageSource) -> Image.Image:
    """Decode `source` to an upright, opaque 8-bit sRGB image, reduced if it is very large."""
    return to_srgb(open_upright(source))


def _to_mode(image: Image.Image, mode: str) -> Image.Image:
    """Return `image` in `mode`, without the copy that `convert` makes if it already is."""
    return image if image.mode == mode else image.convert(mode)


def to_png(pixels: Pixels) -> bytes:
    """Encode `pixels` as a PNG with no metadata."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
