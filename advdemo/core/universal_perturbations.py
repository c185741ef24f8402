"""Universal perturbations, which apply to any image: a patch or a noise tile."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from advdemo.core.masks import resolve_patch_placement
from advdemo.core.options import Options
from advdemo.core.tensors import to_levels, to_pixels
from advdemo.imaging.io import Mask, Pixels
from advdemo.imaging.patch_transform import NO_PERSPECTIVE, PatchPlacement, Perspective, paste_patch

MID_GREY = 128


def _match_channels(levels: Tensor, images: Tensor) -> Tensor:
    """Convert `levels` to the device and channel count of `images`; RGB to grey is the mean."""
    levels = levels.to(images.device)
    if levels.shape[1] > images.shape[1]:
        return levels.mean(dim=1, keepdim=True)
    return levels.expand(-1, images.shape[1], -1, -1)


@dataclass(frozen=True, eq=False)
class UniversalPatch:
    """A circular patch that is pasted onto images."""

    noun: ClassVar = "sticker"
    file_name: ClassVar = "patch.png"

    levels: Tensor
    """1×C×S×S, in 0–255. The patch is the inscribed disc."""

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Self:
        return cls(to_levels(pixels))

    @property
    def pixels(self) -> Pixels:
        """The patch as RGBA. The transparent corners keep their colours, for blending the rim."""
        side = self.levels.shape[-1]
        black = torch.zeros(1, 1, side, side)
        white = torch.full((1, 1, 1, 1), 255.0)
        opacity = to_pixels(paste_patch(black, white, PatchPlacement(side / 2, side / 2, side)))
        return np.dstack([to_pixels(self.levels), opacity[..., 0]])

    def apply_to(
        self, image: Tensor, placement: PatchPlacement, perspective: Perspective = NO_PERSPECTIVE
    ) -> Tensor:
        """Return `image` with the patch pasted at `placement`."""
        return paste_patch(image, _match_channels(self.levels, image), placement, perspective)

    def apply_with_options(
        self, image: Tensor, options: Options, object_mask: Mask | None
    ) -> Tensor:
        """Return `image` with the patch pasted at `options.place`, or at the default placement."""
        height, width = image.shape[2:]
        return self.apply_to(image, resolve_patch_placement((width, height), options, object_mask))


@dataclass(frozen=True, eq=False)
class UniversalNoise:
    """A noise tile that is added to images."""

    noun: ClassVar = "noise"
    file_name: ClassVar = "noise.png"

    levels: Tensor
    """1×C×H×W signed offsets, in levels."""

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Self:
        return cls(to_levels(pixels) - MID_GREY)

    @property
    def pixels(self) -> Pixels:
        """The noise as an image, in which MID_GREY is zero."""
        return to_pixels(self.levels + MID_GREY)

    def apply_to(self, images: Tensor) -> Tensor:
        """Add the noise to `images`, tiled from the top left corner, and clamp to 0–255."""
        height, width = images.shape[2:]
        tile = _match_channels(self.levels, images)
        tiled = tile.repeat(
            1, 1, math.ceil(height / tile.shape[2]), math.ceil(width / tile.shape[3])
        )
        return (images + tiled[..., :height, :width]).clamp(0, 255)

    def apply_with_options(
        self, image: Tensor, options: Options, object_mask: Mask | None
    ) -> Tensor:
        """Add the noise to `image`, scaled to an L∞ norm of `options.epsilon`."""
        scale = options.epsilon / self.levels.abs().max().clamp(min=1)
        return UniversalNoise((scale * self.levels).round()).apply_to(image)


UniversalPerturbation = UniversalPatch | UniversalNoise
PERTURBATION_TYPES: dict[str, type[UniversalPerturbation]] = {
    "patch": UniversalPatch,
    "universal": UniversalNoise,
}
"""The perturbation class for each training method."""
