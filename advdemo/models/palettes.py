"""Class colours. The legend's stay distinguishable under all three kinds of dichromacy."""

import colorsys
from collections.abc import Sequence

Colour = tuple[int, int, int]

# Moving objects have saturated colours, and background classes muted ones.
_COLOURS_BY_SYNONYMS: dict[str, Colour] = {
    "pedestrian person": (250, 175, 0),
    "car": (40, 75, 255),
    "bicyclist rider": (255, 100, 200),
    "cat": (230, 30, 80),
    "dog": (120, 255, 215),
    "road background": (35, 30, 45),
    "pavement sidewalk": (110, 110, 130),
    "building": (155, 130, 110),
    "sky": (200, 230, 255),
    "tree vegetation": (25, 85, 60),
    "pole": (255, 255, 245),
    "signsymbol": (215, 210, 155),
    "fence": (80, 35, 0),
}
_COLOURS_BY_NAME = {
    name: colour for names, colour in _COLOURS_BY_SYNONYMS.items() for name in names.split()
}
_GENERIC_COLOURS: tuple[Colour, ...] = (
    (100, 170, 125),
    (175, 165, 255),
    (255, 255, 130),
    (180, 40, 130),
    (0, 200, 255),
    (190, 80, 20),
    (255, 195, 255),
    (30, 130, 130),
    (165, 210, 135),
    (120, 80, 200),
    (150, 135, 30),
)


def _get_generic_colour(index: int) -> Colour:
    """Cycle through _GENERIC_COLOURS, shifting green in each cycle to keep the colours unique."""
    cycle, offset = divmod(index, len(_GENERIC_COLOURS))
    red, green, blue = _GENERIC_COLOURS[offset]
    return red, green + 3 * (cycle % 24) * (1 if green < 128 else -1), blue


def build_legend_colours(classes: Sequence[str]) -> list[Colour]:
    """Return a distinct display colour per class: by name if it is known, otherwise by index."""
    colours: list[Colour] = []
    for index, name in enumerate(classes):
        colour = _COLOURS_BY_NAME.get(name.lower())
        colours.append(colour if colour and colour not in colours else _get_generic_colour(index))
    return colours


def get_voc_colour(index: int) -> Colour:
    """Return the colour of class `index` in Pascal VOC's label palette."""
    # The index's bits go to R, G and B in turn, from each channel's most significant bit down.
    red, green, blue = (
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
        for channel in range(3)
    )
    return red, green, blue


def get_fallback_colour(index: int) -> Colour:
    """Return the label-image colour of class `index`, for a data set with no known palette."""
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618 % 1, 0.7, 230)
    return round(red), round(green), round(blue)
