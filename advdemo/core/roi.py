"""Cropping an image to the rows and columns near an object."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from advdemo.imaging.io import Mask

CONTEXT_PIXELS = 32


def _find_nearby_indices(is_occupied: Mask, stride: int) -> Tensor:
    """Return the indices within CONTEXT_PIXELS of a True in 1-D `is_occupied`.

    They come in whole blocks of `stride`, so the crop stays aligned to the network's feature grid.
    """
    nearby = np.flatnonzero(ndimage.maximum_filter(is_occupied, 2 * CONTEXT_PIXELS + 1))
    blocks = np.arange(len(is_occupied)) // stride
    return torch.from_numpy(np.flatnonzero(np.isin(blocks, nearby // stride)))


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """A subset of an image's rows and columns, which need not be contiguous."""

    indices: tuple[Tensor, Tensor] | None = None
    """The row and column indices; None for the full image."""

    @classmethod
    def from_mask(cls, mask: Mask, stride: int, device: torch.device) -> Self:
        """Select the rows and columns within CONTEXT_PIXELS of `mask`, aligned to `stride`."""
        rows = _find_nearby_indices(np.asarray(mask.any(axis=1)), stride).to(device)
        columns = _find_nearby_indices(np.asarray(mask.any(axis=0)), stride).to(device)
        return cls(None if (len(rows), len(columns)) == mask.shape else (rows, columns))

    @property
    def is_full_image(self) -> bool:
        return self.indices is None

    def crop(self, tensor: Tensor) -> Tensor:
        """Return the region's rows and columns from the last two dimensions of `tensor`."""
        if self.indices is None:
            return tensor
        rows, columns = self.indices
        return tensor.index_select(-2, rows).index_select(-1, columns)

    def paste(self, cropped: Tensor, background: Tensor) -> Tensor:
        """Return a copy of `background` with the region replaced by `cropped`."""
        if self.indices is None:
            return cropped
        rows, columns = self.indices
        result = background.clone()
        result[..., rows[:, None], columns] = cropped
        return result


FULL_IMAGE = RegionOfInterest()
