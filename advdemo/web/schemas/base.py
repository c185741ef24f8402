"""The base of the response schemas, and overlays: the layers with which the page draws."""

import base64
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.overlay import ChangeType, Overlay
from advdemo.core.sample import Sample
from advdemo.models.model import Model
from advdemo.models.palettes import Colour
from advdemo.utils.formatting import format_percent
from advdemo.visualization import annotations, render
from advdemo.visualization.annotations import LegendEntry

Message = dict[str, Any]


class Schema(BaseModel):
    """A JSON response with camelCase keys. Fields that were not set explicitly are omitted."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, from_attributes=True, extra="forbid"
    )


def encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def encode_array(array: np.ndarray) -> str:
    """Encode the values, modulo 256, as zlib-compressed bytes in base64."""
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return encode_base64(compressor.compress(array.astype(np.uint8).tobytes()) + compressor.flush())


_STYLE = {
    "titles": annotations.TITLES,
    "highlight": annotations.HIGHLIGHT,
    "undefined": annotations.UNDEFINED_COLOUR,
    "erased": ChangeType.ERASED.value,
    "dimming": render.CHANGE_MAP_BRIGHTNESS,
    "changeStyles": {
        change_type.value: {"colour": entry.colour, "tile": render.TEXTURES[entry.texture].tolist()}
        for change_type, entry in annotations.CHANGE_LEGEND.items()
    },
}


class BoxSchema(Schema):
    label: int
    name: str
    confidence: float | None
    corners: tuple[float, float, float, float]
    caption: str
    is_faint: bool


class AnnotationSchema(Schema):
    text: str
    colour: Colour
    position: tuple[float, float]
    align: tuple[float, float]
    style: str
    corners: tuple[float, float, float, float] | None
    name: str | None
    text_colour: Colour


class OverlaySchema(Schema):
    """The layers of an Overlay. Those that it lacks are omitted; maps come from `encode_array`."""

    caption: str
    annotations: list[AnnotationSchema]
    legend: list[LegendEntry]
    labels: str | None = None
    confidence: str | None = None
    remaining_mask: str | None = None
    change_map: str | None = None
    erased_class_name: str | None = None
    text: str | None = None
    bars: list[tuple[str, float, str]] | None = None
    boxes: list[BoxSchema] | None = None
    change_legend: list[LegendEntry] | None = None
    change_annotations: list[AnnotationSchema] | None = None


class CanvasSchema(Schema):
    """The size and colours with which every overlay of a sample is drawn."""

    width: int
    height: int
    classes: list[str]
    colours: list[Colour]
    style: Message


def serialize_overlay(overlay: Overlay, model: Model) -> dict[str, Any]:
    """Return the keyword arguments of an OverlaySchema for `overlay`."""
    maps = {
        "labels": overlay.labels,
        "confidence": overlay.confidence,
        "remaining_mask": overlay.remaining_mask,
        "change_map": overlay.change_map,
    }
    fields: dict[str, Any] = {
        **{name: encode_array(array) for name, array in maps.items() if array is not None},
        "caption": overlay.caption,
        "erased_class_name": overlay.erased_class_name,
        "text": overlay.text,
        "boxes": overlay.boxes,
        "annotations": annotations.build_annotations(overlay, model),
        "legend": annotations.build_legend(overlay, model),
    }
    if overlay.bars is not None:
        bars = overlay.bars.items()
        fields["bars"] = [(name, value, format_percent(value)) for name, value in bars]
    if change_legend := annotations.build_change_legend(overlay):
        fields["change_legend"] = change_legend
        fields["change_annotations"] = annotations.build_change_annotations(overlay)
    return {name: value for name, value in fields.items() if value is not None}


def build_clean_overlay(sample: Sample, formatter: GoalFormatter) -> Overlay:
    """Return the goal's overlay of the clean prediction, without the layers that show changes."""
    return replace(formatter.build_overlay(sample.prediction), change_map=None, box_changes=None)


def build_canvas(sample: Sample) -> CanvasSchema:
    has_colours = sample.prediction.overlay.bars is None
    return CanvasSchema(
        width=sample.size[0],
        height=sample.size[1],
        classes=sample.model.classes if has_colours else [],
        colours=sample.model.colours if has_colours else [],
        style=_STYLE,
    )
