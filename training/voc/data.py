"""Pascal VOC in the device's memory, and batches of augmented crops from it."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

CLASS_COUNT = 21
IGNORE_INDEX = 255
ZOOM_RANGE = (0.75, 2.1)
PASTE_PROBABILITY = 0.3


def load_split(directory: Path, split: str) -> list[tuple[Tensor, Tensor]]:
    """Return the 3×H×W uint8 image and H×W labels of each entry of a list, such as `train`."""

    def load_pair(name: str) -> tuple[Tensor, Tensor]:
        image = np.array(Image.open(directory / f"JPEGImages/{name}.jpg").convert("RGB"))
        labels = np.array(Image.open(directory / f"SegmentationClass/{name}.png"))
        return torch.from_numpy(image).permute(2, 0, 1), torch.from_numpy(labels)

    names = (directory / f"ImageSets/Segmentation/{split}.txt").read_text().split()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(load_pair, names))


def _sample_uniform(low: float, high: float, *shape: int, device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(low, high)


class CropSampler:
    """Samples crops, and images of rare classes more often. Images are padded to one square."""

    def __init__(self, pairs: list[tuple[Tensor, Tensor]], device: torch.device) -> None:
        self._side = side = max(max(labels.shape) for _, labels in pairs)
        self._images = torch.zeros(len(pairs), 3, side, side, dtype=torch.uint8, device=device)
        self._labels = torch.full_like(self._images[:, 0], IGNORE_INDEX)
        for index, (image, labels) in enumerate(pairs):
            height, width = labels.shape
            self._images[index, :, :height, :width] = image
            self._labels[index, :height, :width] = labels
        self._sizes = torch.tensor([labels.shape[::-1] for _, labels in pairs], device=device)
        counts = [labels.flatten().bincount(minlength=256) for labels in self._labels]
        has_class = torch.stack(counts)[:, :CLASS_COUNT] > 0
        self._weights = (has_class * has_class.sum(0).clamp(min=1) ** -0.4).amax(1)

    def sample_batch(self, batch_size: int, side: int) -> tuple[Tensor, Tensor]:
        """Return N×3×side×side images from 0 to 1, and N×side×side labels."""
        indices = self._weights.multinomial(batch_size, replacement=True)
        grid = self._sample_grid(self._sizes[indices], side)
        images = F.grid_sample(self._images[indices] / 255, grid, align_corners=False)
        # grid_sample pads with 0, which this offset turns into IGNORE_INDEX.
        offset_labels = self._labels[indices, None].float() - IGNORE_INDEX
        labels = F.grid_sample(offset_labels, grid, "nearest", align_corners=False) + IGNORE_INDEX
        is_pasted = (labels > 0) & (labels != IGNORE_INDEX)
        is_pasted &= torch.rand_like(labels[..., :1, :1]) < PASTE_PROBABILITY
        images, labels = (
            torch.where(is_pasted.roll(1, 0), batch.roll(1, 0), batch) for batch in (images, labels)
        )
        return images, labels[:, 0].long()

    def _sample_grid(self, sizes: Tensor, side: int) -> Tensor:
        """Return a sampling grid with a random zoom, aspect, rotation, mirroring and centre."""
        count, device = len(sizes), sizes.device
        low, high = map(math.log, ZOOM_RANGE)
        zoom = _sample_uniform(low, high, count, 1, device=device).exp()
        extent = side / zoom * _sample_uniform(0.9, 1.1, count, 2, device=device)
        slack = (sizes - extent).abs() * _sample_uniform(-0.5, 0.5, count, 2, device=device)
        centre = sizes / 2 + slack
        angle = _sample_uniform(-1, 1, count, device=device) ** 3 * math.radians(20)
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
        extent[:, 0] *= _sample_uniform(-1, 1, count, device=device).sign()
        linear = rotation.view(-1, 2, 2) * extent[:, None] / self._side
        matrices = torch.cat([linear, 2 * centre[..., None] / self._side - 1], dim=2)
        return F.affine_grid(matrices, [count, 3, side, side], align_corners=False)


def jitter_images(images: Tensor) -> Tensor:
    """Change each image's sharpness, saturation, contrast, white balance and gamma at random."""

    def sample_factor(low: float, high: float, channels: int = 1) -> Tensor:
        return _sample_uniform(low, high, len(images), channels, 1, 1, device=images.device)

    images = images.lerp(F.avg_pool2d(images, 3, 1, 1), sample_factor(-1, 1))
    saturation = sample_factor(0.5, 1.5) * (sample_factor(0, 1) > 0.08)
    images = images.mean(1, keepdim=True).lerp(images, saturation)
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, sample_factor(0.65, 1.35))
    images = images * sample_factor(0.7, 1.3) * sample_factor(0.9, 1.1, 3)
    return images.clamp(0, 1) ** sample_factor(0.75, 1.35)
