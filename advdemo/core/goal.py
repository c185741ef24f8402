"""The goal of an attack: the losses that it minimises, and the metrics that define success."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from advdemo.core.losses import Target, compute_violations
from advdemo.core.margin_losses import HINGE_MARGIN, INITIAL_WEIGHT, MarginLoss, TargetMarginLoss
from advdemo.core.prediction import Prediction
from advdemo.imaging.io import Mask

Score = dict[str, Any]
"""Metrics by name, which always include `fooled`."""

# Rounding to this many digits keeps floating-point error from deciding a threshold.
PROGRESS_DIGITS = 12


def compute_fraction(flags: np.ndarray) -> float:
    """Return the fraction of `flags` that are True, or 1 if it is empty."""
    return float(np.count_nonzero(flags) / flags.size) if flags.size else 1.0


class CleanAgreement(NamedTuple):
    """The fraction of the clean prediction that a defence leaves unchanged."""

    overall: float
    erased_class: float | None = None
    """The same fraction over the pixels or boxes to erase, if the goal is an erasure."""


@dataclass(frozen=True, eq=False)
class Goal(ABC):
    """The success criterion of an attack on one image. `logits` is the model's raw output.

    A goal holds no tensors, so it is cheap to store.
    """

    is_single_decision: ClassVar[bool] = False
    """True if one logit margin separates success from failure."""
    is_local: ClassVar[bool] = False
    """True if each output pixel depends mostly on nearby input, so that a crop approximates it."""
    main_metric: ClassVar[str] = "changed"

    before: Prediction
    """The prediction on the clean image."""
    object_mask: Mask | None = field(default=None, kw_only=True)
    """The pixels to erase; None if the goal concerns the whole image."""
    undefended_prediction: Prediction | None = field(default=None, kw_only=True)
    """Set if `before` is of a defended image. Restoring this prediction is not a success."""

    @abstractmethod
    def build_target(self, device: torch.device) -> Target:
        """Return the class indices that the standard losses move toward or away from."""

    def build_margin_loss(self, device: torch.device, initial_weight: float) -> MarginLoss:
        """Return a new adaptively weighted margin loss, as the `precise` method minimises."""
        return TargetMarginLoss(self.build_target(device), initial_weight)

    def build_universal_loss(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return the function from logits to this image's loss in universal training."""
        return self.build_margin_loss(device, INITIAL_WEIGHT).compute_loss

    def build_pixel_losses(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return a function from a segmenter's logits to N×H×W independent per-pixel losses."""
        target = self.build_target(device)
        return lambda logits: softplus(compute_violations(logits, target) + HINGE_MARGIN)

    @property
    def is_crop_invariant(self) -> bool:
        """True if the universal loss does not depend on the image, so any crop can be used."""
        return False

    def get_success_classes(self) -> Mask:
        """Return, for each class, whether it is a success as top-1. Needs `is_single_decision`."""
        raise NotImplementedError

    @abstractmethod
    def compute_score(self, logits: Tensor) -> Score:
        """Return the metrics of one image's `logits`, including `fooled`."""

    def score_sweep_point(self, logits: Tensor) -> Score:
        """Return `compute_score`, plus any values that the chart of an ε sweep plots."""
        return self.compute_score(logits)

    def compute_progress(self, score: Score) -> float:
        """Return 0 for the clean image and 1 at the goal; negative if worse than the start."""
        return float(score[self.main_metric])

    def compute_success_fraction(self, score: Score) -> float:
        """Return `compute_progress` clamped to [0, 1]: the one-number summary of a score."""
        return max(0.0, round(self.compute_progress(score), PROGRESS_DIGITS))

    def compute_goal_distance(self, score: Score) -> float:
        """Return how far `score` is from perfect (0), including any side effects."""
        return 1 - self.compute_progress(score)

    def is_convincing(self, score: Score, after: Prediction) -> bool:
        """Return True if the attack succeeded, and `after` is not a plausibly correct answer."""
        return bool(score["fooled"])

    @abstractmethod
    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return this goal with `defended`, the clean prediction after a defence, as `before`.

        Returns None if the defence alone already reaches the goal.
        """

    @abstractmethod
    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        """Return how much of `before` is unchanged in the clean prediction after a defence."""
