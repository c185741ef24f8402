"""The defences' transforms, from H×W×3 uint8 pixels to pixels of the same shape."""

import io
import pkgutil

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from advdemo.defences.registry import DefenceConfig
from advdemo.imaging.io import Pixels, read_image


def apply_defence(pixels: Pixels, defence: DefenceConfig, rng: Generator) -> Pixels:
    """Apply the defence's transform at its strength. Only a random defence uses `rng`."""
    transform = pkgutil.resolve_name(f"{__name__}:{defence.spec.transform}")
    return transform(pixels, defence.strength, rng)


def compress_jpeg(pixels: Pixels, quality: float, rng: Generator) -> Pixels:
    """Return `pixels` after encoding them as a JPEG and decoding it."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=int(quality))
    return np.array(read_image(buffer.getvalue()))


def scale_size(sides: tuple[int, ...], percent: float) -> tuple[int, int]:
    """Return `percent` of both sides, rounded to at least 1 pixel."""
    first, second = (max(1, round(side * percent / 100)) for side in sides)
    return first, second


def downscale_and_upscale(pixels: Pixels, percent: float, rng: Generator) -> Pixels:
    image = Image.fromarray(pixels)
    downscaled = image.resize(scale_size(image.size, percent), Image.Resampling.BILINEAR)
    return np.array(downscaled.resize(image.size, Image.Resampling.BILINEAR))


def apply_gaussian_blur(pixels: Pixels, sigma: float, rng: Generator) -> Pixels:
    return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


def apply_median_filter(pixels: Pixels, kernel_size: float, rng: Generator) -> Pixels:
    return np.array(Image.fromarray(pixels).filter(ImageFilter.MedianFilter(int(kernel_size))))


def reduce_bit_depth(pixels: Pixels, bits: float, rng: Generator) -> Pixels:
    step = 255 / (2**bits - 1)
    lookup_table = ((np.arange(256) / step).round() * step).round().astype(np.uint8)
    return lookup_table[pixels]


def add_gaussian_noise(pixels: Pixels, sigma: float, rng: Generator) -> Pixels:
    noisy = pixels + sigma * rng.standard_normal(pixels.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8)


def add_impulse_noise(pixels: Pixels, percent: float, rng: Generator) -> Pixels:
    """Return a copy with a random `percent` of the pixels set to black or white, half each."""
    percentiles = 100 * rng.random(pixels.shape[:2])
    noisy = pixels.copy()
    noisy[percentiles < percent] = 0
    noisy[percentiles < percent / 2] = 255
    return noisy
