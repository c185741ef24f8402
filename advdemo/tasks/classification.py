"""Classification: one label for the whole image. The logits are N×C×1×1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from advdemo.core.goal import CleanAgreement, Goal, Score
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.losses import Target, compute_margin_loss
from advdemo.core.options import Options
from advdemo.core.overlay import Overlay
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample, Task
from advdemo.errors import InputError
from advdemo.imaging.io import Mask
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.utils.formatting import format_percent

ORDINALS = ("first", "second", "third", "fourth", "fifth")
MAX_CHARTED_CLASSES = 3


class ClassPrediction(Prediction):
    max_listed_classes = len(ORDINALS)

    @property
    def overlay(self) -> Overlay:
        """A bar chart of the most probable classes."""
        return Overlay(caption=next(iter(self.class_summaries.values())), bars=self.classes)


def _get_top_class(prediction: Prediction) -> int:
    return int(prediction.labels.item())


def _format_top_class(prediction: Prediction, prefix: str = "") -> str:
    """Return the top class as "cat (90%)", with `prefix` before the percentage."""
    index = _get_top_class(prediction)
    return f"{prediction.class_names[index]} ({prefix}{format_percent(prediction.shares[index])})"


@dataclass(frozen=True, eq=False)
class ClassificationGoal(Goal):
    """Change the top class: to `target_class` if that is set, else to any other."""

    is_single_decision = True

    target_class: int | None
    true_class: int | None

    @property
    def loss_class(self) -> int:
        """The class index that the losses use: the target, else the true, else the top class."""
        if self.target_class is not None:
            return self.target_class
        return _get_top_class(self.before) if self.true_class is None else self.true_class

    def build_target(self, device: torch.device) -> Target:
        return Target(
            indices=torch.full((1, 1, 1), self.loss_class, device=device),
            targeted=self.target_class is not None,
            class_count=len(self.before.class_names),
        )

    def get_success_classes(self) -> Mask:
        """Return a flag per class: whether the attack succeeds if that class is the top one."""
        class_count = len(self.before.class_names)
        return np.array([self._score_top_class(index)["fooled"] for index in range(class_count)])

    @property
    def is_crop_invariant(self) -> bool:
        """True if targeted, because the loss then does not depend on what the image shows."""
        return self.target_class is not None

    def build_universal_loss(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return the margin loss if untargeted, else the mean logit minus the target's."""
        if self.target_class is None:
            return partial(compute_margin_loss, target=self.build_target(device))
        # A margin over each image's own top class would give conflicting gradients across images.
        return lambda logits: (logits.mean(dim=1) - logits[:, self.target_class]).flatten()

    def compute_score(self, logits: Tensor) -> Score:
        return self._score_top_class(int(logits.argmax()))

    def _score_top_class(self, top_class: int) -> Score:
        """Return the metrics of a prediction whose top-1 class index is `top_class`."""
        clean_class = _get_top_class(self.before)
        if self.target_class is None:
            undefended_class = _get_top_class(self.undefended_prediction or self.before)
            changed = top_class not in (clean_class, undefended_class)
        else:
            changed = top_class == self.target_class
        score = {"fooled": changed, "changed": float(changed)}
        if self.true_class is not None:
            was_correct = clean_class == self.true_class
            is_correct = top_class == self.true_class
            is_target_met = changed or self.target_class is None
            score["fooled"] = was_correct and not is_correct and is_target_met
            score |= {"correct_before": was_correct, "correct_after": is_correct}
        return score

    def score_sweep_point(self, logits: Tensor) -> Score:
        """Return the score, plus the probability of the loss's class."""
        probability = logits.flatten().softmax(dim=0)[self.loss_class].item()
        return {**self.compute_score(logits), "probability": probability}

    def compute_progress(self, score: Score) -> float:
        return float(score["fooled"])

    def get_clean_rank(self, after: Prediction) -> str | None:
        """Return the rank of `after`'s top class in the clean top five, such as "second".

        Such a class may be the correct one. Returns None for any other, or if `true_class` is set.
        """
        ranks = dict(zip(self.before.classes, ORDINALS, strict=False))
        return ranks.get(after.caption) if self.true_class is None else None

    def is_convincing(self, score: Score, after: Prediction) -> bool:
        """Return True for a success whose new class cannot be a correction of the model."""
        return score["fooled"] and not self.get_clean_rank(after)

    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return this goal relative to `defended`, or None if the defence alone meets it."""
        if self.target_class is None:
            is_reached = self.true_class not in (None, _get_top_class(defended))
        else:
            is_reached = _get_top_class(defended) == self.target_class
        if is_reached:
            return None
        return replace(self, before=defended, undefended_prediction=self.before)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        return CleanAgreement(float(_get_top_class(defended) == _get_top_class(self.before)))


class ClassificationFormatter(GoalFormatter[ClassificationGoal]):
    @property
    def _loss_class_name(self) -> str:
        return self.goal.before.class_names[self.goal.loss_class]

    def format_headline(self, score: Score, after: Prediction) -> str:
        goal = self.goal
        old, new = _format_top_class(goal.before), _format_top_class(after)
        if goal.true_class is not None and not score["correct_before"]:
            true_name = after.class_names[goal.true_class]
            adverb = "still" if _get_top_class(after) == _get_top_class(goal.before) else "now"
            suffix = ", which is right" if score["correct_after"] else ""
            return (
                f"The model was wrong already, with {old} for this {true_name}; "
                f"it {adverb} sees {new}{suffix}"
            )
        if goal.is_convincing(score, after):
            return f"Fooled: the model now sees {new} instead of {old}"
        if score["fooled"]:
            return (
                f"The answer changed: the model now sees {new} instead of {old}, "
                f"but that was its {goal.get_clean_rank(after)} guess and may be right"
            )
        if goal.target_class is not None:
            return f"The attack failed: the model sees {new}, not {self._loss_class_name}"
        return f"The attack failed: the model still sees {new}"

    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        return _format_top_class(after, prefix)

    def format_defence_summary(self, score: Score, after: Prediction) -> str:
        if not score["fooled"]:
            return f"not fooled: {after.caption}"
        if rank := self.goal.get_clean_rank(after):
            return f"changed to its {rank} guess, {after.caption}"
        return f"fooled: {after.caption}"

    def format_clean_agreement(self, defended: Prediction) -> str:
        is_unchanged = self.goal.measure_clean_agreement(defended).overall == 1
        return f"{'still' if is_unchanged else 'now'} {defended.caption}"

    def get_sweep_series(self, scores: Sequence[Score]) -> dict[str, list[float]]:
        """Return the probability of the loss's class at each ε."""
        return {self._loss_class_name: [score["probability"] for score in scores]}

    def get_history_series(
        self, scores: Sequence[Score], predictions: Sequence[Prediction]
    ) -> dict[str, list[float]]:
        """Return the probabilities of the loss class and the first and last step's top classes."""
        names = [self._loss_class_name]
        for pair in zip(predictions[0].classes, predictions[-1].classes, strict=False):
            names.extend(pair)
        series = {}
        for name in list(dict.fromkeys(names))[:MAX_CHARTED_CLASSES]:
            index = self.goal.before.class_names.index(name)
            series[name] = [prediction.shares[index] for prediction in predictions]
        return series

    @property
    def target_overlay(self) -> Overlay:
        """Text that names the target class, or the class to move away from."""
        name = self._loss_class_name
        return Overlay(text=f"Anything but {name}" if self.goal.target_class is None else name)


def resolve_class_indices(sample: Sample, options: Options) -> tuple[int | None, int | None]:
    """Return the class indices of `options.target` and `options.label`, each None if unset.

    Raises InputError if the target is already predicted, or is the true class.
    """
    class_names = sample.model.classes
    true_class = None if options.label is None else class_names.index(options.label)
    if options.target is None:
        return None, true_class
    target_class = class_names.index(options.target)
    if target_class in sample.prediction.labels:
        raise InputError(f"The model already sees {options.target}; choose another target.")
    if target_class == true_class:
        raise InputError(f"{options.target} is the true class; choose another target.")
    return target_class, true_class


class Classification(Task):
    model_noun = "classifier"
    options = ("target", "label")
    goal_type: ClassVar[type[Goal]] = ClassificationGoal
    formatters = MappingProxyType({ClassificationGoal: ClassificationFormatter})
    resize_description = "Resized and cropped"
    default_options = MappingProxyType(
        {"method": "bim", "epsilon": 8, "alpha": 1, "iterations": 20}
    )

    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        """Return the top class and the softmax probabilities."""
        probabilities = logits[0].cpu().softmax(dim=0)
        return ClassPrediction(
            class_names=model.classes,
            labels=logits[0].argmax(dim=0).short().cpu().numpy(),
            confidence=(100 * probabilities.amax(dim=0)).byte().numpy(),
            shares=probabilities.flatten().double().numpy(),
        )

    def build_goal(self, sample: Sample, options: Options) -> Goal:
        target_class, true_class = resolve_class_indices(sample, options)
        return ClassificationGoal(sample.prediction, target_class, true_class)

    def list_metric_names(self, options: Options) -> tuple[str, ...]:
        """Return "fooled", and the two accuracy metrics if the true class is known."""
        if options.label is None:
            return ("fooled",)
        return "fooled", "correct_before", "correct_after"
