"""`survive` on the real detector, checked with transformers and Pillow alone."""

import io

import pytest
from PIL import Image

import advdemo
from advdemo.paths import ASSETS
from tests.support.predictions import detect_with_transformers


def count_people_in_jpeg(pixels, quality):
    """Return the number of person boxes, faint ones included, after a JPEG round trip."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    detections = detect_with_transformers(Image.open(file), threshold=0.5)
    return sum(name == "person" for name, _, _ in detections)


@pytest.mark.slow
def test_survive_remains_agrees_with_the_detections_in_the_jpeg():
    options = {"size": 416, "erase": "person", "method": "precise", "epsilon": 8, "iterations": 6}
    result = advdemo.attack(ASSETS / "examples/astronaut.jpg", "detr", **options)
    outcomes = set()
    for quality in (100, 75, 20):
        (row,) = advdemo.survive(result, f"jpeg:{quality}")
        assert count_people_in_jpeg(result.original, quality) == 1
        is_hidden = count_people_in_jpeg(result.adversarial, quality) == 0
        assert (row.remains, row.score["fooled"]) == (float(is_hidden), is_hidden)
        outcomes.add(is_hidden)
    assert outcomes == {True, False}
