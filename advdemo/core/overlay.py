"""Drawable descriptions of predictions, rendered by both the page and the figures."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from advdemo.imaging.io import Mask, Pixels
from advdemo.utils.formatting import format_percent

Labels = NDArray[np.int16]
NO_LABEL = -1


class ChangeType(IntEnum):
    """What an attack did to a pixel or a box."""

    UNCHANGED = 0
    ERASED = 1
    SURVIVED = 2
    CHANGED = 3
    """Not meant to be erased, but changed; or new, and not of the erased class."""
    APPEARED = 4
    """New, and of the erased class."""


@dataclass(frozen=True)
class Box:
    """One labelled bounding box."""

    label: int
    name: str
    confidence: float | None
    """None for a target box, which the model has not predicted."""
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels."""
    is_faint: bool = False
    """True for a box that counts only where it should vanish, because its confidence is low."""

    @property
    def caption(self) -> str:
        """The class name and, if there is one, the confidence: "person 99%"."""
        if self.confidence is None:
            return self.name
        return f"{self.name} {format_percent(self.confidence)}"


@dataclass(frozen=True, eq=False)
class Overlay:
    """The layers to draw over an image. A layer that is None is omitted."""

    caption: str = ""
    """A summary of a few words, shown in large type."""
    erased_class_name: str | None = None
    text: str | None = None
    bars: dict[str, float] | None = None
    """A bar chart of probabilities, by class name."""
    labels: Labels | None = None
    confidence: Pixels | None = None
    """The probability of each label, in whole percent."""
    remaining_mask: Mask | None = None
    """The pixels that remain to be erased."""
    change_map: Pixels | None = None
    """The ChangeType of each pixel."""
    boxes: list[Box] | None = None
    remaining_boxes: list[Box] | None = None
    """The subset of `boxes` that remains to be erased."""
    box_changes: list[tuple[Box, ChangeType]] | None = None
    """The current and the removed boxes, each with its ChangeType."""
