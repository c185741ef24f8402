"""CamVid loading and the sampler of augmented training crops."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torch import Tensor

from advdemo.models import camvid

VOID_LABEL = len(camvid.CLASSES)
# Relative probability that a rare-class crop is centred on each class.
RARE_CLASS_WEIGHTS = {
    "Pole": 1.0,
    "SignSymbol": 2.5,
    "Fence": 2.5,
    "Pedestrian": 2.0,
    "Bicyclist": 2.5,
}
RARE_CLASSES = [camvid.CLASSES.index(name) for name in RARE_CLASS_WEIGHTS]
SCALE_RANGE = (0.7, 1.8)

Frame = tuple[Image.Image, Image.Image]
"""An RGB image and its label map."""


class CropConfig(NamedTuple):
    batch_size: int
    size: tuple[int, int]
    """Width and height."""
    rare_class_probability: float
    """Probability that a crop is centred on a pixel of RARE_CLASSES."""


def load_split(directory: Path, split: str) -> list[Frame]:
    return [
        (Image.open(image).convert("RGB"), Image.open(labels).copy())
        for image, labels in camvid.list_frames(directory, split)
    ]


def stack_frames(frames: list[Frame]) -> tuple[Tensor, Tensor]:
    """Return images (N, 3, H, W) in [0, 1] and labels (N, H, W)."""
    images, labels = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*frames, strict=True))
    return images.permute(0, 3, 1, 2) / 255, labels.long()


def _augment_photometry(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Randomise colour, sharpness and JPEG quality, because CamVid has only one camera."""
    if rng.random() < 0.8:
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.5, 1.9))
        image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.7, 1.35))
        gains = rng.uniform(0.7, 1.3) * rng.uniform(0.9, 1.1, (3, 1))
        curves = 255 * gains * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.45, 0.4))
        image = image.point(curves.clip(0, 255).round().astype(int).ravel().tolist())
    if rng.random() < 0.15:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.3)))
    elif rng.random() < 0.25:
        image = ImageEnhance.Sharpness(image).enhance(rng.uniform(1.5, 3))
    if rng.random() < 0.25:
        jpeg_buffer = io.BytesIO()
        image.save(jpeg_buffer, "JPEG", quality=int(rng.integers(35, 95)))
        image = Image.open(jpeg_buffer)
    return image


class CropSampler:
    """Samples scaled, mirrored and colour-augmented crops, oversampling RARE_CLASSES."""

    def __init__(self, frames: list[Frame]) -> None:
        self.frames = frames
        self.pixel_counts = np.stack([labels.histogram()[:VOID_LABEL] for _, labels in frames])

    def sample_batch(self, config: CropConfig, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return stack_frames(
            [
                self._sample_crop(config.size, config.rare_class_probability, rng)
                for _ in range(config.batch_size)
            ]
        )

    def _sample_crop(
        self, size: tuple[int, int], rare_class_probability: float, rng: np.random.Generator
    ) -> Frame:
        scale = float(np.exp(rng.uniform(*np.log(SCALE_RANGE))))
        image, labels = self._cut_random_crop(
            size, scale, rng.random() < rare_class_probability, rng
        )
        if rng.random() < rare_class_probability * 0.6:
            # Copy-paste augmentation keeps the model from recognising rare classes by context.
            source_image, source_labels = self._cut_random_crop(size, scale, True, rng)
            mask = Image.fromarray(np.isin(np.asarray(source_labels), RARE_CLASSES))
            image.paste(source_image, mask=mask)
            labels.paste(source_labels, mask=mask)
        return _augment_photometry(image, rng), labels

    def _sample_rare_class_pixel(self, rng: np.random.Generator) -> tuple[Frame, np.ndarray]:
        """Return a frame and the (x, y) of one of its pixels of a rare class."""
        class_weights = np.array(list(RARE_CLASS_WEIGHTS.values()))
        class_index = rng.choice(RARE_CLASSES, p=class_weights / class_weights.sum())
        frame_weights = np.sqrt(self.pixel_counts[:, class_index])
        frame = self.frames[rng.choice(len(frame_weights), p=frame_weights / frame_weights.sum())]
        return frame, rng.choice(np.argwhere(np.asarray(frame[1]) == class_index))[::-1]

    def _cut_random_crop(
        self,
        size: tuple[int, int],
        scale: float,
        centre_on_rare_class: bool,
        rng: np.random.Generator,
    ) -> Frame:
        if centre_on_rare_class:
            (image, labels), centre = self._sample_rare_class_pixel(rng)
        else:
            image, labels = self.frames[rng.integers(len(self.frames))]
            centre = rng.random(2) * image.size
        box_size = np.minimum(np.array(size) / scale * rng.uniform(0.9, 1.1, 2), image.size)
        top_left = (centre - box_size * rng.uniform(0.2, 0.8, 2)).clip(0, image.size - box_size)
        box = (*top_left, *(top_left + box_size))
        image = image.resize(size, Image.Resampling.BICUBIC, box)
        labels = labels.resize(size, Image.Resampling.NEAREST, box)
        if rng.random() < 0.5:
            return ImageOps.mirror(image), ImageOps.mirror(labels)
        return image, labels
