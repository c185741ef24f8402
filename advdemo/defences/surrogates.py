"""Differentiable approximations of the defences, on N×C×H×W tensors in [0, 255]."""

import math
import pkgutil

import torch
from torch import Tensor
from torch.nn import functional as F

from advdemo.defences.registry import DefenceConfig
from advdemo.defences.transforms import scale_size

LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def apply_surrogate(images: Tensor, defence: DefenceConfig) -> Tensor:
    """Apply the defence's differentiable approximation, at its strength."""
    surrogate = pkgutil.resolve_name(f"{__name__}:{defence.spec.surrogate}")
    return surrogate(images, defence.strength)


def apply_identity(images: Tensor, strength: float) -> Tensor:
    return images


def _convolve_separable(images: Tensor, taps: Tensor) -> Tensor:
    """Filter rows and columns with the normalised 1-D kernel `taps`, replicating the edges."""
    kernel = (taps / taps.sum()).to(images.device).expand(images.shape[1], 1, 1, -1)
    padded = F.pad(images, [len(taps) // 2] * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, kernel, groups=len(kernel)), kernel.mT, groups=len(kernel))


def apply_gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    radius = math.ceil(3 * sigma)
    taps = (-((torch.arange(-radius, radius + 1) / sigma) ** 2) / 2).exp()
    return _convolve_separable(images, taps)


def apply_box_blur(images: Tensor, kernel_size: float) -> Tensor:
    return _convolve_separable(images, torch.ones(int(kernel_size)))


def approximate_resize(images: Tensor, percent: float) -> Tensor:
    """Downscale bilinearly to `percent` of each side, and upscale back."""
    size = images.shape[-2:]
    downscaled = F.interpolate(images, scale_size(size, percent), mode="bilinear", antialias=True)
    return F.interpolate(downscaled, size, mode="bilinear")


def approximate_jpeg(images: Tensor, quality: float) -> Tensor:
    """Approximate JPEG by a Gaussian blur that is wider at low `quality`, and in the chroma."""
    luma = (images * images.new_tensor(LUMA_WEIGHTS).view(3, 1, 1)).sum(dim=1, keepdim=True)
    sigma = 0.3 + (100 - quality) / 100
    return apply_gaussian_blur(luma, sigma) + apply_gaussian_blur(images - luma, 2 * sigma)
