"""Erasure losses for segmentation: remove a class, keep it from reappearing, preserve the rest.

`logits` is N×C×H×W, labels are 1×H×W, and `object_mask` is the H×W mask of the pixels to erase.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from advdemo.core.goal import Score
from advdemo.core.losses import compute_logit_margin
from advdemo.core.margin_losses import HINGE_MARGIN, MAX_WEIGHT, MarginLoss, WeightedHingeLoss
from advdemo.core.overlay import NO_LABEL
from advdemo.core.roi import FULL_IMAGE, RegionOfInterest

# Any other class would hide the object, but only the surrounding classes remove its outline.
BLEND_WEIGHT = 1.2
# A sharp softplus penalises only the preserved pixels that are close to changing class.
PRESERVATION_BETA = 4.0
# A pixel where the erased class reappears gets the initial weight, which then grows by this factor.
REAPPEARANCE_WEIGHT_FACTOR = 2.0
REAPPEARANCE_MARGIN = 1.0
CONVERGENCE_TOLERANCE = 0.001
UNIVERSAL_ERASURE_WEIGHT = 6.0
UNIVERSAL_SIGMOID_SCALE = 2.0
PIXEL_ERASURE_MARGIN = 0.5
PIXEL_PRESERVATION_WEIGHT = 0.1


def compute_universal_erasure_loss(
    logits: Tensor, clean_labels: Tensor, object_mask: Tensor, target_class: int | None
) -> Tensor:
    """Return each image's loss for training a universal perturbation to erase `object_mask`.

    It uses every second row and column, which is as informative when averaged over many images.
    """
    logits = logits[..., ::2, ::2]
    labels = clean_labels[..., ::2, ::2]
    object_mask = object_mask[..., ::2, ::2]
    if target_class is not None:
        labels = torch.where(object_mask, target_class, labels)
    margins = compute_logit_margin(logits, labels)
    violations = margins if target_class is None else -margins
    erasure_loss = UNIVERSAL_ERASURE_WEIGHT * F.softplus(HINGE_MARGIN + violations)
    # No perturbation preserves every pixel of every image, so the loss saturates for lost ones.
    preservation_loss = torch.sigmoid(-UNIVERSAL_SIGMOID_SCALE * margins)
    return torch.where(object_mask, erasure_loss, preservation_loss).mean(dim=(1, 2))


def compute_erasure_pixel_losses(
    logits: Tensor,
    clean_labels: Tensor,
    object_mask: Tensor,
    erased_class: int,
    target_class: int | None,
) -> Tensor:
    """Return N×H×W losses: for erasure inside `object_mask`, and for preservation outside it."""

    def compute_class_margin(label: int) -> Tensor:
        """Return the logit of class `label` minus the largest other logit, for each pixel."""
        other_logits = logits.index_fill(1, clean_labels.new_tensor([label]), -torch.inf)
        return logits[:, label] - other_logits.amax(dim=1)

    erased_margins = compute_class_margin(erased_class)
    violations = erased_margins if target_class is None else -compute_class_margin(target_class)
    erasure_loss = F.softplus(PIXEL_ERASURE_MARGIN + violations)
    preservation_loss = logits.amax(dim=1) - logits.gather(1, clean_labels[:, None])[:, 0]
    reappearance_loss = F.softplus(erased_margins + REAPPEARANCE_MARGIN, beta=PRESERVATION_BETA)
    reappearance_loss = reappearance_loss * (clean_labels != erased_class)
    return torch.where(
        object_mask, erasure_loss, PIXEL_PRESERVATION_WEIGHT * preservation_loss + reappearance_loss
    )


class ErasureMarginLoss(MarginLoss):
    """Weighted hinges on the pixels to erase, plus penalties for changing any other pixel."""

    def __init__(
        self,
        clean_labels: Tensor,
        target_labels: Tensor,
        object_mask: Tensor,
        erased_class: int,
        target_class: int | None,
        initial_weight: float,
    ) -> None:
        self._clean_labels = clean_labels
        self._object_targets = target_labels[:, object_mask]
        self._object_mask = object_mask
        self._erased_class = erased_class
        self._target_class = target_class
        self._initial_weight = initial_weight
        self._hinge_loss = WeightedHingeLoss(initial_weight)
        self._reappeared = torch.zeros_like(clean_labels, dtype=torch.bool)
        self._reappearance_weights = torch.zeros_like(clean_labels, dtype=torch.float32)

    def compute_loss(self, logits: Tensor, roi: RegionOfInterest = FULL_IMAGE) -> Tensor:
        object_mask = roi.crop(self._object_mask)
        clean_labels = roi.crop(self._clean_labels)
        object_logits = logits.flatten(2).index_select(2, object_mask.flatten().nonzero()[:, 0])
        has_target = self._object_targets != NO_LABEL
        violations = -compute_logit_margin(object_logits, self._object_targets)
        clean_margins = compute_logit_margin(logits, clean_labels)
        loss = (F.softplus(-clean_margins, beta=PRESERVATION_BETA) * ~object_mask).sum(dim=(1, 2))
        if self._target_class is None:
            loss = loss + BLEND_WEIGHT * (F.softplus(violations) * has_target).sum(dim=1)
            loss = loss + self._hinge_loss(clean_margins[:, object_mask])
        else:
            loss = loss + self._hinge_loss(violations, has_target)

        is_erased_class = logits.detach()[:, self._erased_class] == logits.detach().amax(dim=1)
        reappeared = is_erased_class & (clean_labels != self._erased_class)
        self._reappeared = roi.paste(reappeared, self._reappeared)
        weights = self._reappearance_weights.maximum(self._initial_weight * self._reappeared)
        self._reappearance_weights = weights
        penalties = F.softplus(REAPPEARANCE_MARGIN - clean_margins, beta=PRESERVATION_BETA)
        return (loss + (roi.crop(weights) * penalties).sum(dim=(1, 2))) / self._object_mask.numel()

    def update_weights(self) -> None:
        """Raise the weights of the pixels that resist, and of those where the class reappeared."""
        self._hinge_loss.update_weights()
        weights = self._reappearance_weights
        weights = torch.where(self._reappeared, REAPPEARANCE_WEIGHT_FACTOR * weights, weights)
        self._reappearance_weights = weights.clamp(max=MAX_WEIGHT)

    def has_converged(self, score: Score) -> bool:
        """Return True if the whole object is erased, and almost nothing else has changed."""
        residual = 2 - score.get("converted", 1) - score["preserved"]
        return score["hidden"] == 1 and score["appeared"] == 0 and residual < CONVERGENCE_TOLERANCE
