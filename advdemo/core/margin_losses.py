"""Hinge losses on logit margins, whose weights grow for the decisions that miss the target."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from advdemo.core.losses import Target, compute_logit_margin
from advdemo.core.overlay import NO_LABEL
from advdemo.core.roi import FULL_IMAGE, RegionOfInterest

HINGE_MARGIN = 1.25
INITIAL_WEIGHT = 5.0
WEIGHT_FACTOR = 1.5
MIN_WEIGHT, MAX_WEIGHT = 0.1, 1000.0


class WeightedHingeLoss:
    """Softplus hinges with one adaptive weight per decision. A positive violation is a miss."""

    def __init__(self, initial_weight: float | Tensor) -> None:
        self._weights: Any = initial_weight
        self.violations = torch.zeros(())

    def __call__(self, violations: Tensor, mask: Tensor | bool = True) -> Tensor:
        """Record `violations`, and return each image's weighted sum of hinges within `mask`."""
        self.violations = violations.detach()
        return (self._weights * mask * F.softplus(violations + HINGE_MARGIN)).flatten(1).sum(dim=1)

    @property
    def are_margins_met(self) -> bool:
        """True if every decision met its target by more than HINGE_MARGIN in the last call."""
        return bool((self.violations < -HINGE_MARGIN).all())

    def update_weights(self) -> None:
        """Raise the weights of the last call's misses, and lower those met by HINGE_MARGIN."""
        decay = torch.where(self.violations < -HINGE_MARGIN, 1 / WEIGHT_FACTOR, 1)
        factors = torch.where(self.violations > 0, WEIGHT_FACTOR, decay)
        self._weights = (self._weights * factors).clamp(MIN_WEIGHT, MAX_WEIGHT)


class MarginLoss(ABC):
    """A stateful loss whose weights adapt between the steps of an attack."""

    # Optimiser settings. A less smooth loss needs shorter steps and more momentum.
    step_scale: ClassVar[float] = 1
    momentum: ClassVar[float] = 0.2

    @abstractmethod
    def compute_loss(self, logits: Tensor, roi: RegionOfInterest = FULL_IMAGE) -> Tensor:
        """Return one loss per image. `logits` covers `roi`, which is a crop only if `is_local`."""

    @abstractmethod
    def update_weights(self) -> None:
        """Shift weight to the decisions that missed the target in the last `compute_loss`."""

    @abstractmethod
    def has_converged(self, score: dict[str, Any]) -> bool:
        """Return True if the attack can stop, given the last `compute_loss` and its `score`."""


class TargetMarginLoss(MarginLoss):
    """The mean weighted hinge over the decisions of a Target."""

    def __init__(self, target: Target, initial_weight: float) -> None:
        self._target = target
        self._hinge_loss = WeightedHingeLoss(initial_weight)

    def compute_loss(self, logits: Tensor, roi: RegionOfInterest = FULL_IMAGE) -> Tensor:
        indices = self._target.indices
        margins = compute_logit_margin(self._target.to_decision_logits(logits), indices)
        violations = -margins if self._target.targeted else margins
        return self._hinge_loss(violations, indices != NO_LABEL) / indices[0].numel()

    def update_weights(self) -> None:
        self._hinge_loss.update_weights()

    def has_converged(self, score: dict[str, Any]) -> bool:
        """Return True if every margin of the last `compute_loss` call was met."""
        return self._hinge_loss.are_margins_met
