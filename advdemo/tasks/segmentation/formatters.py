"""The text and overlays of segmentation goals."""

from dataclasses import replace

import numpy as np

from advdemo.core.goal import Score, compute_fraction
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.overlay import ChangeType, Overlay
from advdemo.core.prediction import Prediction
from advdemo.imaging.io import Mask
from advdemo.tasks.erasure_formatter import ErasureFormatter
from advdemo.tasks.segmentation.goals import PixelErasureGoal, UntargetedSegmentationGoal
from advdemo.utils.formatting import format_count, format_percent


class UntargetedSegmentationFormatter(GoalFormatter[UntargetedSegmentationGoal]):
    def format_headline(self, score: Score, after: Prediction) -> str:
        outcome = "Fooled" if score["fooled"] else "The attack failed"
        return f"{outcome}: {format_percent(score['changed'])} of the pixels changed class"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        return f"{prefix}{format_percent(score['changed'])} changed"

    @property
    def target_overlay(self) -> Overlay:
        """The label map that the attack moves away from."""
        return Overlay(labels=self.goal.labels)

    @property
    def target_title(self) -> str:
        return f"{super().target_title}: anything but this"

    def build_overlay(self, prediction: Prediction) -> Overlay:
        """Return the label map, with the pixels whose class changed marked."""
        changed = self.goal.find_changed_pixels(prediction.labels)
        amount = format_percent(compute_fraction(changed)) if changed.any() else "nothing"
        change_map = np.where(changed, ChangeType.CHANGED, ChangeType.UNCHANGED).astype(np.uint8)
        return replace(prediction.overlay, caption=f"{amount} changed", change_map=change_map)

    def format_clean_agreement(self, defended: Prediction) -> str:
        agreement = self.goal.measure_clean_agreement(defended)
        return f"{format_percent(agreement.overall)} seen as before"


class PixelErasureFormatter(ErasureFormatter[PixelErasureGoal]):
    def _format_appeared(self, score: Score) -> str:
        """Return the number of new pixels of the erased class, as a phrase."""
        count = round(score["appeared"] * self.goal.object_mask.sum())
        name = self._erased_name
        return format_count(count, f"new {name} pixel", f"new {name} pixels")

    def _format_preserved(self, score: Score) -> str:
        return f"{format_percent(score['preserved'])} of the rest unchanged"

    @property
    def target_overlay(self) -> Overlay:
        """The label map with the object replaced by its target labels."""
        return Overlay(labels=self.goal.labels)

    def build_overlay(self, prediction: Prediction) -> Overlay:
        """Return the label map, with each pixel's ChangeType and the remaining object marked."""
        goal, labels = self.goal, prediction.labels
        survived = goal.object_mask & (labels == goal.erased_class)
        converted = goal.object_mask & (labels == goal.target_class)
        appeared = goal.find_appeared_pixels(labels)
        remaining = survived | appeared
        change_map = np.select(
            [survived, goal.object_mask, appeared, labels != goal.before.labels],
            [ChangeType.SURVIVED, ChangeType.ERASED, ChangeType.APPEARED, ChangeType.CHANGED],
        ).astype(np.uint8)
        return self._add_caption(
            replace(prediction.overlay, remaining_mask=remaining, change_map=change_map),
            remaining_text=self._format_pixel_count(goal.erased_class, remaining),
            converted_text=self._format_pixel_count(goal.target_class, converted),
        )

    def _format_pixel_count(self, label: int | None, mask: Mask) -> str:
        """Return the class name and the area of `mask`, as "Car: 12 pixels"; "" if it is empty."""
        if label is None or not mask.any():
            return ""
        area = format_count(int(mask.sum()), "pixel", "pixels")
        return f"{self.goal.before.class_names[label]}: {area}"

    def format_clean_agreement(self, defended: Prediction) -> str:
        agreement = self.goal.measure_clean_agreement(defended)
        return (
            f"{format_percent(agreement.overall)} seen as before, "
            f"and {format_percent(agreement.erased_class or 0)} of the class"
        )
