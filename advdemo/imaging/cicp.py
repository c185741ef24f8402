"""CICP colour tags (ITU-T H.273): read them from an image file, and convert pixels to sRGB."""

import struct
from contextlib import suppress
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageFilter, PngImagePlugin

_BT709, _BT2020, _DCI_P3, _DISPLAY_P3 = 1, 9, 11, 12
_LINEAR, _SRGB, _PQ, _HLG = 8, 13, 16, 18
_LUT_SIZE = 65
_MAX_16_BIT = 2**16 - 1
_PNG_SIGNATURE_BYTES, _PNG_CRC_BYTES = 8, 4


class Cicp(NamedTuple):
    """The code points of a colour space that needs conversion to sRGB."""

    primaries: int
    transfer: int


def parse_cicp(primaries: int, transfer: int) -> Cicp | None:
    """Return the colour space to convert from, or None if the pixels are displayed as sRGB.

    SDR video curves and the BT.601 primaries count as sRGB, as do unknown code points.
    """
    if primaries not in (_BT709, _BT2020, _DCI_P3, _DISPLAY_P3):
        primaries = _BT2020 if transfer in (_PQ, _HLG) else _BT709
    if transfer not in (_LINEAR, _PQ, _HLG):
        transfer = _SRGB
    return None if (primaries, transfer) == (_BT709, _SRGB) else Cicp(primaries, transfer)


def _read_png_cicp(file: IO[bytes]) -> Cicp | None:
    """Return the colour space in a PNG's cICP chunk, or None if it is absent or sRGB."""
    file.seek(_PNG_SIGNATURE_BYTES)
    chunks = PngImagePlugin.ChunkStream(file)
    while True:
        chunk_type, offset, length = chunks.read()
        if chunk_type == b"cICP" and length == 4:
            return parse_cicp(*file.read(2))
        if chunk_type in (b"IDAT", b"IEND"):
            return None
        file.seek(offset + length + _PNG_CRC_BYTES)


def read_cicp(image: Image.Image) -> Cicp | None:
    """Return the colour space in a PNG's cICP chunk, or in a HEIC's or AVIF's nclx box.

    Call it before `image.load()`: Pillow exposes neither tag, and loading closes the file.
    """
    info = image.info
    file = getattr(image, "fp", None)
    # The decoder reports a damaged file, and libheif rejects some AVIFs that libavif decodes.
    with suppress(ValueError, SyntaxError, EOFError, RuntimeError, struct.error):
        if file and image.format == "PNG":
            return _read_png_cicp(file)
        if file and image.format == "AVIF":
            info = pillow_heif.open_heif(file).info
    if nclx := info.get("nclx_profile"):
        return parse_cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    return None


@lru_cache(8)
def build_srgb_lut(cicp: Cicp) -> ImageFilter.Color3DLUT:
    """Return the filter that converts an RGB image to sRGB, sampled from FFmpeg's swscale.

    HDR reference white (203 cd/m²) becomes sRGB white, and brighter values are clipped.
    swscale takes seconds to initialise for each image size, so its mapping is cached as a table.
    """
    import av

    values = np.linspace(0, _MAX_16_BIT, _LUT_SIZE).round().astype(np.uint16)
    blue, green, red = np.meshgrid(values, values, values, indexing="ij")
    grid = np.stack([red, green, blue], axis=-1).reshape(_LUT_SIZE, -1, 3)
    frame = av.VideoFrame.from_ndarray(grid, "rgb48le")
    frame.color_primaries, frame.color_trc = cicp
    table = frame.to_ndarray(dst_color_primaries=_BT709, dst_color_trc=_SRGB)
    return ImageFilter.Color3DLUT(_LUT_SIZE, table.reshape(-1, 3).astype(np.float32) / _MAX_16_BIT)
