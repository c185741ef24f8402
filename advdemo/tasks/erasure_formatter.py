"""The text of an erasure's outcome, shared by segmentation and detection."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from advdemo.core.goal import Score
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.overlay import Overlay
from advdemo.core.prediction import Prediction
from advdemo.tasks.erasure_goal import ERASURE_SUCCESS_THRESHOLD, ErasureGoal
from advdemo.utils.formatting import format_percent

ErasureType = TypeVar("ErasureType", bound=ErasureGoal)


class ErasureFormatter(GoalFormatter[ErasureType]):
    @property
    def _erased_name(self) -> str:
        """The name of the class to erase."""
        return self.goal.before.class_names[self.goal.erased_class]

    @abstractmethod
    def _format_appeared(self, score: Score) -> str:
        """Return the `appeared` metric as a count, such as "380 new Bicyclist pixels"."""

    @abstractmethod
    def _format_preserved(self, score: Score) -> str:
        """Return the `preserved` metric as a phrase, such as "99% of the rest unchanged"."""

    def _add_caption(self, overlay: Overlay, remaining_text: str, converted_text: str) -> Overlay:
        """Return `overlay` captioned with both texts, or with "no <class>" if both are empty."""
        name = self._erased_name
        empty_caption = f"this {name} is gone" if self.goal.is_single_object else f"no {name}"
        caption = ", ".join(filter(None, [converted_text, remaining_text])) or empty_caption
        return replace(overlay, caption=caption, erased_class_name=name)

    @property
    def success_label(self) -> str:
        if self.goal.target_class is None:
            return "erased"
        return f"turned into {self.goal.before.class_names[self.goal.target_class]}"

    def _format_outcome(self, score: Score) -> str:
        """Return the start of the verdict, such as "Car mostly erased"."""
        subject = f"One {self._erased_name}" if self.goal.is_single_object else self._erased_name
        if score["fooled"]:
            return f"{subject} {self.success_label}"
        if score["hidden"] >= ERASURE_SUCCESS_THRESHOLD > score["hidden"] - score["appeared"]:
            return f"{subject} hidden, but seen elsewhere instead"
        fraction = self.goal.compute_success_fraction(score)
        if fraction >= 0.5:
            return f"{subject} {'mostly' if fraction >= 0.9 else 'partly'} {self.success_label}"
        return f"{subject} not {self.success_label}, so the attack failed"

    def format_headline(self, score: Score, after: Prediction) -> str:
        parts = [f"{format_percent(score['hidden'])} hidden"]
        if self.goal.target_class is not None:
            target_name = after.class_names[self.goal.target_class]
            parts.append(f"{format_percent(score['converted'])} seen as {target_name}")
        if score["appeared"]:
            parts.append(self._format_appeared(score))
        outcome = self._format_outcome(score)
        return f"{outcome}: {', '.join(parts)} and {self._format_preserved(score)}"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        names = self.get_sweep_series([score])
        return prefix + ", ".join(f"{format_percent(score[name])} {name}" for name in names)

    def get_sweep_series(self, scores: Sequence[Score]) -> dict[str, list[float]]:
        """Return the hidden, converted, appeared and preserved fractions that apply, at each ε."""
        names = ["hidden"]
        if self.goal.target_class is not None:
            names.append("converted")
        if any(score["appeared"] for score in scores):
            names.append("appeared")
        names.append("preserved")
        return {name: [score[name] for score in scores] for name in names}
