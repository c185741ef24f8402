"""Perturbations and prediction overlays as H×W×3 uint8 arrays."""

import math
from collections.abc import Sequence
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from advdemo.core.goal import Goal
from advdemo.core.overlay import ChangeType, Labels, Overlay
from advdemo.core.sample import Sample
from advdemo.imaging.io import Mask, Pixels
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.models.palettes import Colour
from advdemo.visualization.annotations import (
    BLACK,
    CHANGE_LEGEND,
    HIGHLIGHT,
    UNDEFINED_COLOUR,
    WHITE,
    Annotation,
    build_annotations,
    build_change_annotations,
)

OVERLAY_OPACITY = 0.8
CHANGE_MAP_BRIGHTNESS = 0.35
DEFAULT_MAX_SIZE = (480, 480)
BOX_DASH_LENGTH = 6
DASH_GAP_COLOUR = (110, 110, 110)
ERASED_GREY = 100
# An outline's width is the image's longer side divided by this, rounded up.
SOLID_OUTLINE_DIVISOR = 300
DASHED_OUTLINE_DIVISOR = 400
# Each texture is a repeating tile of brightness factors.
TEXTURES = {
    "solid": np.ones((1, 1)),
    "stripes": np.where(np.indices((6, 6)).sum(axis=0) % 6 < 4, 1, 0.55),
    "checks": np.where((np.indices((4, 4)) // 2).sum(axis=0) % 2, 1, 0.6),
    "rows": np.array([[1], [1], [1], [0.55]]),
}
Rectangle = tuple[float, float, float, float]


def compute_amplification(linf: int) -> int:
    """Return the largest integer factor, at least 1, that keeps `linf` within 127 levels."""
    return max(1, 127 // max(1, linf))


def render_perturbation(perturbation: NDArray[np.int16], amplification: int = 1) -> Pixels:
    """Return mid-grey plus `amplification` × `perturbation`, clipped to uint8."""
    return (128 + amplification * perturbation.astype(np.int32)).clip(0, 255).astype(np.uint8)


def _colourize_labels(labels: Labels, colours: Sequence[Colour]) -> Pixels:
    # NO_LABEL is -1, which indexes the last colour.
    return np.array([*colours, UNDEFINED_COLOUR], np.uint8)[labels]


def render_label_map(labels: Labels, model: Model) -> Pixels:
    """Return an RGB image in which each class index has the model's colour for it."""
    return _colourize_labels(labels, model.colours)


@cache
def load_font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """Load matplotlib's DejaVu Sans, because Pillow's default font lacks Greek and most accents."""
    file_name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    path = resources.files("matplotlib") / f"mpl-data/fonts/ttf/{file_name}"
    return ImageFont.truetype(str(path), size)


def fit_size(image: Pixels, max_size: Size = DEFAULT_MAX_SIZE) -> Size:
    """Return the largest (width, height) within `max_size` that has the aspect of `image`."""
    height, width = image.shape[:2]
    scale = min(max_size[0] / width, max_size[1] / height)
    return max(1, round(scale * width)), max(1, round(scale * height))


def resize_pixels(pixels: Pixels, size: Size, nearest: bool = False) -> Pixels:
    """Resize to (width, height), with bilinear or nearest-neighbour interpolation."""
    method = Image.Resampling.NEAREST if nearest else Image.Resampling.BILINEAR
    return np.array(Image.fromarray(pixels).resize(size, method))


def _compute_outline(mask: Mask, size: Size, width: int) -> Mask:
    """Return the pixels outside `mask` and within `width` of it, after resizing it to `size`."""
    mask = resize_pixels(mask.astype(np.uint8), size, nearest=True) > 0
    outline: Mask = ndimage.maximum_filter(mask, 2 * width + 1) & ~mask
    return outline


def _draw_dashes(pixels: Pixels, outline: Mask, colour: Colour, dash_length: int) -> None:
    """Paint the `outline` pixels in place, alternating between `colour` and grey."""
    rows, columns = np.nonzero(outline)
    is_dash = (rows // dash_length + columns // dash_length) % 2 == 0
    pixels[rows, columns] = np.where(is_dash[:, None], colour, DASH_GAP_COLOUR)


def _draw_box(pixels: Pixels, annotation: Annotation, corners: Sequence[int]) -> None:
    """Outline `corners` in place: dashed for style "gone", thick and tinted for "strong"."""
    left, top, right, bottom = corners
    inside = np.zeros(pixels.shape[:2], bool)
    inside[top:bottom, left:right] = True
    kernel_size = 9 if annotation.style == "strong" else 5
    outline = inside & ~ndimage.minimum_filter(inside, kernel_size, mode="constant")
    if annotation.style == "gone":
        _draw_dashes(pixels, outline, annotation.colour, BOX_DASH_LENGTH)
        return
    if annotation.style == "strong":
        pixels[inside] = 0.8 * pixels[inside] + 0.2 * np.array(annotation.colour)
    pixels[outline] = annotation.colour


def find_label_rectangle(
    anchor: ArrayLike,
    align: ArrayLike,
    extent: ArrayLike,
    line_count: int,
    size: Size,
    occupied: Sequence[Rectangle],
) -> Rectangle | None:
    """Return a rectangle of `extent` inside the image and clear of `occupied`, or None.

    Its point at the fractions `align` lies on `anchor`, or up to `line_count` - 1 heights lower.
    """
    extent = np.asarray(extent)
    preferred_corner = np.maximum(anchor - extent * align, 0)
    for line in range(line_count):
        corner = np.maximum(np.minimum(preferred_corner + extent * (0, line), size - extent), 0)
        if not any(
            (corner < other[2:]).all() and (corner + extent > other[:2]).all() for other in occupied
        ):
            return corner[0], corner[1], corner[0] + extent[0], corner[1] + extent[1]
    return None


def _draw_annotations(pixels: Pixels, annotations: list[Annotation], source_width: int) -> Pixels:
    """Return `pixels` with the boxes and labels drawn, omitting labels that would overlap.

    Coordinates are scaled from an image of `source_width`. `pixels` is modified.
    """
    size = pixels.shape[1], pixels.shape[0]
    scale = size[0] / source_width
    for annotation in reversed(annotations):
        if annotation.corners:
            _draw_box(pixels, annotation, [round(scale * value) for value in annotation.corners])
    canvas = Image.fromarray(pixels)
    draw = ImageDraw.Draw(canvas)
    occupied: list[Rectangle] = []
    for annotation in annotations:
        if not annotation.text:
            continue
        is_plain = annotation.style == "plain"
        font_size = max(13, max(size) // (32 if is_plain else 24))
        font = load_font(font_size, bold=not is_plain)
        extent = np.round([font.getlength(annotation.text) + 0.6 * font_size, 1.4 * font_size])
        # A region's label must not be shifted off its region.
        line_count = 1 if is_plain and not annotation.corners else 3
        anchor = scale * np.array(annotation.position)
        bounds = find_label_rectangle(anchor, annotation.align, extent, line_count, size, occupied)
        if bounds:
            occupied.append(bounds)
            draw.rounded_rectangle(bounds, 3, annotation.colour, outline=annotation.text_colour)
            centre = (bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2
            draw.text(centre, annotation.text, annotation.text_colour, font, anchor="mm")
    return np.array(canvas)


def draw_overlay(image: Pixels, overlay: Overlay, colours: Sequence[Colour], size: Size) -> Pixels:
    """Return `image` at `size`, under the overlay's class colours and outlines, without text."""
    erased = None if overlay.change_map is None else overlay.change_map == ChangeType.ERASED
    if overlay.labels is not None:
        # A grey image does not shift the class colours. Erased objects must not show through.
        grey = image[..., 1] if erased is None else np.where(erased, ERASED_GREY, image[..., 1])
        tint = _colourize_labels(overlay.labels, colours)
        blended = OVERLAY_OPACITY * tint + (1 - OVERLAY_OPACITY) * grey[..., None]
        image = blended.round().astype(np.uint8)
    pixels = resize_pixels(image, size)
    if erased is not None:
        width = math.ceil(max(size) / DASHED_OUTLINE_DIVISOR)
        _draw_dashes(pixels, _compute_outline(erased, size, width), WHITE, 3 * width)
    if overlay.remaining_mask is not None:
        width = math.ceil(max(size) / SOLID_OUTLINE_DIVISOR)
        pixels[_compute_outline(overlay.remaining_mask, size, width + 1)] = BLACK
        pixels[_compute_outline(overlay.remaining_mask, size, width)] = HIGHLIGHT
    return pixels


def draw_changes(image: Pixels, overlay: Overlay, size: Size) -> Pixels:
    """Return `image` dimmed and at `size`, with each change type's pixels in its legend style."""
    dimmed = (CHANGE_MAP_BRIGHTNESS * image[..., [1, 1, 1]]).round().astype(np.uint8)
    pixels = resize_pixels(dimmed, size)
    if overlay.change_map is not None:
        change_map = resize_pixels(overlay.change_map, size, nearest=True)
        for change_type, entry in CHANGE_LEGEND.items():
            rows, columns = np.nonzero(change_map == change_type)
            tile = TEXTURES[entry.texture]
            brightness = tile[rows % tile.shape[0], columns % tile.shape[1]]
            pixels[rows, columns] = (brightness[:, None] * entry.colour).round()
    return pixels


def render_overlay(
    image: Pixels, overlay: Overlay, model: Model, max_size: Size = DEFAULT_MAX_SIZE
) -> Pixels:
    """Return `image` scaled to fit `max_size`, with the overlay's colours, boxes and labels."""
    pixels = draw_overlay(image, overlay, model.colours, fit_size(image, max_size))
    return _draw_annotations(pixels, build_annotations(overlay, model), image.shape[1])


def render_changes(image: Pixels, overlay: Overlay, max_size: Size = DEFAULT_MAX_SIZE) -> Pixels:
    """Return `image` dimmed and scaled to fit `max_size`, with changed pixels and boxes marked."""
    pixels = draw_changes(image, overlay, fit_size(image, max_size))
    return _draw_annotations(pixels, build_change_annotations(overlay), image.shape[1])


def render_sample(sample: Sample, goal: Goal | None) -> Pixels:
    """Return the sample's image under its prediction overlay, styled for `goal` if there is one."""
    overlay = sample.prediction.overlay
    if goal:
        overlay = sample.task.build_formatter(goal).build_overlay(sample.prediction)
    return render_overlay(sample.original, overlay, sample.model)
