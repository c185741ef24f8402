"""Python draws what the page draws: tests/js/rendering-fixtures.test.js checks the same cases."""

import json
from pathlib import Path

import numpy as np
import pytest

from advdemo.core.overlay import ChangeType, Overlay
from advdemo.tasks.segmentation.goals import select_connected_components
from advdemo.visualization import annotations, render

FIXTURES = json.loads((Path(__file__).parents[1] / "support/rendering.json").read_text())
SAMPLE = FIXTURES["sample"]


def parse_digits(rows):
    return np.array([list(map(int, row)) for row in rows], np.uint8)


def parse_hex_pixels(rows):
    return np.array([list(bytes.fromhex(row)) for row in rows], np.uint8).reshape(len(rows), -1, 3)


@pytest.mark.parametrize("case", FIXTURES["components"], ids=lambda case: case["name"])
def test_connected_component_matches_fixture(case):
    labels = parse_digits(case["labels"])
    seed = np.zeros(labels.shape, bool)
    seed[case["at"][1], case["at"][0]] = True
    component = select_connected_components(labels == case["label"], seed)
    np.testing.assert_array_equal(component, parse_digits(case["expected"]))


@pytest.mark.parametrize("case", FIXTURES["labels"], ids=lambda case: case["name"])
def test_label_rectangle_matches_fixture(case):
    arguments = [case[key] for key in ("at", "align", "extent", "lines", "size", "occupied")]
    rectangle = render.find_label_rectangle(*arguments)
    assert (rectangle and list(rectangle)) == case["expected"]


def test_overlay_and_change_pixels_match_fixture():
    image = parse_hex_pixels(SAMPLE["image"])
    change_map = parse_digits(SAMPLE["changeMap"])
    overlay = Overlay(
        labels=parse_digits(SAMPLE["labels"]),
        change_map=change_map,
        remaining_mask=change_map == ChangeType.SURVIVED,
    )
    size = image.shape[1::-1]
    pixels = render.draw_overlay(image, overlay, SAMPLE["colours"], size)
    np.testing.assert_array_equal(pixels, parse_hex_pixels(FIXTURES["overlay"]))
    pixels = render.draw_changes(image, overlay, size)
    np.testing.assert_array_equal(pixels, parse_hex_pixels(FIXTURES["changeMap"]))


def test_fixture_style_is_the_style_sent_to_the_page():
    style = SAMPLE["style"]
    assert (style["highlight"], style["dimming"]) == (
        list(annotations.HIGHLIGHT),
        render.CHANGE_MAP_BRIGHTNESS,
    )
    for change_type, entry in annotations.CHANGE_LEGEND.items():
        expected = {"colour": list(entry.colour), "tile": render.TEXTURES[entry.texture].tolist()}
        assert style["changeStyles"][str(change_type.value)] == expected
