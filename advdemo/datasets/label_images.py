"""Decode label images into a model's class indices."""

import os
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from advdemo.datasets import label_schemes
from advdemo.datasets.label_schemes import UNDEFINED, build_voc_palette, get_scheme, map_scheme
from advdemo.errors import InputError
from advdemo.imaging.io import ImageSource, Pixels, open_upright, read_file
from advdemo.imaging.resize import Size
from advdemo.models import camvid
from advdemo.models.model import Model
from advdemo.models.palettes import Colour, get_voc_colour

MODEL_INDICES = "model-indices"
"""The scheme of a saved result's label image, in which 255 is always undefined."""

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
# RGB distances. Label images lie on or near a palette's colours; a natural image does not.
_MAX_MEDIAN_DISTANCE = 20
_MAX_MEAN_LEGEND_DISTANCE = 8
# A binary mask with antialiased edges has many grey levels, but few pixels far from 0 and 255.
_MIN_SOFT_MASK_LEVEL_COUNT = 8
_MAX_SOFT_EDGE_FRACTION = 0.25

Palette = dict[Colour, int]


class LabelFile(NamedTuple):
    """A label image's bytes, with the name of the label scheme that its path identifies."""

    content: bytes
    scheme: str | None

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(read_file(path), label_schemes.identify_scheme(path))


LabelSource = ImageSource | LabelFile


def _build_model_palette(model: Model) -> Palette:
    """Return the class index, or UNDEFINED, of each label colour of the model's data set."""
    palette = {_BLACK: UNDEFINED}
    if model.classes == camvid.CLASSES:
        for index, colours in enumerate(camvid.LABEL_COLOURS.values()):
            palette |= dict.fromkeys(colours, index)
        return palette
    palette |= {colour: index for index, colour in enumerate(model.label_colours)}
    if palette[_BLACK] != UNDEFINED:
        palette[label_schemes.VOC_BORDER_COLOUR] = UNDEFINED
    return palette


def _match_palette(pixels: Pixels, palette: Palette) -> tuple[Pixels, np.ndarray]:
    """Return the index of each pixel's nearest colour in `palette`, and the RGB distance to it."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(list(palette)).query(pixels)
    return np.array(list(palette.values()), np.uint8)[nearest], distances


def _check_palette_distances(pixels: Pixels, distances: np.ndarray) -> None:
    """Raise InputError if the non-black pixels are typically far from the palette's colours."""
    # Black is in every palette, so a black background says nothing about the other colours.
    coloured_distances = distances[pixels.any(axis=2)]
    if coloured_distances.size and np.median(coloured_distances) > _MAX_MEDIAN_DISTANCE:
        raise InputError(
            "The labels are not in the classes' colours; "
            "give a colour label image or a PNG of class indices."
        )


def _decode_scheme(values: np.ndarray, scheme_name: str, model: Model) -> Pixels:
    """Return the model's class indices for a known data set's indices (H×W) or colours (H×W×3)."""
    scheme = get_scheme(scheme_name)
    class_by_value = map_scheme(scheme_name, model.classes)
    if values.ndim == 3:
        if not scheme.value_by_colour:
            raise InputError(f"These {scheme.title} labels should hold indices, not colours.")
        pixels = values
        values, distances = _match_palette(pixels, scheme.value_by_colour)
        _check_palette_distances(pixels, distances)
    elif scheme_name == label_schemes.CITYSCAPES_IDS:
        # An instance id is 1000 times the class id, plus the instance's number.
        values = np.where(values >= 1000, values // np.uint16(1000), values)
    unique_values, inverse = np.unique(values, return_inverse=True)
    if unknown := [value for value in unique_values.tolist() if value not in class_by_value]:
        raise InputError(f"The labels hold the index {unknown[0]}, which {scheme.title} lacks.")
    classes = np.array([class_by_value[value] for value in unique_values.tolist()], np.uint8)
    return classes[inverse].reshape(values.shape)


def _decode_colours(pixels: Pixels, model: Model) -> Pixels:
    """Return the model's class indices for an H×W×3 colour label image.

    One palette is used throughout: the first that has all the colours, or else the nearest.
    """
    used_colours = {colour for _, colour in Image.fromarray(pixels).getcolors() or ()}
    model_palette = _build_model_palette(model)
    label_palette = model_palette | {colour: i for i, colour in enumerate(model.label_colours)}
    legend = {_BLACK: UNDEFINED} | {colour: index for index, colour in enumerate(model.colours)}
    palettes = [label_palette, legend]
    if model.classes != camvid.CLASSES:
        # Annotation tools such as labelme use Pascal VOC's palette for any list of classes.
        palettes.append(build_voc_palette(len(model.classes)))
    if used_colours:
        for palette in palettes:
            if used_colours <= palette.keys():
                return _match_palette(pixels, palette)[0]
        for name in (label_schemes.VOC, label_schemes.CAMVID, label_schemes.CITYSCAPES_IDS):
            if used_colours <= get_scheme(name).value_by_colour.keys():
                return _decode_scheme(pixels, name, model)

    labels, distances = _match_palette(pixels, model_palette)
    # Two of CamVid's 11 colours are not among its 32, and match only exactly.
    for index, colour in enumerate(model.label_colours):
        is_exact = (pixels == colour).all(axis=2)
        labels[is_exact], distances[is_exact] = index, 0
    for palette in palettes[1:]:
        other_labels, other_distances = _match_palette(pixels, palette)
        if other_distances.mean() < min(distances.mean(), _MAX_MEAN_LEGEND_DISTANCE):
            labels, distances = other_labels, other_distances
    _check_palette_distances(pixels, distances)
    return labels


def _get_void_index(model: Model) -> int:
    """Return the value besides 255 that means undefined."""
    return 0 if model.first_label else len(model.classes)


def _decode_indices(indices: np.ndarray, model: Model) -> Pixels:
    """Return zero-based class indices, with UNDEFINED for void. Raises InputError out of range."""
    first = model.first_label
    void_index = _get_void_index(model)
    last = first + len(model.classes) - 1
    is_undefined = (indices == void_index) | (indices == UNDEFINED)
    invalid = indices[((indices < first) | (indices > last)) & ~is_undefined]
    if invalid.size:
        raise InputError(
            f"The labels hold the index {invalid[0]}; "
            f"use {first} to {last} for classes, and {void_index} or {UNDEFINED} for undefined."
        )
    return np.where(is_undefined, UNDEFINED, indices - first).astype(np.uint8)


def _is_binary_mask(values: np.ndarray, model: Model) -> bool:
    """Return whether `values` is a 0/255 mask for a two-class model, with 255 as the object.

    Raises InputError for such a mask if `model` has more classes.
    """
    levels = set(np.unique(values).tolist())
    if len(model.classes) == 2:
        edge_fraction = ((values > 15) & (values < 240)).mean()
        is_soft = len(levels) >= _MIN_SOFT_MASK_LEVEL_COUNT and max(levels) == 255
        return levels in ({255}, {0, 255}) or (is_soft and edge_fraction < _MAX_SOFT_EDGE_FRACTION)
    if levels == {0, 255}:
        raise InputError(
            f"The labels hold only 0 and 255, like a binary mask, but the model has "
            f"{len(model.classes)} classes; replace 255 with the object's class index, "
            f"or with {_get_void_index(model)} if it means undefined."
        )
    return False


def _has_voc_palette(image: Image.Image) -> bool:
    palette = image.getpalette() if image.mode == "P" else None
    entry_count = min(21, len(palette or ()) // 3)
    expected = [channel for index in range(entry_count) for channel in get_voc_colour(index)]
    return palette is not None and entry_count > 1 and palette[: len(expected)] == expected


def _palette_holds_indices(image: Image.Image, model: Model) -> bool:
    """Return whether a palette only decorates class indices, instead of holding label colours."""
    if _has_voc_palette(image):
        return True
    used_colours = {colour for _, colour in image.convert("RGB").getcolors() or ()}
    if used_colours == {_BLACK, _WHITE} and len(model.classes) == 2:
        return False
    known_colours = used_colours & {
        *_build_model_palette(model),
        *model.label_colours,
        *model.colours,
    }
    return len(known_colours) < 0.75 * len(used_colours)


def _read_values(image: Image.Image, model: Model, scheme: str | None) -> np.ndarray:
    """Return the image's indices (H×W) or colours (H×W×3)."""
    if image.mode == "P":
        if _palette_holds_indices(image, model):
            return np.asarray(image)
    elif len(image.getbands()) == 1 and image.mode != "1":
        return np.asarray(image)
    pixels = np.asarray(image.convert("RGB"))
    # Editors save indices as three equal channels. CamVid's sky and VOC's car are grey too.
    is_grey = (pixels == pixels[..., :1]).all()
    is_grey_class = len(model.classes) > 2 and scheme != label_schemes.ADE20K and 128 in pixels
    is_undefined_frame = model.classes == camvid.CLASSES and not pixels.any()
    return pixels[..., 0] if is_grey and not (is_grey_class or is_undefined_frame) else pixels


def _resize_nearest(values: np.ndarray, size: Size) -> np.ndarray:
    """Resize an H×W or H×W×C array of any dtype by Pillow's nearest-neighbour rule."""

    def resample_indices(old_length: int, new_length: int) -> np.ndarray:
        indices = Image.fromarray(np.arange(old_length, dtype=np.int32)[None])
        return np.asarray(indices.resize((new_length, 1), Image.Resampling.NEAREST))[0]

    rows = resample_indices(values.shape[0], size[1])
    columns = resample_indices(values.shape[1], size[0])
    return values[np.ix_(rows, columns)]


def read_labels(source: LabelSource, model: Model, image_size: Size, working_size: Size) -> Pixels:
    """Return H×W class indices of `model` at `working_size`, with UNDEFINED for void pixels.

    Raises InputError if `source` has neither size, or cannot be read as the model's classes.
    """
    scheme = None
    if isinstance(source, LabelFile):
        source, scheme = source
    elif isinstance(source, str | os.PathLike):
        scheme = label_schemes.identify_scheme(Path(source))
    image = open_upright(source)
    if image.size not in (image_size, working_size):
        raise InputError(
            f"The labels are {image.width}×{image.height} but the photo is "
            f"{image_size[0]}×{image_size[1]}; give labels of the photo's size."
        )
    full_values = _read_values(image, model, scheme)
    values = _resize_nearest(full_values, working_size)
    if scheme == MODEL_INDICES:
        return _decode_indices(values, model)
    if scheme:
        return _decode_scheme(values, scheme, model)
    if values.ndim == 3:
        return _decode_colours(values, model)
    if _has_voc_palette(image):
        if model.classes == camvid.CLASSES and UNDEFINED in full_values:
            return _decode_scheme(values, label_schemes.VOC, model)
    elif _is_binary_mask(full_values, model):
        return (values >= 128).astype(np.uint8)
    return _decode_indices(values, model)


def encode_labels(ground_truth: Pixels, model: Model) -> Pixels:
    """Return the index image that `read_labels` decodes to `ground_truth`."""
    is_undefined = ground_truth == UNDEFINED
    indices = np.where(is_undefined, ground_truth, ground_truth + model.first_label)
    if not indices[~is_undefined].any():
        # With 255 for undefined, it would look like a binary mask.
        indices[is_undefined] = _get_void_index(model)
    return indices
