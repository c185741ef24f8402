"""Class colours are distinguishable, and label images decode in name palette."""

import io
from itertools import combinations

import numpy as np
import pytest
from colorspacious import cspace_convert
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from advdemo.datasets.label_images import UNDEFINED, read_labels
from advdemo.imaging.io import to_png
from advdemo.models import camvid
from advdemo.models.model import Model
from advdemo.models.palettes import build_legend_colours, get_fallback_colour, get_voc_colour
from advdemo.visualization.annotations import CHANGE_LEGEND
from advdemo.visualization.render import OVERLAY_OPACITY

DICHROMACIES = ("protanomaly", "deuteranomaly", "tritanomaly")
STREET_COLOURS = dict(zip(camvid.CLASSES, build_legend_colours(camvid.CLASSES), strict=True))


def compute_colour_distance(first, second):
    """Return the least CAM02-UCS ΔE over normal and dichromatic vision. 1 is just noticeable."""
    pair = np.divide([first, second], 255)
    spaces = [
        {"name": "sRGB1+CVD", "cvd_type": cvd_type, "severity": 100} for cvd_type in DICHROMACIES
    ]
    simulated = [pair, *(cspace_convert(pair, space, "sRGB1").clip(1e-3, 1) for space in spaces)]
    return min(
        np.linalg.norm(np.subtract(*cspace_convert(x, "sRGB1", "CAM02-UCS"))) for x in simulated
    )


def blend_overlay_colour(name):
    return OVERLAY_OPACITY * np.array(STREET_COLOURS[name]) + (1 - OVERLAY_OPACITY) * 100


@pytest.mark.parametrize("moving_class", ["Car", "Pedestrian", "Bicyclist"])
def test_moving_class_colour_contrasts_with_road(moving_class):
    assert (
        compute_colour_distance(blend_overlay_colour(moving_class), blend_overlay_colour("Road"))
        > 30
    )


def test_pedestrian_colour_contrasts_with_tree_and_pavement():
    assert (
        min(
            compute_colour_distance(blend_overlay_colour("Pedestrian"), blend_overlay_colour(name))
            for name in ("Tree", "Pavement")
        )
        > 30
    )


def test_street_class_colours_are_distinguishable():
    assert (
        min(
            compute_colour_distance(blend_overlay_colour(one), blend_overlay_colour(other))
            for one, other in combinations(STREET_COLOURS, 2)
        )
        > 12
    )


def test_common_object_and_change_colours_are_distinguishable():
    objects = build_legend_colours(["background", "person", "cat", "dog", "car"])
    for colours in (objects, [entry.colour for entry in CHANGE_LEGEND.values()]):
        assert min(compute_colour_distance(*pair) for pair in combinations(colours, 2)) > 14


def test_legend_colours_are_unique():
    colours = build_legend_colours(
        ["person", "Pedestrian", "road", "background", *map(str, range(251))]
    )
    assert len(set(colours)) == 255
    assert np.min(colours) >= 0
    assert np.max(colours) <= 255


NAMES = ["background", "person", "cat", *map(str, range(147))]
CAMVID_PALETTE = list(camvid.COLOURS.values())
VOC_PALETTE = [get_voc_colour(index) for index in range(21)]
STREET_MODEL = Model(nn.Identity(), camvid.CLASSES, label_colours=CAMVID_PALETTE)
MODELS_AND_PALETTES = [
    (STREET_MODEL, CAMVID_PALETTE),
    (Model(nn.Identity(), NAMES[:21], label_colours=VOC_PALETTE), VOC_PALETTE),
    (Model(nn.Identity(), NAMES), list(map(get_fallback_colour, range(150)))),
]


def decode_labels(pixels, model, mode="RGB"):
    pixels, file = np.array(pixels, np.uint8), io.BytesIO()
    image = Image.fromarray(pixels)
    if mode == "P":
        image = Image.fromarray(np.arange(image.width, dtype=np.uint8)[None])
        image.putpalette(pixels.tobytes())
    image.save(file, "PNG")
    return read_labels(file.getvalue(), model, image.size, image.size).tolist()


@given(
    case=st.sampled_from(MODELS_AND_PALETTES), mode=st.sampled_from(["RGB", "P"]), data=st.data()
)
def test_read_labels_accepts_legend_and_label_palettes(case, mode, data):
    model, palette = case
    indices = data.draw(st.lists(st.integers(1, len(palette) - 1), min_size=1, max_size=9))
    for colours in (model.colours, palette):
        assert decode_labels([[colours[index] for index in indices]], model, mode) == [indices]


def test_read_labels_maps_unknown_colour_to_nearest_camvid_colour():
    road, model = camvid.COLOURS["Road"], STREET_MODEL
    # The legend's Pedestrian lies nearest one of CamVid's for Tree.
    names = [
        model.classes[i]
        for i in decode_labels([[road, road, STREET_COLOURS["Pedestrian"]]], model)[0]
    ]
    assert names == ["Road", "Road", "Tree"]


def test_read_labels_treats_black_as_undefined_with_legend_palette():
    content = to_png(np.array([[(0, 0, 0), STREET_COLOURS["Road"]]], np.uint8))
    labels = read_labels(content, STREET_MODEL, (2, 1), (2, 1))
    assert labels.tolist() == [[UNDEFINED, camvid.CLASSES.index("Road")]]
