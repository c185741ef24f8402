"""Decoding binary, palette and data set masks."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from torch import nn

import advdemo
from advdemo.datasets.label_images import UNDEFINED, encode_labels, read_labels
from advdemo.datasets.label_schemes import VOC, get_scheme
from advdemo.models import camvid
from advdemo.models.palettes import get_voc_colour

VOC_CLASSES = get_scheme(VOC).class_names
CITYSCAPES_IDS_NAME = "a_gtFine_labelIds.png"


def build_model(classes):
    if isinstance(classes, int):
        classes = [f"class {index}" for index in range(classes)]
    colours = list(camvid.COLOURS.values()) if classes == camvid.CLASSES else ()
    return advdemo.Model(nn.Identity(), classes, label_colours=colours)


def build_image(row, dtype=np.uint8):
    return Image.fromarray(np.array([row], dtype))


def build_voc_image(row):
    image = build_image(row)
    image.putpalette([channel for index in range(256) for channel in get_voc_colour(index)])
    return image


@pytest.fixture
def decode(tmp_path):
    def decode_first_row(image, classes, name="mask.png"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        return read_labels(path, build_model(classes), image.size, image.size)[0].tolist()

    return decode_first_row


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "RGBA", "P"])
def test_read_labels_takes_255_as_object_for_two_classes(decode, mode):
    assert decode(build_image([0, 255, 0]).convert(mode), 2) == [0, 1, 0]


def test_read_labels_thresholds_antialiased_binary_mask(decode):
    mask = build_image([0] * 50 + [255] * 50).filter(ImageFilter.GaussianBlur(2))
    assert decode(mask, 2) == [0] * 50 + [1] * 50


def test_read_labels_takes_255_as_undefined_beside_class_one(decode):
    assert decode(build_image([0, 1, 255]), 2) == [0, 1, UNDEFINED]


def test_read_labels_rejects_binary_mask_for_three_classes(decode):
    with pytest.raises(advdemo.InputError, match=r"only 0 and 255.*has 3 classes"):
        decode(build_image([0, 255]), 3)


@pytest.mark.parametrize("class_count", [2, 3])
def test_encode_labels_round_trips_background_with_undefined(decode, class_count):
    encoded = encode_labels(np.uint8([[0, UNDEFINED]]), build_model(class_count))
    assert decode(Image.fromarray(encoded), class_count) == [0, UNDEFINED]


@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize(
    ("class_count", "row"), [(2, [0, 1]), (2, [0, 255]), (4, [0, 0, 3, 255]), (21, [0, 7])]
)
def test_read_labels_decodes_voc_palette_for_custom_model(decode, mode, class_count, row):
    assert decode(build_voc_image(row).convert(mode), class_count) == row


def test_read_labels_rejects_unknown_colour_on_black_background(decode):
    with pytest.raises(advdemo.InputError, match="not in the classes' colours"):
        decode(build_image([(0, 0, 0)] * 9 + [(0, 255, 0)]), 4)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        (CITYSCAPES_IDS_NAME, build_image([7, 8, 24, 27, 4])),
        ("a_gtFine_labelTrainIds.png", build_image([0, 1, 11, 14, 255])),
        ("a_gtFine_instanceIds.png", build_image([7, 8, 24001, 27000, 4], np.uint16)),
        *(
            (
                name,
                build_image([(128, 64, 128), (244, 35, 232), (220, 20, 60), (0, 0, 70), (0,) * 3]),
            )
            for name in ("a_gtFine_color.png", "renamed.png")
        ),
    ],
)
def test_read_labels_maps_cityscapes_to_model_classes(decode, name, image):
    expected = [camvid.CLASSES.index(name) for name in ("Road", "Pavement", "Pedestrian", "Car")]
    assert decode(image, camvid.CLASSES, name) == [*expected, UNDEFINED]
    assert decode(image, 19, name) == [0, 1, 11, 14, UNDEFINED]
    assert decode(image, ["background", "person", "car"], name) == [0, 0, 1, 0, UNDEFINED]


def test_read_labels_keeps_cityscapes_ids_for_34_classes(decode):
    assert decode(build_image([4, 7]), 34, CITYSCAPES_IDS_NAME) == [4, 7]


def test_read_labels_shifts_ade20k_indices(decode):
    name = "annotations/validation/ADE_val_00000001.png"
    assert decode(build_image([0, 1, 150]), 150, name) == [UNDEFINED, 0, 149]


@pytest.mark.parametrize(
    ("name", "image", "classes", "title"),
    [
        (CITYSCAPES_IDS_NAME, build_image([7, 8]), VOC_CLASSES, "Cityscapes"),
        ("testannot/0001TP_008550.png", build_image([3, 8]), VOC_CLASSES, "CamVid"),
        ("testannot/0001TP_008550.png", build_image([3, 8]), [*"abcdefghijk"], "CamVid"),
        ("SegmentationClass/2007_000032.png", build_voc_image([0, 1]), camvid.CLASSES, "VOC"),
        ("renamed.png", build_voc_image([0, 1, 255]), camvid.CLASSES, "VOC"),
        ("annotations/val/ADE_val_00000001.png", build_image([1, 2]), 21, "ADE20K"),
    ],
)
def test_read_labels_rejects_classes_of_another_dataset(decode, name, image, classes, title):
    with pytest.raises(advdemo.InputError, match=f"{title}'s, whose"):
        decode(image, classes, name)


def test_read_labels_resizes_like_pillow():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 9, (37, 53), np.uint8))
    expected = image.resize((20, 45), Image.Resampling.NEAREST)
    assert np.array_equal(read_labels(image, build_model(9), image.size, (20, 45)), expected)


def test_black_rgb_mask_is_undefined_only_for_camvid(decode):
    black = Image.new("RGB", (2, 1))
    assert decode(black, camvid.CLASSES) == [UNDEFINED] * 2
    assert decode(black, 2) == [0, 0]
