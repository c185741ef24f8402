"""CICP-tagged images and videos become sRGB, and untagged ones are unchanged."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from advdemo.datasets.video import Video
from advdemo.imaging.io import read_image
from tests.support.video_files import write_video

# By (primaries, transfer): encoded colours, and their sRGB values from FFmpeg 5.1's zscale filter
# with npl=203. The first HLG and PQ colours are the reference white of ITU-R BT.2408.
CASES = {
    (12, 13): {(180, 60, 50): (195, 47, 41), (90, 120, 80): (81, 121, 76)},
    (9, 13): {(130, 100, 90): (146, 96, 88), (80, 100, 140): (56, 102, 144)},
    (9, 18): {(191, 191, 191): (255, 255, 255), (97, 97, 97): (101, 101, 101)},
    (9, 16): {(148, 148, 148): (254, 254, 254), (97, 97, 97): (100, 100, 100)},
}
# Interpolation in the lookup table rounds off the point at which HDR highlights clip.
TOLERANCE_LEVELS = 6


def encode_image(colour, format, primaries, transfer):
    file, png_info = io.BytesIO(), PngImagePlugin.PngInfo()
    png_info.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    nclx = {"color_primaries": primaries, "transfer_characteristics": transfer}
    Image.new("RGB", (64, 64), colour).save(file, format, pnginfo=png_info, quality=100, **nclx)
    if format != "AVIF":
        return file.getvalue()
    # Pillow has no option for an AVIF's code points.
    srgb_box, box = (struct.pack(">4s2H", b"nclx", *pair) for pair in ((1, 13), nclx.values()))
    return file.getvalue().replace(srgb_box, box)


def write_tagged_video(path, colour, primaries, transfer, pixel_format):
    def configure(stream):
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.color_primaries = primaries
        stream.codec_context.color_trc = transfer

    return write_video(path, [np.full((32, 32, 3), colour, np.uint8)], configure=configure, qp="0")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["PNG", "HEIF", "AVIF"])
@pytest.mark.parametrize("cicp", CASES)
def test_read_image_converts_cicp_to_srgb(cicp, format):
    for colour, expected in CASES[cicp].items():
        content = encode_image(colour, format, *cicp)
        image = read_image(content)
        assert image.getpixel((9, 9)) == pytest.approx(expected, abs=TOLERANCE_LEVELS)
        opened = Image.open(io.BytesIO(content))
        for source in (opened, opened, image):
            assert np.array_equal(read_image(source), image)


@pytest.mark.slow
@pytest.mark.parametrize("cicp", CASES)
def test_iterate_frames_converts_cicp_to_srgb(tmp_path, cicp):
    for colour, expected in CASES[cicp].items():
        path = write_tagged_video(tmp_path / "a.mov", colour, *cicp, "yuv420p10le")
        (frame,) = Video.open(path).iterate_frames()
        assert frame.getpixel((9, 9)) == pytest.approx(expected, abs=TOLERANCE_LEVELS)


@pytest.mark.parametrize("cicp", [(1, 1), (1, 13), (2, 2), (5, 5), (6, 6)])
def test_standard_dynamic_range_is_not_converted(tmp_path, cicp):
    colour = (180, 60, 50)
    assert read_image(encode_image(colour, "PNG", *cicp)).getpixel((9, 9)) == colour
    path = write_tagged_video(tmp_path / "a.mp4", colour, *cicp, "yuv420p")
    with av.open(str(path)) as container:
        expected = next(container.decode(video=0)).to_image()
    assert np.array_equal(next(Video.open(path).iterate_frames()), expected)
