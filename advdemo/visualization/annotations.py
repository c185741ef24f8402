"""The text labels, boxes and legend of an overlay, shared by the page and the figures."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from advdemo.core.overlay import NO_LABEL, Box, ChangeType, Labels, Overlay
from advdemo.imaging.io import Mask
from advdemo.models.model import Model
from advdemo.models.palettes import Colour
from advdemo.utils.formatting import format_percent

Position = tuple[float, float]
Style = Literal["gone", "strong", "plain"]

TITLES = {
    "original": "Original photo",
    "perturbation": "The change",
    "adversarial": "Attacked photo",
    "before": "Before: what the model sees",
    "after": "After: what the model sees",
    "damage": "After: what was damaged",
    "seen": "What the model sees",
    "truth": "The true labels",
}
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
HIGHLIGHT = (255, 230, 0)
UNDEFINED_COLOUR = BLACK
UNCHANGED_COLOUR = (190, 190, 190)
# Masks are subsampled to about this many cells on the longer side before a label is positioned.
LAYOUT_GRID_SIDE = 120
MIN_LABELLED_AREA_FRACTION = 0.002
# A label would cover a smaller region, so it is positioned above it.
MIN_CENTRED_AREA_FRACTION = 0.04
MIN_LABELLED_HIDDEN_FRACTION = 0.5
ALIGN_BOTTOM = (0.5, 1.0)
ALIGN_CENTRE = (0.5, 0.5)
ALIGN_BOTTOM_LEFT = (0.0, 1.0)


class LegendEntry(NamedTuple):
    name: str
    colour: Colour
    texture: Literal["solid", "stripes", "checks", "rows"] = "solid"


# The Okabe–Ito palette, with a distinct texture per entry.
CHANGE_LEGEND = {
    ChangeType.ERASED: LegendEntry("erased", (86, 180, 233)),
    ChangeType.SURVIVED: LegendEntry("survived", (213, 94, 0), "stripes"),
    ChangeType.APPEARED: LegendEntry("appeared elsewhere", (204, 121, 167), "rows"),
    ChangeType.CHANGED: LegendEntry("others changed", (240, 228, 66), "checks"),
}


@dataclass(frozen=True)
class Annotation:
    """A text label on an image, with an optional box. If two labels overlap, the earlier wins."""

    text: str
    colour: Colour
    position: Position
    align: Position
    """The point of the label that lies at `position`, as fractions of its width and height."""
    style: Style = "plain"
    corners: tuple[float, float, float, float] | None = None
    name: str | None = None
    """The class name."""

    @property
    def text_colour(self) -> Colour:
        """Black or white, whichever contrasts with `colour`."""
        return BLACK if np.dot(self.colour, (0.3, 0.59, 0.11)) > 120 else WHITE


def _annotate_box(box: Box, text: str, colour: Colour, is_strong: bool) -> Annotation:
    """Return an annotation that outlines `box`, with `text` above its top left corner."""
    return Annotation(
        text,
        colour,
        position=box.corners[:2],
        align=ALIGN_BOTTOM_LEFT,
        style="strong" if is_strong else "plain",
        corners=box.corners,
        name=box.name,
    )


def _annotate_missing_boxes(boxes: list[Box], suffix: str, colour: Colour) -> Iterator[Annotation]:
    """Yield a dashed outline for each box that is no longer detected, largest first.

    Only the largest box of a class has a text, "<class> ×<count> <suffix>", because one text per
    box would cover the image.
    """
    unlabelled_counts = Counter(box.name for box in boxes)
    sizes = {box: np.subtract(box.corners[2:], box.corners[:2]) for box in boxes}
    for box in sorted(boxes, key=lambda box: -sizes[box].prod()):
        count = unlabelled_counts.pop(box.name, 0)
        multiplier = f" ×{count}" if count > 1 else ""
        x, y = box.corners[:2] + sizes[box] / 2
        yield Annotation(
            f"{box.name}{multiplier} {suffix}" if count else "",
            colour,
            position=(x, y),
            align=ALIGN_CENTRE,
            style="gone",
            corners=box.corners,
            name=box.name,
        )


def _find_label_position(mask: Mask) -> tuple[Position, Position, float]:
    """Return (position, align, area fraction) for a label on the largest component of `mask`."""
    stride = max(1, max(mask.shape) // LAYOUT_GRID_SIDE)
    if not mask[::stride, ::stride].any():
        stride = 1
    components, _ = ndimage.label(mask[::stride, ::stride], np.ones((3, 3)))
    largest = components == 1 + np.bincount(components.ravel())[1:].argmax()
    area = largest.mean()
    if area < MIN_CENTRED_AREA_FRACTION:
        rows, columns = np.nonzero(largest)
        return (stride * (columns.mean() + 0.5), stride * (rows.min() - 1.0)), ALIGN_BOTTOM, area
    distances = ndimage.distance_transform_cdt(np.pad(largest, 1))[1:-1, 1:-1]
    rows, columns = np.nonzero(distances == distances.max())
    middle = len(rows) // 2
    return (stride * (columns[middle] + 0.5), stride * (rows[middle] + 0.5)), ALIGN_CENTRE, area


def _compute_area_fractions(labels: Labels) -> dict[int, float]:
    """Return the fraction of the pixels that has each label in `labels`, including NO_LABEL."""
    counts = np.bincount(labels.ravel() - NO_LABEL)
    return {int(i) + NO_LABEL: counts[i] / labels.size for i in np.flatnonzero(counts)}


def _describe_erasure(erased_count: int, appeared_count: int) -> str:
    """Return "gone" if nothing appeared elsewhere, "moved" if half as much did, else "hidden"."""
    if not appeared_count:
        return "gone"
    return "moved" if 2 * appeared_count >= erased_count else "hidden"


def _annotate_erased_pixels(overlay: Overlay) -> Iterator[Annotation]:
    """Yield one label for the erased pixels, if they are at least half of the erased class."""
    if overlay.change_map is None:
        return
    counts = np.bincount(overlay.change_map.ravel(), minlength=len(ChangeType))
    erased_count = counts[ChangeType.ERASED]
    if not erased_count:
        return
    # This equals the verdict's `hidden` metric.
    hidden = erased_count / (erased_count + counts[ChangeType.SURVIVED])
    if hidden < MIN_LABELLED_HIDDEN_FRACTION:
        return
    outcome = _describe_erasure(erased_count, counts[ChangeType.APPEARED])
    if outcome != "moved" and (hidden < 1 or outcome == "hidden"):
        outcome = f"{format_percent(hidden)} hidden"
    position, align, _ = _find_label_position(overlay.change_map == ChangeType.ERASED)
    yield Annotation(f"{overlay.erased_class_name} {outcome}", WHITE, position, align, "gone")


def _annotate_regions(overlay: Overlay, model: Model) -> Iterator[Annotation]:
    """Yield a class name label for each large enough class of `overlay.labels`, largest first."""
    if overlay.labels is None:
        return
    areas = _compute_area_fractions(overlay.labels)
    min_component_area = MIN_LABELLED_AREA_FRACTION / 2
    for label in sorted(areas, key=lambda label: -areas[label]):
        if label == NO_LABEL or areas[label] < MIN_LABELLED_AREA_FRACTION:
            continue
        name, colour = model.classes[label], model.colours[label]
        remaining = overlay.remaining_mask if name == overlay.erased_class_name else None
        if remaining is not None and remaining.mean() >= min_component_area:
            position, align, _ = _find_label_position(remaining)
            yield Annotation(name, colour, position, align, "strong", name=name)
            continue
        position, align, component_area = _find_label_position(overlay.labels == label)
        if component_area >= min_component_area:
            yield Annotation(name, colour, position, align, name=name)


def _sort_by_priority(annotations: list[Annotation]) -> list[Annotation]:
    """Return `annotations` stably sorted by style: "gone", then "strong", then "plain"."""
    return sorted(annotations, key=lambda item: ("gone", "strong", "plain").index(item.style))


def build_annotations(overlay: Overlay, model: Model) -> list[Annotation]:
    """Return the labels of the regions, boxes and erased objects, highest priority first."""
    annotations = list(_annotate_regions(overlay, model))
    for box in overlay.boxes or []:
        is_remaining = box in (overlay.remaining_boxes or [])
        annotations.append(_annotate_box(box, box.caption, model.colours[box.label], is_remaining))
    annotations += _annotate_erased_pixels(overlay)
    box_changes = overlay.box_changes or []
    erased_boxes = [box for box, change in box_changes if change == ChangeType.ERASED]
    appeared_count = sum(change == ChangeType.APPEARED for _, change in box_changes)
    outcome = _describe_erasure(len(erased_boxes), appeared_count)
    annotations += _annotate_missing_boxes(erased_boxes, outcome, WHITE)
    return _sort_by_priority(annotations)


def build_change_annotations(overlay: Overlay) -> list[Annotation]:
    """Return an annotation per box of `overlay.box_changes`, coloured and named by change type."""
    box_changes = overlay.box_changes or []
    detected = overlay.boxes or []
    annotations: list[Annotation] = []
    for change_type, suffix in ((ChangeType.ERASED, "erased"), (ChangeType.CHANGED, "lost")):
        boxes = [box for box, change in box_changes if change == change_type]
        missing = [box for box in boxes if box not in detected]
        annotations += _annotate_missing_boxes(missing, suffix, CHANGE_LEGEND[change_type].colour)
    for box, change in box_changes:
        if change == ChangeType.UNCHANGED:
            text = f"{box.name} kept"
            annotations.append(_annotate_box(box, text, UNCHANGED_COLOUR, is_strong=False))
        elif box in detected:
            is_strong = change != ChangeType.CHANGED
            text = f"{box.name} {change.name.lower()}" if is_strong else f"new {box.name}"
            annotations.append(_annotate_box(box, text, CHANGE_LEGEND[change].colour, is_strong))
    return _sort_by_priority(annotations)


def build_legend(overlay: Overlay, model: Model) -> list[LegendEntry]:
    """Return an entry for each class in `overlay`, and "undefined" if a pixel has no label."""
    labels = {box.label for box in overlay.boxes or []}
    if overlay.labels is not None:
        labels.update(_compute_area_fractions(overlay.labels))
    entries = [LegendEntry(model.classes[i], model.colours[i]) for i in sorted(labels - {NO_LABEL})]
    if NO_LABEL in labels:
        entries.append(LegendEntry("undefined", UNDEFINED_COLOUR))
    return entries


def build_change_legend(overlay: Overlay) -> list[LegendEntry]:
    """Return the legend of the change types, or [] if `overlay` records no changes."""
    if overlay.change_map is not None:
        return list(CHANGE_LEGEND.values())
    if overlay.box_changes:
        # Box outlines have no texture.
        return [LegendEntry(entry.name, entry.colour) for entry in CHANGE_LEGEND.values()]
    return []
