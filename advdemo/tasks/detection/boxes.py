"""Decoding and matching a detector's boxes.

The output is N×Q×(C+4). Each of Q queries has the log-odds of each class, and then its box's
centre, width and height, as fractions of the image size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert, box_iou, clip_boxes_to_image

from advdemo.core.overlay import Box, Overlay
from advdemo.core.prediction import Prediction
from advdemo.imaging.io import Mask
from advdemo.imaging.resize import Size

CONFIDENCE_THRESHOLD = 0.7
# A box to erase counts from this confidence, so that just under the threshold is not a success.
FAINT_THRESHOLD = 0.5
MATCH_IOU = 0.5


def split_output(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Split a detector's output into class log-odds (…×C) and cxcywh box coordinates (…×4)."""
    return logits[..., :-4], logits[..., -4:]


@dataclass(frozen=True, eq=False)
class Boxes:
    """K boxes as parallel arrays. Indexing selects boxes, and `+` concatenates."""

    queries: np.ndarray
    """The index of the detector query that produced each box."""
    labels: np.ndarray
    confidences: np.ndarray
    corners: np.ndarray
    """K×4: left, top, right and bottom, in pixels."""
    query_count: int

    @classmethod
    def decode(cls, logits: Tensor, size: Size) -> Self:
        """Return the first image's boxes from FAINT_THRESHOLD up, the most confident first."""
        width, height = size
        log_odds, coordinates = split_output(logits[0].detach().float().cpu())
        queries, labels = torch.nonzero(log_odds.sigmoid() >= FAINT_THRESHOLD, as_tuple=True)
        scale = torch.tensor([width, height, width, height])
        corners = box_convert(coordinates[queries], "cxcywh", "xyxy") * scale
        boxes = cls(
            queries=queries.numpy(),
            labels=labels.numpy(),
            confidences=log_odds[queries, labels].sigmoid().numpy(),
            corners=clip_boxes_to_image(corners, (height, width)).numpy(),
            query_count=len(log_odds),
        )
        return boxes[np.argsort(-boxes.confidences, kind="stable")]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Self:
        return replace(
            self,
            queries=self.queries[index],
            labels=self.labels[index],
            confidences=self.confidences[index],
            corners=self.corners[index],
        )

    def __add__(self, others: Self) -> Self:
        return replace(
            self,
            queries=np.concatenate([self.queries, others.queries]),
            labels=np.concatenate([self.labels, others.labels]),
            confidences=np.concatenate([self.confidences, others.confidences]),
            corners=np.concatenate([self.corners, others.corners]),
        )

    @property
    def is_faint(self) -> Mask:
        """For each box, whether its confidence is below CONFIDENCE_THRESHOLD."""
        return self.confidences < CONFIDENCE_THRESHOLD

    @property
    def confident(self) -> Self:
        """The boxes whose confidence is at least CONFIDENCE_THRESHOLD."""
        return self[~self.is_faint]

    @property
    def areas(self) -> np.ndarray:
        return (self.corners[:, 2:] - self.corners[:, :2]).prod(axis=1)

    def select_class(self, label: int | None) -> Self:
        """Return the boxes of class `label`; none if it is None."""
        return self[self.labels == label]

    def compute_iou(self, others: "Boxes") -> np.ndarray:
        """Return the len(self)×len(others) matrix of IoUs."""
        iou = box_iou(torch.from_numpy(self.corners), torch.from_numpy(others.corners))
        return iou.nan_to_num().numpy()

    def find_matches(self, others: "Boxes", same_class: bool = True) -> Mask:
        """Return, for each box, whether it overlaps one of `others` by at least MATCH_IOU.

        With `same_class`, the labels must be equal too.
        """
        matches = self.compute_iou(others) >= MATCH_IOU
        if same_class:
            matches &= self.labels[:, None] == others.labels
        return np.asarray(matches.any(axis=1))

    def find_identical(self, others: "Boxes") -> Mask:
        """Return, for each box, whether `others` has one with the same query and label."""
        same = (self.queries[:, None] == others.queries) & (self.labels[:, None] == others.labels)
        return same.any(axis=1)

    def to_list(self, class_names: Sequence[str]) -> list[Box]:
        arrays = self.labels, self.confidences, self.corners, self.is_faint
        rows = zip(*(array.tolist() for array in arrays), strict=True)
        return [
            Box(label, class_names[label], confidence, tuple(corners), is_faint)
            for label, confidence, corners, is_faint in rows
        ]


def format_class_boxes(boxes: Sequence[Box]) -> str:
    """Describe boxes of one class, as "person 99%" or "person ×41 (35 faint)"; "" for none."""
    if len(boxes) <= 1:
        return boxes[0].caption if boxes else ""
    text = f"{boxes[0].name} ×{len(boxes)}"
    faint_count = sum(box.is_faint for box in boxes)
    return f"{text} ({faint_count} faint)" if faint_count else text


def format_boxes_by_class(boxes: Sequence[Box]) -> dict[str, str]:
    """Map each class name to `format_class_boxes` of its boxes, in order of first occurrence."""
    return {
        name: format_class_boxes([box for box in boxes if box.name == name])
        for name in dict.fromkeys(box.name for box in boxes)
    }


def format_caption(boxes: Sequence[Box]) -> str:
    """Describe `boxes` by class, as "person ×2, dog 90%"; "nothing" if there are none."""
    return ", ".join(format_boxes_by_class(boxes).values()) or "nothing"


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Prediction):
    """A detector's prediction. The inherited fields describe only the confident boxes."""

    all_boxes: Boxes
    """The confident and the faint boxes."""
    size: Size

    @classmethod
    def from_boxes(cls, boxes: Boxes, class_names: Sequence[str], size: Size) -> Self:
        confident = boxes.confident
        max_confidences = np.zeros(len(class_names))
        np.maximum.at(max_confidences, confident.labels, confident.confidences)
        return cls(
            class_names=class_names,
            labels=confident.labels.astype(np.int16),
            confidence=(100 * confident.confidences).astype(np.uint8),
            shares=max_confidences,
            all_boxes=boxes,
            size=size,
        )

    @property
    def boxes(self) -> list[Box]:
        """The confident boxes, the most confident first."""
        return self.all_boxes.confident.to_list(self.class_names)

    @property
    def visible_boxes(self) -> Boxes:
        """Every box, faint or not, of the classes that have a confident box.

        These are the boxes that `overlay` draws, `class_summaries` counts and `at` can select.
        """
        return self.all_boxes[np.isin(self.all_boxes.labels, self.labels)]

    @property
    def prominence(self) -> dict[str, float]:
        """Each class's confident box area times confidence, as a fraction of the image."""
        boxes = self.all_boxes.confident
        sums = np.bincount(boxes.labels, boxes.areas * boxes.confidences / np.prod(self.size))
        return {self.class_names[label]: float(sums[label]) for label in sums.nonzero()[0].tolist()}

    @property
    def class_summaries(self) -> dict[str, str]:
        return format_boxes_by_class(self.visible_boxes.to_list(self.class_names))

    @property
    def caption(self) -> str:
        return format_caption(self.visible_boxes.to_list(self.class_names))

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The image size, which the boxes' coordinates refer to."""
        return self.size

    @property
    def overlay(self) -> Overlay:
        return Overlay(caption=self.caption, boxes=self.visible_boxes.to_list(self.class_names))


def require_detections(prediction: Prediction) -> Detections:
    """Return `prediction`, asserting that it is a detector's."""
    assert isinstance(prediction, Detections)
    return prediction


def get_boxes(prediction: Prediction) -> Boxes:
    """Return all boxes of a detector's `prediction`, including the faint ones."""
    return require_detections(prediction).all_boxes
