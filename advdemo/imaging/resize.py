"""Resizing to a model's working size. An image that already has that size is unchanged."""

from PIL import Image

DEFAULT_MAX_SIDE = 480
MAX_ASPECT_RATIO = 20
# Bounds the longer side of a panorama when a model fixes the shorter side.
MAX_LONGER_SIDE = 960

Size = tuple[int, int]
"""(width, height) in pixels."""


def round_size_to_multiple(size: Size, multiple: int, max_side: int = DEFAULT_MAX_SIDE) -> Size:
    """Round each side to the nearest positive multiple, at most `max_side` if one fits."""
    width, height = (max(1, min(round(side / multiple), max_side // multiple)) for side in size)
    return width * multiple, height * multiple


def shrink_image(
    image: Image.Image, max_side: int = DEFAULT_MAX_SIDE, multiple: int = 1
) -> Image.Image:
    """Downscale `image` to fit `max_side`, and round both sides to multiples of `multiple`."""
    scale = min(1, max_side / max(image.size))
    size = round(image.width * scale), round(image.height * scale)
    size = round_size_to_multiple(size, multiple, max_side)
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)


def resize_shorter_side(image: Image.Image, side: int) -> Image.Image:
    """Scale the shorter side to `side`, like torchvision's resize with max_size=MAX_LONGER_SIDE."""
    shorter, longer = sorted(image.size)
    if longer == MAX_LONGER_SIDE and shorter <= side:
        return image
    shorter, longer = side, int(side * longer / shorter)
    if longer > MAX_LONGER_SIDE:
        shorter = max(1, int(MAX_LONGER_SIDE * shorter / longer))
        longer = MAX_LONGER_SIDE
    size = (longer, shorter) if image.width >= image.height else (shorter, longer)
    return image.resize(size, Image.Resampling.BILINEAR)


def crop_extreme_aspect(image: Image.Image) -> Image.Image:
    """Centre-crop `image` to an aspect ratio of at most MAX_ASPECT_RATIO.

    Upscaling a whole thin strip before a centre crop could allocate gigabytes.
    """
    width, height = (min(side, MAX_ASPECT_RATIO * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def resize_and_center_crop(
    image: Image.Image, shorter_side: int = 256, crop_side: int = 224
) -> Image.Image:
    """Scale the shorter side and crop the central square, pixel for pixel as torchvision does."""
    if image.size == (crop_side, crop_side):
        return image
    image = crop_extreme_aspect(image)
    width, height = (int(shorter_side * side / min(image.size)) for side in image.size)
    left, top = round((width - crop_side) / 2), round((height - crop_side) / 2)
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return resized.crop((left, top, left + crop_side, top + crop_side))
