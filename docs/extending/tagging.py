"""Tagging: any number of classes, each present if its logit is positive."""

from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Self

import numpy as np
import torch
from torch import Tensor

from advdemo.core.goal import CleanAgreement, Goal, Score, compute_fraction
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.losses import Target
from advdemo.core.options import Options
from advdemo.core.overlay import Overlay
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample, Task
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.utils.formatting import format_percent


class TagPrediction(Prediction):
    @property
    def overlay(self) -> Overlay:
        return Overlay(bars=self.classes)


def _to_binary_logits(logits: Tensor) -> Tensor:
    """Convert N×C×1×1 logits to N×2×C×1: one absent-or-present decision for each class."""
    return torch.stack([torch.zeros_like(logits), logits], dim=1).flatten(3)


@dataclass(frozen=True, eq=False)
class TaggingGoal(Goal):
    """Invert the presence of every class."""

    def build_target(self, device: torch.device) -> Target:
        present = torch.tensor(self.before.shares > 0, device=device).long()
        return Target(
            present.view(1, -1, 1),
            targeted=False,
            class_count=2,
            to_decision_logits=_to_binary_logits,
        )

    def compute_score(self, logits: Tensor) -> Score:
        changed = compute_fraction((logits.flatten() > 0).cpu().numpy() != (self.before.shares > 0))
        return {"fooled": changed == 1, "changed": changed}

    def rebase_on_prediction(self, defended: Prediction) -> Self:
        return replace(self, before=defended)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        return CleanAgreement(compute_fraction((defended.shares > 0) == (self.before.shares > 0)))


class TaggingFormatter(GoalFormatter[TaggingGoal]):
    def format_headline(self, score: Score, after: Prediction) -> str:
        outcome = "Fooled" if score["fooled"] else "Not fooled"
        return f"{outcome}: {self.format_summary(score, after)}"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        return f"{prefix}{format_percent(score['changed'])} of the tags flipped"

    @property
    def target_overlay(self) -> Overlay:
        return Overlay(text="The opposite of each tag")

    def format_clean_agreement(self, defended: Prediction) -> str:
        agreement = self.goal.measure_clean_agreement(defended)
        return f"{format_percent(agreement.overall)} of the tags as before"


class Tagging(Task):
    model_noun = "tagger"
    options = ()
    formatters = MappingProxyType({TaggingGoal: TaggingFormatter})

    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        probabilities = logits.flatten().sigmoid().double().cpu().numpy()
        is_present = probabilities > 0.5
        return TagPrediction(
            class_names=model.classes,
            labels=np.flatnonzero(is_present).astype(np.int16),
            confidence=(100 * probabilities[is_present]).astype(np.uint8),
            shares=np.where(is_present, probabilities, 0),
        )

    def build_goal(self, sample: Sample, options: Options) -> Goal:
        return TaggingGoal(sample.prediction)

    def list_metric_names(self, options: Options) -> tuple[str, ...]:
        return "fooled", "changed"
