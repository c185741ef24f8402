"""Multi-label classification: each class has its own sigmoid, and is present above 50%."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from types import MappingProxyType
from typing import Self

import numpy as np
import torch
from torch import Tensor

from advdemo.core.goal import CleanAgreement, Goal, Score
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.losses import Target
from advdemo.core.options import Options
from advdemo.core.overlay import Overlay
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.tasks.classification import Classification, resolve_class_indices
from advdemo.utils.formatting import format_percent

TOP_K = 5


class MultiLabelPrediction(Prediction):
    """`labels` holds the indices of the present classes, and `shares` every class's probability."""

    @property
    def classes(self) -> dict[str, float]:
        """The probabilities of all present classes, or of the TOP_K highest if that is more."""
        return dict(islice(super().classes.items(), max(TOP_K, len(self.labels))))

    @property
    def caption(self) -> str:
        return ", ".join(islice(self.classes, len(self.labels))) or "nothing"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.shares.shape

    @property
    def overlay(self) -> Overlay:
        """A bar chart of the most probable classes."""
        summaries = islice(self.class_summaries.values(), min(2, len(self.labels)))
        bars = dict(islice(self.classes.items(), TOP_K))
        return Overlay(caption=", ".join(summaries) or "nothing", bars=bars)


@dataclass(frozen=True, eq=False)
class MultiLabelGoal(Goal):
    """Move one class's probability across 50%. The other classes are unconstrained."""

    class_index: int
    should_be_present: bool
    true_class: int | None

    def _to_binary_logits(self, logits: Tensor) -> Tensor:
        """Return the class's logits for absent and present, as N×2×1×1."""
        class_logits = logits[:, self.class_index]
        return torch.stack([torch.zeros_like(class_logits), class_logits], dim=1)

    def build_target(self, device: torch.device) -> Target:
        # The label is always "present": the attack moves toward it, or away from it.
        indices = torch.ones((1, 1, 1), dtype=torch.long, device=device)
        return Target(
            indices,
            targeted=self.should_be_present,
            class_count=2,
            to_decision_logits=self._to_binary_logits,
        )

    def compute_score(self, logits: Tensor) -> Score:
        is_present = logits.flatten() > 0
        is_reached = bool(is_present[self.class_index]) == self.should_be_present
        changed = is_reached and not self._is_reached_in(self.before)
        score = {"fooled": changed, "changed": float(changed)}
        if self.true_class is not None:
            score["correct_before"] = self.true_class in self.before.labels
            score["correct_after"] = bool(is_present[self.true_class])
            score["fooled"] = changed and score["correct_before"]
        return score

    def score_sweep_point(self, logits: Tensor) -> Score:
        """Return the score, plus the probability of the attacked class."""
        probability = logits.flatten()[self.class_index].sigmoid().item()
        return {**self.compute_score(logits), "probability": probability}

    def _is_reached_in(self, prediction: Prediction) -> bool:
        """Return True if the class's presence in `prediction` equals `should_be_present`."""
        return (self.class_index in prediction.labels) == self.should_be_present

    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return this goal relative to `defended`, or None if the defence alone meets it."""
        if self._is_reached_in(defended):
            return None
        return replace(self, before=defended, undefended_prediction=self.before)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        return CleanAgreement(float(np.array_equal(defended.labels, self.before.labels)))


class MultiLabelFormatter(GoalFormatter[MultiLabelGoal]):
    @property
    def _class_name(self) -> str:
        return self.goal.before.class_names[self.goal.class_index]

    def format_headline(self, score: Score, after: Prediction) -> str:
        if self.goal.true_class is not None and not score["correct_before"]:
            true_name = after.class_names[self.goal.true_class]
            return f"The model was wrong already, as it missed {true_name}"
        old = format_percent(self.goal.before.shares[self.goal.class_index])
        new = format_percent(after.shares[self.goal.class_index])
        subject = f"{self._class_name} ({new}, from {old})"
        if score["fooled"]:
            verb = "now sees" if self.goal.should_be_present else "no longer sees"
            return f"Fooled: the model {verb} {subject}"
        verb = "does not see" if self.goal.should_be_present else "still sees"
        return f"The attack failed: the model {verb} {subject}"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        return f"{self._class_name} ({prefix}{format_percent(after.shares[self.goal.class_index])})"

    def format_defence_summary(self, score: Score, after: Prediction) -> str:
        outcome = "fooled" if score["fooled"] else "not fooled"
        return f"{outcome}: {self.format_summary(score, after)}"

    def get_sweep_series(self, scores: Sequence[Score]) -> dict[str, list[float]]:
        """Return the probability of the attacked class at each ε."""
        return {self._class_name: [score["probability"] for score in scores]}

    def get_history_series(
        self, scores: Sequence[Score], predictions: Sequence[Prediction]
    ) -> dict[str, list[float]]:
        """Return the probability of the attacked class at each step."""
        index = self.goal.class_index
        return {self._class_name: [prediction.shares[index] for prediction in predictions]}

    @property
    def target_overlay(self) -> Overlay:
        """Text that names the class to add or remove."""
        name = self._class_name
        return Overlay(text=name if self.goal.should_be_present else f"No {name}")

    def format_clean_agreement(self, defended: Prediction) -> str:
        is_unchanged = self.goal.measure_clean_agreement(defended).overall == 1
        return f"{'still' if is_unchanged else 'now'} {defended.caption}"


class MultiLabelClassification(Classification):
    model_noun = "multi-label classifier"
    goal_type = MultiLabelGoal
    formatters = MappingProxyType({MultiLabelGoal: MultiLabelFormatter})

    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        """Return the classes with a positive logit, and every class's sigmoid probability."""
        logits = logits.flatten().cpu()
        probabilities = logits.double().sigmoid().numpy()
        labels = np.flatnonzero(logits.numpy() > 0).astype(np.int16)
        confidence = (100 * probabilities[labels]).astype(np.uint8)
        return MultiLabelPrediction(model.classes, labels, confidence, probabilities)

    def build_goal(self, sample: Sample, options: Options) -> Goal:
        """Return the goal to add `target`, else to remove `label`, else to flip the top class."""
        target_class, true_class = resolve_class_indices(sample, options)
        if target_class is not None:
            class_index, should_be_present = target_class, True
        elif true_class is not None:
            class_index, should_be_present = true_class, False
        else:
            class_index = int(sample.logits.argmax())
            should_be_present = class_index not in sample.prediction.labels
        return MultiLabelGoal(sample.prediction, class_index, should_be_present, true_class)
