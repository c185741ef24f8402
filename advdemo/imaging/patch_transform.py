"""Differentiable compositing of a circular patch, shared by training, `apply` and the page."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from advdemo.imaging.resize import Size

DEFAULT_PATCH_AREA = 0.1
# Patch pixels per image pixel. A denser patch is downscaled first, or it would alias.
MAX_PATCH_DENSITY = 1.5


class PatchPlacement(NamedTuple):
    """A patch's centre and diameter, in working-size pixels from the image's top left corner."""

    x: float
    y: float
    diameter: float
    degrees: float = 0
    """Clockwise rotation."""


class Perspective(NamedTuple):
    """The fractions by which a patch's right and bottom edges are magnified over its centre."""

    right: float = 0
    bottom: float = 0


NO_PERSPECTIVE = Perspective()


def compute_diameter(area: float, size: Size) -> float:
    """Return the diameter of a disc covering the fraction `area` of `size`, or the most to fit."""
    return min(2 * math.sqrt(area * math.prod(size) / math.pi), *size)


def compute_patch_bounds(
    placement: PatchPlacement,
    size: Size,
    perspective: Perspective = NO_PERSPECTIVE,
    border: int = 1,
) -> tuple[slice, slice]:
    """Return the rows and columns of the patch's bounding box plus `border`, clipped to `size`."""
    radius = placement.diameter / 2 / (1 - math.hypot(*perspective)) + border

    def clip_range(centre: float, side: int) -> slice:
        start, stop = math.floor(centre - radius), math.ceil(centre + radius)
        return slice(min(max(0, start), side), min(max(0, stop), side))

    return clip_range(placement.y, size[1]), clip_range(placement.x, size[0])


def _build_sampling_grid(
    placement: PatchPlacement,
    perspective: Perspective,
    bounds: tuple[slice, slice],
    device: torch.device,
) -> Tensor:
    """Return H×W×2 patch coordinates for the pixels in `bounds`. The patch is the unit disc."""
    rows, columns = (torch.arange(axis.start, axis.stop, device=device) + 0.5 for axis in bounds)
    dy, dx = torch.meshgrid(rows - placement.y, columns - placement.x, indexing="ij")
    radii = placement.diameter / 2 + perspective.right * dx + perspective.bottom * dy
    angle = math.radians(placement.degrees)
    cos, sin = math.cos(angle), math.sin(angle)
    rotated = torch.stack([cos * dx + sin * dy, cos * dy - sin * dx], dim=2)
    return rotated / radii[..., None]


def _compute_opacity(grid: Tensor, diameter: float) -> Tensor:
    """Return H×W alpha: 1 inside the unit disc and 0 outside, with a one-pixel soft edge."""
    return ((1 - grid.norm(dim=2)) * diameter / 2 + 0.5).clamp(0, 1)


def compute_patch_coverage(placement: PatchPlacement, size: Size) -> Tensor:
    """Return the H×W fraction of each pixel that the patch covers, in an image of `size`."""
    coverage = torch.zeros(size[::-1])
    bounds = compute_patch_bounds(placement, size)
    grid = _build_sampling_grid(placement, NO_PERSPECTIVE, bounds, coverage.device)
    coverage[bounds] = _compute_opacity(grid, placement.diameter)
    return coverage


def paste_patch(
    image: Tensor,
    patch: Tensor,
    placement: PatchPlacement,
    perspective: Perspective = NO_PERSPECTIVE,
) -> Tensor:
    """Return a copy of `image`, 1×C×H×W, with the disc inscribed in `patch`, 1×C×S×S, on it."""
    bounds = compute_patch_bounds(placement, (image.shape[3], image.shape[2]), perspective)
    grid = _build_sampling_grid(placement, perspective, bounds, image.device)
    max_side = math.ceil(MAX_PATCH_DENSITY * placement.diameter)
    if patch.shape[-1] > max_side:
        patch = F.interpolate(patch, (max_side, max_side), mode="bilinear", antialias=True)
    colours = F.grid_sample(patch, grid[None], padding_mode="border", align_corners=False)
    opacity = _compute_opacity(grid, placement.diameter)
    result = image.clone()
    result[..., *bounds] = image[..., *bounds].lerp(colours, opacity)
    return result
