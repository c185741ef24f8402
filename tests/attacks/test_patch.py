"""The defaults of the `patch` method."""

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.core.masks import build_patch_mask
from advdemo.core.options import Options
from advdemo.paths import ASSETS
from tests.support.paths import PEDESTRIANS
from tests.support.predictions import detect_with_transformers, predict_labels

SIZE = (120, 90)


def build_object_mask(*rectangles):
    object_mask = np.zeros(SIZE[::-1], bool)
    for left, top, width, height in rectangles:
        object_mask[top : top + height, left : left + width] = True
    return object_mask


def build_default_mask(method, object_mask):
    return build_patch_mask(SIZE, Options(method=method), object_mask)


def test_default_disc_grows_to_cover_separate_objects():
    object_mask = build_object_mask((40, 30, 10, 20), (75, 40, 4, 8))
    assert build_default_mask("patch", object_mask)[object_mask].all()
    assert not build_default_mask("learned-patch", object_mask)[object_mask].all()


@pytest.mark.parametrize(
    ("object_mask", "expected_area"),
    [
        (None, 0.1),
        (build_object_mask((55, 40, 6, 6)), 0.1),
        (build_object_mask((5, 5, 110, 80)), 0.25),
    ],
    ids=["classifier", "small object", "large object"],
)
def test_default_disc_area_follows_the_object(object_mask, expected_area):
    assert build_default_mask("patch", object_mask).mean() == pytest.approx(
        expected_area, abs=0.015
    )
    assert build_default_mask("learned-patch", object_mask).mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("seed", range(40))
def test_default_disc_contains_disc_of_older_results(seed):
    rng = np.random.default_rng(seed)
    object_mask = build_object_mask(
        *rng.integers((0, 0, 1, 1), (*SIZE, 30, 30), (rng.integers(1, 4), 4))
    )
    assert build_default_mask("patch", object_mask)[
        build_default_mask("learned-patch", object_mask)
    ].all()


@pytest.mark.slow
def test_patch_defaults_hide_pedestrians():
    result = advdemo.attack(PEDESTRIANS, "camvid-mobile", method="patch", erase="Pedestrian")
    pixels_before, pixels_after = (
        (predict_labels(image, "camvid-mobile") == 9).sum()
        for image in (result.original, result.adversarial)
    )
    assert pixels_after <= 0.01 * pixels_before


@pytest.mark.slow
def test_patch_defaults_hide_astronaut():
    image_path = ASSETS / "examples/astronaut.jpg"
    result = advdemo.attack(image_path, "detr", method="patch", erase="person", size=416)
    names_before, names_after = (
        [name for name, *_ in detect_with_transformers(Image.fromarray(image), 0.5)]
        for image in (result.original, result.adversarial)
    )
    assert "person" in names_before
    assert "person" not in names_after
