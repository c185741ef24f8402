"""Masks of the pixels that an attack may change, and the placement of patches."""

import math

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from advdemo.core.options import Options
from advdemo.errors import InputError
from advdemo.imaging.io import Mask
from advdemo.imaging.patch_transform import (
    DEFAULT_PATCH_AREA,
    PatchPlacement,
    compute_diameter,
    compute_patch_coverage,
)
from advdemo.imaging.resize import Size

# The largest default disc of the `patch` method, as a fraction of the image's area.
MAX_ENLARGED_AREA = 0.25


def _rasterize_strokes(strokes: tuple[tuple[int, ...], ...], size: Size) -> Mask:
    """Return the H×W mask under brush `strokes`, each of the form (radius, x, y, x, y, ...)."""
    mask = Image.new("1", size)
    draw = ImageDraw.Draw(mask)
    for radius, *coordinates in strokes:
        points = list(zip(coordinates[::2], coordinates[1::2], strict=True))
        draw.line(points, fill=1, width=2 * radius + 1)
        for point in points:
            draw.circle(point, radius, fill=1)
    return np.array(mask.convert("L")) > 0


def build_allowed_mask(size: Size, options: Options, object_mask: Mask | None) -> Mask:
    """Return the H×W mask of the pixels that may change under `options.brush` and `confine`.

    `confine` restricts it to `object_mask`. Raises InputError if the mask is empty.
    """
    mask = _rasterize_strokes(options.brush, size) if options.brush else np.ones(size[::-1], bool)
    if options.confine and object_mask is not None:
        mask &= object_mask
    if not mask.any():
        subject = "class" if options.confine else "photo"
        raise InputError(f"The brush misses the {subject}, so no pixel may change; paint on it.")
    return mask


def _enlarge_to_cover(disc: PatchPlacement, mask: Mask, max_diameter: float) -> PatchPlacement:
    """Return a disc that contains `disc` and, as far as `max_diameter` allows, `mask`.

    A saved result with no `place` may have been made with `disc`, and must stay within its budget.
    """
    points = np.argwhere(mask)[:, ::-1] + 0.5
    mask_centre = (points.min(axis=0) + points.max(axis=0)) / 2
    offset = mask_centre - (disc.x, disc.y)
    distance = max(1, math.hypot(*offset))
    mask_radius = np.linalg.norm(points - mask_centre, axis=1).max()
    diameter = math.ceil(min(max_diameter, max(2 * mask_radius, disc.diameter + 2 * distance)))
    if 2 * mask_radius + 2 * distance <= disc.diameter or diameter <= disc.diameter:
        return disc
    # Truncating the shift to whole pixels never lengthens it, so `disc` stays inside.
    shift_x, shift_y = np.trunc(offset * min(1, (diameter - disc.diameter) / 2 / distance)).tolist()
    return PatchPlacement(disc.x + shift_x, disc.y + shift_y, diameter)


def resolve_patch_placement(
    size: Size, options: Options, object_mask: Mask | None
) -> PatchPlacement:
    """Return `options.place`, or else a disc at the innermost point of `object_mask` or the image.

    A learned patch covers DEFAULT_PATCH_AREA. The `patch` method's disc grows toward the rest of
    `object_mask`. Raises InputError if the patch lies outside the image.
    """
    if options.place is not None:
        x, y, diameter, degrees = options.place
        placement = PatchPlacement(x, y, diameter, degrees)
        if not compute_patch_coverage(placement, size).any():
            raise InputError(f"The sticker is outside the {size[0]}×{size[1]} photo; move it in.")
        return placement
    mask = build_allowed_mask(size, options, object_mask)
    overlaps_object = object_mask is not None and (mask & object_mask).any()
    if object_mask is not None and overlaps_object:
        mask &= object_mask
    edge_distances = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    innermost_points = np.argwhere(edge_distances == edge_distances.max())
    y, x = innermost_points[len(innermost_points) // 2].tolist()
    diameter = max(2, round(compute_diameter(DEFAULT_PATCH_AREA, size)))
    disc = PatchPlacement(x + 0.5, y + 0.5, diameter)
    if overlaps_object and options.method == "patch":
        return _enlarge_to_cover(disc, mask, compute_diameter(MAX_ENLARGED_AREA, size))
    return disc


def build_patch_mask(size: Size, options: Options, object_mask: Mask | None) -> Mask:
    """Return the H×W mask of the allowed pixels under the patch; raise InputError if empty."""
    placement = resolve_patch_placement(size, options, object_mask)
    covered = compute_patch_coverage(placement, size).numpy() > 0
    mask: Mask = covered & build_allowed_mask(size, options, object_mask)
    if not mask.any():
        raise InputError("The sticker misses the pixels that may change; move it onto them.")
    return mask
