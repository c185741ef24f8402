"""Decoding of images and label images in the formats that users have."""

import contextlib
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

import advdemo
from advdemo.datasets.label_images import UNDEFINED, read_labels
from advdemo.imaging.io import read_image
from advdemo.models import camvid
from advdemo.models.factory import get_cached_model
from tests.support.colour_profiles import build_display_p3_profile


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("format", "mode", "tolerance"),
    [
        *((format, "RGB", 0) for format in ("PNG", "BMP", "TIFF")),
        *((format, "RGB", 6) for format in ("JPEG", "WEBP", "AVIF", "HEIF", "GIF")),
        ("JPEG", "CMYK", 6),
        ("PNG", "RGBA", 0),
    ],
)
def test_read_image_decodes_each_format(street, format, mode, tolerance):
    content = encode_image(Image.fromarray(street).convert(mode), format, quality=92)
    assert compute_mean_difference(read_image(content), street) <= tolerance


def test_read_image_decodes_progressive_jpeg_and_first_animation_frame(street):
    image = Image.fromarray(street)
    plain, progressive = (encode_image(image, "JPEG", progressive=flag) for flag in (False, True))
    assert np.array_equal(read_image(plain), read_image(progressive))
    for format in ("GIF", "PNG", "WEBP", "TIFF"):
        content = encode_image(image, format, save_all=True, append_images=[image.rotate(180)])
        assert compute_mean_difference(read_image(content), street) < 6


# Maps an EXIF orientation to the transform from upright pixels to stored pixels.
STORED_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, 3),
}


@pytest.mark.parametrize("orientation", STORED_TRANSFORMS)
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_read_image_applies_exif_orientation(street, orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED_TRANSFORMS[orientation](street))
    options = {} if format == "TIFF" else {"quality": 92}
    content = encode_image(stored, format, exif=exif.tobytes(), **options)
    for source in (content, Image.open(io.BytesIO(content))):
        assert compute_mean_difference(read_image(source), street) <= (
            0 if format in ("PNG", "TIFF") else 6
        )


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_read_image_applies_orientation_despite_mistyped_exif_tag(street, format):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    content = encode_image(
        Image.fromarray(STORED_TRANSFORMS[6](street)), format, exif=exif, quality=92
    )
    for source in (content, Image.open(io.BytesIO(content)), read_image(content)):
        assert compute_mean_difference(read_image(source), street) <= 6


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
@given(
    start=st.sampled_from([b"garbage!", b"II*\0", b"II+\0", b"MM\0*\0\0\0\x08\0\x01\x01\x12"]),
    random_bytes=st.binary(max_size=20),
)
@pytest.mark.filterwarnings("ignore")
def test_read_image_ignores_corrupt_exif(format, start, random_bytes):
    content = encode_image(
        Image.new("RGB", (8, 8), "red"), format, exif=b"Exif\0\0" + start + random_bytes
    )
    assert read_image(content).getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=3)


def test_predict_gives_same_image_for_all_exif_samples(formats):
    first, *others = (advdemo.predict(file).original for file in sorted(formats.glob("exif/*.jpg")))
    assert [compute_mean_difference(other, first) < 5 for other in others] == [True] * 3


@pytest.mark.parametrize("name", ["FOTO.JPG", "照片 é.heic", "no suffix"])
def test_read_image_ignores_file_name(street, tmp_path, name):
    (tmp_path / name).write_bytes(encode_image(Image.fromarray(street)))
    assert np.array_equal(read_image(tmp_path / name), street)


@pytest.mark.parametrize("model", ["camvid-mobile", "mobilenetv3"])
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (33, 47), (9000, 700), (2, 3000)])
@pytest.mark.slow
def test_attack_accepts_and_saves_any_image_shape(street, size, model, tmp_path):
    result = advdemo.attack(Image.fromarray(street).resize(size), model, iterations=1)
    assert result.metrics["linf"] == 1
    assert np.array_equal(
        advdemo.load_result(result.save(tmp_path)).adversarial, result.adversarial
    )


def test_size_option_sets_working_size(street, tmp_path):
    large = Image.fromarray(street).resize((700, 800))
    assert advdemo.predict(large, "camvid-mobile").size == (420, 480)
    result = advdemo.attack(large, "camvid-mobile", size=640, iterations=1)
    assert advdemo.load_result(result.save(tmp_path)).adversarial.shape == (640, 560, 3)


def test_predict_reduces_huge_image_together_with_labels(street):
    huge = Image.fromarray(street).resize((3500, 4001), Image.Resampling.BILINEAR)
    sample = advdemo.predict(huge, "camvid-mobile", labels=Image.new("L", huge.size, 3))
    assert (sample.source_size, sample.ground_truth.shape) == (huge.size, (480, 420))
    assert compute_mean_difference(sample.original, huge.resize((420, 480))) < 0.6


def test_save_omits_source_metadata(street, tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "Private Person"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encode_image(
        Image.fromarray(street), "JPEG", exif=exif, icc_profile=profile, comment="Private"
    )
    (tmp_path / "Private.jpg").write_bytes(content)
    directory = advdemo.attack(tmp_path / "Private.jpg", iterations=1).save(tmp_path / "out")
    assert not [file for file in directory.iterdir() if b"Private" in file.read_bytes()]
    assert Image.open(directory / "adversarial.png").info == {}


def test_read_image_rejects_oversized_file(tmp_path):
    with (tmp_path / "big.png").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(advdemo.InputError, match="larger than 64 MB"):
        read_image(tmp_path / "big.png")


def test_read_image_scales_16_bit_grey():
    ramp = np.arange(256).reshape(16, 16)
    content = encode_image(Image.fromarray((ramp * 257).astype(np.uint16)))
    assert np.array_equal(np.asarray(read_image(content))[..., 1], ramp)


def test_read_image_composites_transparency_on_white():
    assert read_image(encode_image(Image.new("RGBA", (2, 2)))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_read_image_converts_display_p3_to_srgb(format):
    content = encode_image(
        Image.new("RGB", (64, 64), (187, 105, 62)), format, icc_profile=build_display_p3_profile()
    )
    assert read_image(content).getpixel((9, 9)) == pytest.approx((200, 100, 50), abs=3)


def test_read_image_decodes_pngsuite(formats):
    files = sorted((formats / "pngsuite").glob("*.png"))
    assert files
    assert {read_image(file).mode for file in files} == {"RGB"}
    for file in formats.glob("pngsuite/basi*.png"):
        plain = file.with_name(file.name.replace("basi", "basn"))
        assert not plain.exists() or np.array_equal(read_image(file), read_image(plain))


INDICES = np.arange(12, dtype=np.uint8).reshape(3, 4)
EXPECTED = np.where(INDICES == 11, UNDEFINED, INDICES)
CAMVID_COLOURS = [*(colours[-1] for colours in camvid.LABEL_COLOURS.values()), (0, 0, 0)]


def build_colour_image(colours):
    return Image.fromarray(np.array(colours, np.uint8)[INDICES])


def build_palette_image(palette):
    image = Image.fromarray(INDICES).convert("P")
    image.putpalette(np.array(palette, np.uint8).tobytes())
    return image


def decode_labels(content, source_size=(4, 3)):
    return read_labels(content, get_cached_model("camvid-deeplab"), source_size, (4, 3))


LABEL_IMAGES = {
    "indices": Image.fromarray(INDICES),
    "255 for undefined": Image.fromarray(EXPECTED),
    "16 bits": Image.fromarray(INDICES.astype(np.uint16)),
    "indices as RGB": Image.fromarray(INDICES).convert("RGB"),
    "indices with alpha": Image.fromarray(INDICES).convert("LA"),
    "indices with a palette": build_palette_image([(20 * i, 255 - i, 7) for i in range(12)]),
    "CamVid's colours": build_colour_image(CAMVID_COLOURS),
    "slightly shifted colours": build_colour_image(np.add(CAMVID_COLOURS, (3, 2, 4))),
    "colours as a palette": build_colour_image(CAMVID_COLOURS).quantize(),
    "11 colours": build_colour_image([*camvid.COLOURS.values(), (0, 0, 0)]),
}


@pytest.mark.parametrize("encoding", LABEL_IMAGES)
def test_read_labels_decodes_each_encoding(encoding):
    assert np.array_equal(decode_labels(encode_image(LABEL_IMAGES[encoding])), EXPECTED)


def test_read_labels_merges_camvid_colours_into_11_classes():
    for index, colours in enumerate(camvid.LABEL_COLOURS.values()):
        for colour in colours:
            assert (decode_labels(Image.new("RGB", (4, 3), colour)) == index).all()


def test_read_labels_resizes_to_working_size():
    large = Image.fromarray(INDICES.repeat(5, 0).repeat(5, 1))
    assert np.array_equal(decode_labels(large, source_size=large.size), EXPECTED)


@given(
    encoding=st.sampled_from(list(LABEL_IMAGES)),
    format=st.sampled_from(["PNG", "TIFF"]),
    offset=st.integers(0, 999),
    random_bytes=st.binary(max_size=4),
)
@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_decodes_or_raises_input_error(encoding, format, offset, random_bytes):
    content = encode_image(LABEL_IMAGES[encoding], format)
    offset %= len(content)
    content = content[:offset] + random_bytes + content[offset + 2 :]
    with contextlib.suppress(advdemo.InputError):
        assert read_image(content).mode == "RGB"
    with contextlib.suppress(advdemo.InputError):
        assert decode_labels(content).shape == (3, 4)
