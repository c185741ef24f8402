"""Threat models: each projects images onto its constraint, and formats a perturbation's norm."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advdemo.core.masks import build_allowed_mask, build_patch_mask
from advdemo.core.options import Options
from advdemo.imaging.io import Mask
from advdemo.imaging.resize import Size
from advdemo.utils.formatting import format_count, format_percent

PerturbationArray = NDArray[np.int16]
"""H×W×C, in levels."""

# Keeps the L2 projection idempotent despite floating-point error.
L2_TOLERANCE = 1 + 1e-5


@dataclass(frozen=True, eq=False)
class ThreatModel(ABC):
    """The set of images that an attack may produce from `original`."""

    is_sparse: ClassVar[bool] = False
    """True if so few pixels change that the page highlights them."""

    original: Tensor
    """N×C×H×W, in levels of 0–255."""
    mask: Tensor
    """H×W: the pixels that may change."""
    budget: float

    @staticmethod
    def build_mask(size: Size, options: Options, object_mask: Mask | None) -> Mask:
        """Return the H×W mask of the pixels that may change."""
        return build_allowed_mask(size, options, object_mask)

    @abstractmethod
    def project(self, images: Tensor) -> Tensor:
        """Return the nearest images that are within the budget, the mask and 0–255."""

    def is_within_budget(self, images: Tensor) -> bool:
        return torch.equal(images, self.project(images))

    @property
    def max_linf(self) -> int:
        """The largest change that the budget allows in any one value, in levels."""
        return 255

    @staticmethod
    @abstractmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        """Return the perturbation's norm as a short label, such as "±5"."""

    @staticmethod
    @abstractmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        """Return the norm as the last phrase of a verdict, such as "with 3 pixels changed"."""


class LinfThreatModel(ThreatModel):
    """Every value may change by at most `budget` (ε) levels."""

    @cached_property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        """The lower and upper bound of each value."""
        radius = self.mask * float(self.budget)
        return (self.original - radius).clamp(min=0), (self.original + radius).clamp(max=255)

    def project(self, images: Tensor) -> Tensor:
        return images.clamp(*self._bounds)

    @property
    def max_linf(self) -> int:
        return int(self.budget)

    @staticmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        """Return the largest change in levels, as "±5"."""
        return f"±{np.abs(perturbation).max()}"

    @staticmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        """Return the verdict's last clause, which states the largest change."""
        return f"with no pixel moved by more than {np.abs(perturbation).max()} of 255 levels"


def compute_l2_norm(perturbation: PerturbationArray) -> float:
    # `np.linalg.norm` would wake BLAS's threads, whose spinning slows torch's for 0.1 s.
    return float(np.sqrt(np.square(perturbation, dtype=np.int64).sum()))


class L2ThreatModel(ThreatModel):
    """The perturbation's L2 norm may be at most `budget` levels."""

    def project(self, images: Tensor) -> Tensor:
        """Clip to the mask and to 0–255, and scale a perturbation down to the L2 budget."""
        images = torch.where(self.mask, images.clamp(0, 255), self.original)
        if math.isinf(self.budget):
            return images
        perturbation = images - self.original
        norms = torch.linalg.vector_norm(perturbation, dim=(1, 2, 3), keepdim=True)
        rescaled = self.original + perturbation * (self.budget / norms)
        return torch.where(norms > L2_TOLERANCE * self.budget, rescaled, images)

    @staticmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        return f"L2 {compute_l2_norm(perturbation):,.1f}"

    @staticmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        """Return the verdict's last clause, which states the L2 norm."""
        return f"with a change {compute_l2_norm(perturbation):,.1f} levels long (L2)"


class L0ThreatModel(ThreatModel):
    """At most `budget` pixels may change, to any colour."""

    is_sparse = True

    def project(self, images: Tensor) -> Tensor:
        """Keep the `budget` most changed pixels within the mask, and restore the others."""
        images = images.clamp(0, 255)
        squared_norms = ((images - self.original).square().sum(dim=1) * self.mask).flatten(1)
        is_retained = squared_norms > 0
        if self.budget < squared_norms.shape[1]:
            top_indices = squared_norms.topk(int(self.budget)).indices
            is_retained &= torch.zeros_like(is_retained).scatter(1, top_indices, True)
        return torch.where(is_retained.view(-1, 1, *self.mask.shape), images, self.original)

    @staticmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        """Return the number of changed pixels, as "3 pixels"."""
        return format_count(int(perturbation.any(axis=2).sum()), "pixel", "pixels")

    @staticmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        """Return the verdict's last clause, which states the number of changed pixels."""
        return f"with {L0ThreatModel.format_norm(perturbation)} changed"


class PatchThreatModel(ThreatModel):
    """The pixels under the patch, which is `mask`, may take any colour. `budget` is unused."""

    build_mask = staticmethod(build_patch_mask)

    def project(self, images: Tensor) -> Tensor:
        """Clip the patch's pixels to 0–255, and restore all others."""
        return torch.where(self.mask, images.clamp(0, 255), self.original)

    @staticmethod
    def format_norm(perturbation: PerturbationArray) -> str:
        """Return the changed fraction of the image, as "10% of the photo"."""
        return f"{format_percent(float(perturbation.any(axis=2).mean()))} of the photo"

    @staticmethod
    def format_verdict_suffix(perturbation: PerturbationArray) -> str:
        """Return the verdict's last clause, which states the patch's area."""
        return f"with a sticker on {PatchThreatModel.format_norm(perturbation)}"
