"""Random transforms for training a patch (expectation over transformation) and validating it."""

import math

import numpy as np
from numpy.random import Generator
from torch import Tensor

from advdemo.core.tensors import to_levels, to_pixels
from advdemo.core.universal_perturbations import UniversalPatch
from advdemo.defences.registry import DefenceConfig
from advdemo.defences.surrogates import apply_surrogate
from advdemo.defences.transforms import apply_defence
from advdemo.imaging.io import Pixels
from advdemo.imaging.patch_transform import (
    PatchPlacement,
    Perspective,
    compute_diameter,
    compute_patch_bounds,
)
from advdemo.universal.training_set import TrainingExample

MAX_ROTATION_DEGREES = 20
MAX_TILT = 0.12
BRIGHTNESS_RANGE = (0.8, 1.2)
AREA_SCALE_RANGE = (0.45, 1.05)
"""The patch area during training, as a multiple of the `area` option."""
# In pixels: one JPEG block, which also covers the blur radius.
_CROP_MARGIN = 8


def sample_placement(example: TrainingExample, area: float, rng: Generator) -> PatchPlacement:
    """Return a random position and rotation for a patch that covers the fraction `area`.

    The patch lies inside the image and, if the goal has an object mask, over one of its pixels.
    """
    diameter = compute_diameter(area, example.size)
    size = np.array(example.size)
    centre = rng.uniform(diameter / 2, size - diameter / 2)
    if example.goal.object_mask is not None:
        row, column = divmod(rng.choice(np.flatnonzero(example.goal.object_mask)), size[0])
        centre = np.clip([column + 0.5, row + 0.5], diameter / 2, size - diameter / 2)
    x, y = centre.tolist()
    return PatchPlacement(x, y, diameter, rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES))


def _apply_with_bpda(image: Tensor, defence: DefenceConfig, rng: Generator) -> Tensor:
    """Apply `defence` exactly in the forward pass, with its smooth surrogate's gradient."""
    exact = to_levels(apply_defence(to_pixels(image.detach()), defence, rng), image.shape[1])
    smooth = apply_surrogate(image.expand(-1, 3, -1, -1), defence)[:, : image.shape[1]]
    return exact.to(image.device) + (smooth - smooth.detach())


def apply_random_transform(
    patch: UniversalPatch,
    image: Tensor,
    example: TrainingExample,
    area: float,
    strength: float,
    rng: Generator,
) -> Tensor:
    """Paste `patch` on `image` with a random position, scale, rotation and perspective.

    Some draws also change the brightness and add blur and JPEG. `strength` (0 to 1) scales the
    perspective and the probability of those. The result is differentiable in the patch.
    """
    area_scale = math.exp(rng.uniform(*np.log(AREA_SCALE_RANGE)))
    placement = sample_placement(example, area_scale * area, rng)
    tilt_x, tilt_y = strength * rng.uniform(-MAX_TILT, MAX_TILT, 2)
    perspective = Perspective(tilt_x, tilt_y)
    image = patch.apply_to(image, placement, perspective)
    # Smaller patches are degraded less often, since little of their signal would remain.
    if rng.random() >= strength * area_scale**2:
        return image
    image = (image * rng.uniform(*BRIGHTNESS_RANGE)).clamp(0, 255)
    # Blurring and compressing only the region around the patch is much faster.
    box = compute_patch_bounds(placement, example.size, perspective, _CROP_MARGIN)
    blurred = _apply_with_bpda(image[..., *box], DefenceConfig("blur", rng.uniform(0.6, 1.2)), rng)
    degraded = image.clone()
    degraded[..., *box] = _apply_with_bpda(blurred, DefenceConfig("jpeg", rng.uniform(60, 95)), rng)
    return degraded


def simulate_camera(pixels: Pixels, rng: Generator) -> Pixels:
    """Return `pixels` 20% darker or brighter at random, blurred (σ = 1) and at JPEG quality 75."""
    pixels = (pixels * rng.choice(BRIGHTNESS_RANGE)).round().clip(0, 255).astype(np.uint8)
    pixels = apply_defence(pixels, DefenceConfig("blur", 1), rng)
    return apply_defence(pixels, DefenceConfig("jpeg", 75), rng)
