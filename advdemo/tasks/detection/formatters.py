"""The text and overlays of detection goals."""

from dataclasses import replace

from advdemo.core.goal import Score
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.overlay import Box, ChangeType, Overlay
from advdemo.core.prediction import Prediction
from advdemo.tasks.detection.boxes import Boxes, format_caption, format_class_boxes, get_boxes
from advdemo.tasks.detection.goals import BoxErasureGoal, UntargetedDetectionGoal
from advdemo.tasks.erasure_formatter import ErasureFormatter
from advdemo.utils.formatting import format_count, format_percent


def _list_changes(
    prediction: Prediction, *groups: tuple[Boxes, ChangeType]
) -> list[tuple[Box, ChangeType]]:
    """Flatten (boxes, change type) `groups` to one pair per box, with `prediction`'s names."""
    return [
        (box, change) for boxes, change in groups for box in boxes.to_list(prediction.class_names)
    ]


def _format_box_agreement(before: Prediction, fraction: float) -> str:
    """Return `fraction` of the confident boxes of `before`, as "2 of 3 boxes seen as before"."""
    count = len(get_boxes(before).confident)
    return f"{round(fraction * count)} of {format_count(count, 'box', 'boxes')} seen as before"


class UntargetedDetectionFormatter(GoalFormatter[UntargetedDetectionGoal]):
    def format_headline(self, score: Score, after: Prediction) -> str:
        outcome = "Fooled" if score["fooled"] else "The attack failed"
        is_lost = self.goal.find_lost_boxes(get_boxes(after))
        return f"{outcome}: {is_lost.sum()} of {format_count(len(is_lost), 'box', 'boxes')} lost"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        return f"{prefix}{format_percent(score['changed'])} of the boxes lost"

    def format_clean_agreement(self, defended: Prediction) -> str:
        agreement = self.goal.measure_clean_agreement(defended)
        return _format_box_agreement(self.goal.before, agreement.overall)

    @property
    def target_overlay(self) -> Overlay:
        """The clean prediction's confident boxes, which the attack should remove."""
        boxes = get_boxes(self.goal.before).confident.to_list(self.goal.before.class_names)
        return Overlay(caption=format_caption(boxes), boxes=boxes)

    @property
    def target_title(self) -> str:
        return f"{super().target_title}: none of these"

    def build_overlay(self, prediction: Prediction) -> Overlay:
        """Return the boxes, each marked as lost, surviving or new."""
        clean, current = get_boxes(self.goal.before).confident, get_boxes(prediction)
        # A faint box counts only if it is the sole match of a clean box.
        without_confident_match = clean[self.goal.find_lost_boxes(current.confident)]
        is_counted = ~current.is_faint | current.find_matches(without_confident_match)
        has_survived = current.find_matches(clean) & is_counted
        changes = _list_changes(
            prediction,
            (clean[self.goal.find_lost_boxes(current)], ChangeType.ERASED),
            (current[has_survived], ChangeType.SURVIVED),
            (current[~has_survived].confident, ChangeType.CHANGED),
        )
        boxes = [box for box, change in changes if change != ChangeType.ERASED]
        return Overlay(caption=format_caption(boxes), boxes=boxes, box_changes=changes)


class BoxErasureFormatter(ErasureFormatter[BoxErasureGoal]):
    def _format_appeared(self, score: Score) -> str:
        """Return the number of new boxes of the erased class, as a phrase."""
        count = round(score["appeared"] * len(self.goal.boxes_to_erase))
        return format_count(count, f"new {self._erased_name} box", f"new {self._erased_name} boxes")

    def _format_preserved(self, score: Score) -> str:
        """Return how many other boxes remain and how many are new, as a phrase."""
        count = len(self.goal.other_boxes.confident)
        total = format_count(count, "other box", "other boxes")
        preserved = f"{round(score['preserved'] * count)} of {total} kept"
        if not score["invented"]:
            return preserved if count else "no other box"
        invented = format_count(
            score["invented"], "new box of another class", "new boxes of others"
        )
        return f"{preserved}, but {invented}" if count else invented

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        """Return the erasure's fractions, and the number of new boxes of other classes."""
        summary = super().format_summary(score, after, prefix)
        if score["invented"]:
            summary += f", {format_count(score['invented'], 'new box', 'new boxes')}"
        return summary

    def format_clean_agreement(self, defended: Prediction) -> str:
        agreement = self.goal.measure_clean_agreement(defended)
        overall = _format_box_agreement(self.goal.before, agreement.overall)
        return f"{overall}, and {format_percent(agreement.erased_class or 0)} of the class"

    @property
    def target_overlay(self) -> Overlay:
        """The boxes that a perfect erasure leaves, without confidences."""
        boxes = self.goal.target_boxes.to_list(self.goal.before.class_names)
        return Overlay(boxes=[replace(box, confidence=None) for box in boxes])

    def build_overlay(self, prediction: Prediction) -> Overlay:
        """Return the boxes, each marked with its ChangeType, and those that are gone."""
        goal, boxes = self.goal, get_boxes(prediction)
        matches = goal.match_boxes(boxes)
        is_marked = boxes.find_identical(matches.survived + matches.appeared + matches.invented)
        current_changes = _list_changes(
            prediction,
            (boxes[~is_marked].confident, ChangeType.UNCHANGED),
            (matches.invented, ChangeType.CHANGED),
            (matches.survived, ChangeType.SURVIVED),
            (matches.appeared, ChangeType.APPEARED),
        )
        removals = _list_changes(
            prediction,
            (goal.boxes_to_erase[matches.is_hidden], ChangeType.ERASED),
            (goal.other_boxes.confident[~matches.is_preserved], ChangeType.CHANGED),
        )
        remaining = (matches.survived + matches.appeared).to_list(prediction.class_names)
        converted = boxes.confident.select_class(goal.target_class)
        converted = converted[converted.find_matches(goal.boxes_to_erase, same_class=False)]
        overlay = Overlay(
            boxes=[box for box, _ in current_changes],
            remaining_boxes=remaining,
            box_changes=removals + current_changes,
        )
        return self._add_caption(
            overlay,
            remaining_text=format_class_boxes(remaining),
            converted_text=format_class_boxes(converted.to_list(prediction.class_names)),
        )
