"""The standard attack losses. Each returns one value per image, which the attack minimises.

`progress` is the completed fraction of the run. A decision is one argmax over classes: the label of
a classifier, one pixel of a segmenter, or one (query, class) pair of a detector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from advdemo.core.options import LossName
from advdemo.core.overlay import NO_LABEL

SATURATION_PROBABILITY = 0.999


@dataclass(frozen=True, eq=False)
class Target:
    """A class index for each decision, to move toward if `targeted`, else away from."""

    indices: Tensor
    """N×H×W, or 1×H×W to broadcast over the batch. NO_LABEL marks an ignored decision."""
    targeted: bool
    class_count: int
    to_decision_logits: Callable[[Tensor], Tensor] = lambda logits: logits
    """Converts the model's output to N×C×H×W logits."""

    @cached_property
    def one_hot(self) -> Tensor:
        """`indices` as an N×C×H×W one-hot tensor, which is all zeros at NO_LABEL."""
        classes = torch.arange(self.class_count, device=self.indices.device)
        return (self.indices[:, None] == classes.view(-1, 1, 1)).float()

    def reduce_loss(self, distances: Tensor) -> Tensor:
        """Return the mean of `distances` for each image, negated if untargeted."""
        mean = distances.flatten(1).mean(dim=1)
        return mean if self.targeted else -mean

    def is_met(self, logits: Tensor) -> Tensor:
        """Return an N×H×W mask: the argmax equals `indices` if targeted, or differs if not."""
        return (logits.detach().max(dim=1).indices == self.indices) == self.targeted


def _compute_pixel_cross_entropy(logits: Tensor, indices: Tensor) -> Tensor:
    """Return the N×H×W cross-entropy of each decision, which is zero at NO_LABEL."""
    indices = indices.expand(len(logits), -1, -1)
    return F.cross_entropy(logits, indices, ignore_index=NO_LABEL, reduction="none")


def compute_mse_loss(logits: Tensor, target: Target, progress: float = 0) -> Tensor:
    """Return the MSE between the softmax and the one-hot target, negated if untargeted."""
    probabilities = target.to_decision_logits(logits).softmax(dim=1)
    one_hot = target.one_hot.to(probabilities.dtype).expand_as(probabilities)
    return target.reduce_loss(F.mse_loss(probabilities, one_hot, reduction="none"))


def compute_cross_entropy_loss(logits: Tensor, target: Target, progress: float = 0) -> Tensor:
    """Return each image's mean cross-entropy to the target, negated if untargeted."""
    logits = target.to_decision_logits(logits)
    return target.reduce_loss(_compute_pixel_cross_entropy(logits, target.indices))


def compute_segpgd_loss(logits: Tensor, target: Target, progress: float) -> Tensor:
    """Return the SegPGD loss (Gu et al. 2022, arXiv 2207.12391).

    It is a cross-entropy in which pixels that miss the target weigh more, most at `progress` 0.
    """
    logits = target.to_decision_logits(logits)
    weights = torch.where(target.is_met(logits), progress / 2, 1 - progress / 2)
    return target.reduce_loss(weights * _compute_pixel_cross_entropy(logits, target.indices))


def compute_cospgd_loss(logits: Tensor, target: Target, progress: float = 0) -> Tensor:
    """Return the CosPGD loss (Agnihotri et al. 2023, arXiv 2302.02213).

    It is a cross-entropy weighted by each pixel's cosine similarity of softmax and one-hot target.
    """
    logits = target.to_decision_logits(logits)
    probabilities = logits.detach().softmax(dim=1)
    cosine = (probabilities * target.one_hot).sum(1) * probabilities.square().sum(1).rsqrt()
    weights = 1 - cosine if target.targeted else cosine
    return target.reduce_loss(weights * _compute_pixel_cross_entropy(logits, target.indices))


def compute_logit_margin(logits: Tensor, indices: Tensor) -> Tensor:
    """Return, for each decision, the logit of class `indices` minus the largest other logit."""
    indices = indices[:, None].clamp(min=0).expand_as(logits[:, :1])
    runner_up = logits.detach().scatter(1, indices, -torch.inf).max(dim=1, keepdim=True).indices
    pair = logits.gather(1, torch.cat([indices, runner_up], dim=1))
    return pair[:, 0] - pair[:, 1]


def compute_violations(logits: Tensor, target: Target) -> Tensor:
    """Return the logit margin by which each decision misses `target`: < 0 if met, −∞ if ignored."""
    margins = compute_logit_margin(target.to_decision_logits(logits), target.indices)
    violations = -margins if target.targeted else margins
    return torch.where(target.indices == NO_LABEL, -torch.inf, violations)


def compute_margin_loss(logits: Tensor, target: Target, progress: float = 0) -> Tensor:
    """Return each image's mean logit margin to `target`; for a classifier, negative on success."""
    margins = compute_logit_margin(target.to_decision_logits(logits), target.indices)
    return target.reduce_loss(-margins)


def is_saturated(logits: Tensor, target: Target) -> bool:
    """Return True if most unmet decisions are so confident that the MSE gradient vanishes."""
    logits = target.to_decision_logits(logits)
    is_unmet = ~target.is_met(logits) & (target.indices != NO_LABEL)
    is_confident = logits.softmax(dim=1).amax(dim=1) > SATURATION_PROBABILITY
    return bool(2 * (is_confident & is_unmet).sum() > is_unmet.sum())


LOSSES: dict[LossName, Callable[[Tensor, Target, float], Tensor]] = {
    "mse": compute_mse_loss,
    "cross-entropy": compute_cross_entropy_loss,
    "segpgd": compute_segpgd_loss,
    "cospgd": compute_cospgd_loss,
}
