"""The goals of attacks on object detectors."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from advdemo.core.goal import CleanAgreement, Goal, Score, compute_fraction
from advdemo.core.losses import Target
from advdemo.core.margin_losses import MarginLoss
from advdemo.core.prediction import Prediction
from advdemo.imaging.io import Mask
from advdemo.imaging.resize import Size
from advdemo.tasks.detection.boxes import Boxes, Detections, get_boxes, require_detections
from advdemo.tasks.detection.losses import BoxMarginLoss, BoxTargets
from advdemo.tasks.erasure_goal import ErasureGoal, build_untargeted_score

# A box belongs to another object of the erased class if its IoU with that object is at least this,
# and greater than its IoU with the object to erase.
OTHER_OBJECT_IOU = 0.25


@dataclass(frozen=True, eq=False)
class _BoxGoal(Goal):
    @property
    def _image_size(self) -> Size:
        return require_detections(self.before).size

    @abstractmethod
    def _build_box_targets(self) -> BoxTargets:
        """Return the boxes that the losses require, forbid and ignore."""

    def build_target(self, device: torch.device) -> Target:
        return self._build_box_targets().to_target(device)

    def build_margin_loss(self, device: torch.device, initial_weight: float) -> MarginLoss:
        return BoxMarginLoss(self._build_box_targets(), device)

    def _measure_box_agreement(self, defended: Prediction) -> float:
        """Return the fraction of the confident clean boxes that are confident in `defended`."""
        clean_boxes = get_boxes(self.before).confident
        return compute_fraction(clean_boxes.find_matches(get_boxes(defended).confident))


@dataclass(frozen=True, eq=False)
class UntargetedDetectionGoal(_BoxGoal):
    """Make as many boxes as possible disappear, move or change class."""

    def _build_box_targets(self) -> BoxTargets:
        clean_boxes = get_boxes(self.before).confident
        return BoxTargets(
            class_count=len(self.before.class_names),
            image_size=self._image_size,
            forbidden_classes=clean_boxes.labels,
            required=clean_boxes[:0],
            ignored=clean_boxes[:0],
            forbids_new_boxes=False,
        )

    def find_lost_boxes(self, boxes: Boxes) -> Mask:
        """Return, for each confident clean box, whether `boxes` has no match for it."""
        return ~get_boxes(self.before).confident.find_matches(boxes)

    def compute_score(self, logits: Tensor) -> Score:
        """Return the fraction of the clean boxes that are lost, and whether that is a success."""
        is_lost = self.find_lost_boxes(Boxes.decode(logits, self._image_size))
        return build_untargeted_score(compute_fraction(is_lost))

    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return the goal for the clean boxes that survive the defence, or None if none does."""
        # Removing a box that the defence introduced only restores the undefended prediction.
        boxes = get_boxes(defended)
        boxes = boxes[boxes.find_matches(get_boxes(self.before))]
        if not boxes.confident:
            return None
        before = Detections.from_boxes(boxes, defended.class_names, self._image_size)
        return replace(self, before=before)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        return CleanAgreement(self._measure_box_agreement(defended))


class BoxMatches(NamedTuple):
    """The comparison of a prediction's boxes with the clean boxes of an erasure goal."""

    is_hidden: Mask
    is_converted: Mask
    """This and `is_hidden` have one flag for each box to erase."""
    is_preserved: Mask
    """One flag for each other confident clean box."""
    survived: Boxes
    appeared: Boxes
    """New boxes of the erased class."""
    invented: Boxes
    """New boxes of other classes."""


@dataclass(frozen=True, eq=False)
class BoxErasureGoal(ErasureGoal, _BoxGoal):
    """Remove `boxes_to_erase`, and leave all other boxes unchanged."""

    boxes_to_erase: Boxes

    @property
    def other_boxes(self) -> Boxes:
        """The clean boxes that are not to be erased."""
        boxes = get_boxes(self.before)
        return boxes[~boxes.find_identical(self.boxes_to_erase)]

    @property
    def converted_boxes(self) -> Boxes:
        """`boxes_to_erase`, relabelled as `target_class`."""
        labels = np.full(len(self.boxes_to_erase), self.target_class)
        return replace(self.boxes_to_erase, labels=labels)

    @property
    def target_boxes(self) -> Boxes:
        """The boxes of a perfect result: the other confident boxes, and any converted ones."""
        boxes = self.other_boxes.confident
        return boxes if self.target_class is None else boxes + self.converted_boxes

    def _build_box_targets(self) -> BoxTargets:
        return BoxTargets(
            class_count=len(self.before.class_names),
            image_size=self._image_size,
            forbidden_classes=np.array([self.erased_class]),
            required=self.target_boxes,
            ignored=self.other_boxes.select_class(self.erased_class),
            forbids_new_boxes=True,
        )

    def match_boxes(self, boxes: Boxes) -> BoxMatches:
        """Compare predicted `boxes` with the clean ones: which are hidden, preserved or new."""
        to_erase, confident = self.boxes_to_erase, boxes.confident
        other_objects = self.other_boxes.select_class(self.erased_class)
        class_boxes = boxes.select_class(self.erased_class)
        erased_iou = class_boxes.compute_iou(to_erase).max(axis=1, initial=0)
        other_iou = class_boxes.compute_iou(other_objects).max(axis=1, initial=0)
        remaining = class_boxes[(other_iou < OTHER_OBJECT_IOU) | (other_iou <= erased_iou)]
        has_survived = remaining.find_matches(to_erase)
        is_new = ~confident.find_matches(self.target_boxes)
        target_class_boxes = confident.select_class(self.target_class)
        return BoxMatches(
            is_hidden=~to_erase.find_matches(remaining),
            is_converted=to_erase.find_matches(target_class_boxes, same_class=False),
            is_preserved=self.other_boxes.confident.find_matches(confident),
            survived=remaining[has_survived],
            appeared=remaining[~has_survived],
            invented=confident[is_new & (confident.labels != self.erased_class)],
        )

    def compute_score(self, logits: Tensor) -> Score:
        matches = self.match_boxes(Boxes.decode(logits, self._image_size))
        score = self._build_score(
            hidden=compute_fraction(matches.is_hidden),
            appeared=len(matches.appeared) / len(self.boxes_to_erase),
            preserved=compute_fraction(matches.is_preserved),
            converted=compute_fraction(matches.is_converted),
        )
        return {**score, "invented": len(matches.invented)}

    def compute_goal_distance(self, score: Score) -> float:
        """Return the erasure's distance from its goal, plus a penalty for new boxes."""
        penalty = score["invented"] / (1 + len(self.other_boxes.confident))
        return super().compute_goal_distance(score) + penalty

    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return the goal of erasing the boxes in `defended`, or None if it has none."""
        boxes = get_boxes(defended).select_class(self.erased_class)
        if self.is_single_object:
            boxes = boxes[boxes.find_matches(self.boxes_to_erase)]
        if not self._select_visible(boxes):
            return None
        return replace(self, before=defended, boxes_to_erase=boxes)

    def _select_visible(self, boxes: Boxes) -> Boxes:
        """Return the confident `boxes`, or all of them if the object to erase was faint itself."""
        return boxes.confident if self.boxes_to_erase.confident else boxes

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        clean_boxes = self._select_visible(self.boxes_to_erase)
        defended_boxes = self._select_visible(get_boxes(defended))
        return CleanAgreement(
            overall=self._measure_box_agreement(defended),
            erased_class=compute_fraction(clean_boxes.find_matches(defended_boxes)),
        )
