"""Exporting a patch at a physical size, for printing."""

import io
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

from advdemo.core.tensors import to_pixels
from advdemo.core.universal_perturbations import UniversalPatch
from advdemo.errors import InputError, format_value
from advdemo.imaging.patch_transform import PatchPlacement
from advdemo.storage.archive_writer import reserve_file

DOTS_PER_INCH = 254
DOTS_PER_CENTIMETRE = 100
DIAMETER_RANGE_CM = (1, 18)
# In dots: A4's width and US Letter's height, so that it fits both without scaling.
PAGE_WIDTH = 2100
PAGE_HEIGHT = 2790


def render_printable(patch: UniversalPatch, centimetres: float, suffix: str) -> bytes:
    """Return a file that prints `patch` `centimetres` wide: a bare .png, or a captioned .pdf page.

    Raises InputError if `centimetres` is outside DIAMETER_RANGE_CM.
    """
    low, high = DIAMETER_RANGE_CM
    if not low <= centimetres <= high:
        raise InputError(f"A sticker prints {low} to {high} cm wide; choose such a size.")
    side = round(centimetres * DOTS_PER_CENTIMETRE)
    background = torch.full((1, 3, side, side), 255.0)
    placement = PatchPlacement(side / 2, side / 2, side)
    image = Image.fromarray(to_pixels(patch.apply_to(background, placement)))
    file = io.BytesIO()
    if suffix == ".png":
        image.save(file, "PNG", dpi=(DOTS_PER_INCH, DOTS_PER_INCH))
        return file.getvalue()
    page = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT), "white")
    page.paste(image, ((PAGE_WIDTH - side) // 2, 250))
    caption = (
        f"Print at actual size (100%): the disc is {centimetres:g} cm wide. Hold it this way up.\n"
        "It was tested on digital photos only; paper has not been tried."
    )
    font = ImageFont.load_default(36)
    position = (PAGE_WIDTH / 2, side + 400)
    ImageDraw.Draw(page).text(position, caption, "black", font, "ma", spacing=16, align="center")
    page.save(file, "PDF", resolution=DOTS_PER_INCH, quality=98, subsampling=0)
    return file.getvalue()


def write_printable(patch: UniversalPatch, path: Path, centimetres: float, overwrite: bool) -> Path:
    """Write `patch` at a printed width of `centimetres` to a .pdf or .png `path`, and return it."""
    suffix = path.suffix.lower()
    if suffix not in (".pdf", ".png"):
        raise InputError(
            f"The export path must end in .pdf or .png, not {format_value(path.name)}."
        )
    with reserve_file(path, overwrite) as save:
        save(render_printable(patch, centimetres, suffix))
    return path
