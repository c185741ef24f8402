"""Losses for a detector, which makes a binary decision for each query and class."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou

from advdemo.core.goal import Score
from advdemo.core.losses import Target
from advdemo.core.margin_losses import MarginLoss
from advdemo.core.overlay import NO_LABEL
from advdemo.core.roi import FULL_IMAGE, RegionOfInterest
from advdemo.imaging.resize import Size
from advdemo.tasks.detection.boxes import (
    CONFIDENCE_THRESHOLD,
    FAINT_THRESHOLD,
    MATCH_IOU,
    Boxes,
    split_output,
)

# In log-odds: the margin that the loss aims for, and one that survives other machines' rounding.
TARGET_MARGIN = 1.25
CONVERGENCE_MARGIN = 0.2
CONFIDENT_LOG_ODDS = math.log(CONFIDENCE_THRESHOLD / (1 - CONFIDENCE_THRESHOLD))
FAINT_LOG_ODDS = math.log(FAINT_THRESHOLD / (1 - FAINT_THRESHOLD))
MASKED_LOG_ODDS = -99
TARGET_IOU = 0.75
IOU_WEIGHT = 5.0
NEW_BOX_WEIGHT = 0.5
WEIGHT_FACTOR = 1.3
MAX_WEIGHT_RATIO = 10.0


def _to_binary_logits(logits: Tensor) -> Tensor:
    """Convert a detector's output to N×2×Q×C logits for absent and present."""
    log_odds, _ = split_output(logits)
    return torch.stack([torch.zeros_like(log_odds), log_odds], dim=1)


@dataclass(frozen=True, eq=False)
class BoxTargets:
    """The boxes that an attack requires, forbids and ignores."""

    class_count: int
    image_size: Size
    forbidden_classes: np.ndarray
    """The classes that must have no box, apart from `required` and `ignored`."""
    required: Boxes
    ignored: Boxes
    forbids_new_boxes: bool
    """True if new boxes of all other classes are penalised too."""

    def to_target(self, device: torch.device) -> Target:
        """Return a binary Target for each (query, class), with boxes tied to their clean query."""
        labels = np.full((self.required.query_count, self.class_count), NO_LABEL)
        if self.forbids_new_boxes:
            labels[:] = 0
        labels[:, self.forbidden_classes] = 0
        labels[self.ignored.queries, self.ignored.labels] = NO_LABEL
        labels[self.required.queries, self.required.labels] = 1
        indices = torch.from_numpy(labels)[None].to(device)
        return Target(indices, targeted=True, class_count=2, to_decision_logits=_to_binary_logits)


class BoxMarginLoss(MarginLoss):
    """Hinges on forbidden, new and missing boxes.

    Queries swap boxes under attack, so every call reassigns the required boxes to queries by
    Hungarian matching, as in DETR's training.
    """

    step_scale = 0.4
    momentum = 0.5

    def __init__(self, targets: BoxTargets, device: torch.device) -> None:
        self._required_count = len(targets.required)
        allowed = targets.required + targets.ignored
        width, height = targets.image_size
        corners = allowed.corners / (width, height, width, height)
        self._corners = torch.tensor(corners, dtype=torch.float32, device=device)
        self._labels = torch.tensor(allowed.labels, device=device)
        self._one_hot_labels = F.one_hot(self._labels, targets.class_count).float()
        is_forbidden = np.isin(np.arange(targets.class_count), targets.forbidden_classes)
        self._is_forbidden = torch.from_numpy(is_forbidden).to(device)
        # One weight for the forbidden classes, one for new boxes, and one for each required box.
        self._initial_weights = torch.ones(2 + self._required_count, device=device)
        self._initial_weights[1] = NEW_BOX_WEIGHT if targets.forbids_new_boxes else 0
        self._weights = self._initial_weights
        self._violations = torch.zeros_like(self._weights)

    def _compute_image_loss(self, logits: Tensor) -> Tensor:
        """Return the loss of one image's Q×(C+4) `logits`, and record its violations."""
        log_odds, coordinates = split_output(logits)
        iou = box_iou(box_convert(coordinates, "cxcywh", "xyxy"), self._corners)
        is_allowed = (iou.detach() >= MATCH_IOU).float() @ self._one_hot_labels > 0
        thresholds = torch.where(self._is_forbidden, FAINT_LOG_ODDS, CONFIDENT_LOG_ODDS)
        excess = (log_odds - thresholds).masked_fill(is_allowed, MASKED_LOG_ODDS)

        deficits = CONFIDENT_LOG_ODDS - log_odds[:, self._labels[: self._required_count]]
        iou = iou[:, : self._required_count]
        costs = F.softplus(deficits + TARGET_MARGIN) + IOU_WEIGHT * (TARGET_IOU - iou).relu()
        box_indices, query_indices = linear_sum_assignment(costs.detach().T.cpu())
        boxes = torch.tensor(box_indices, device=logits.device)
        queries = torch.tensor(query_indices, device=logits.device)
        masked = excess.new_tensor(MASKED_LOG_ODDS)
        excess = excess.index_put((queries, self._labels[boxes]), masked)

        class_groups = torch.stack([self._is_forbidden, ~self._is_forbidden])
        group_losses = (F.softplus(excess + TARGET_MARGIN).sum(dim=0) * class_groups).sum(dim=1)
        max_excess = excess.amax(dim=0).masked_fill(~class_groups, MASKED_LOG_ODDS).amax(dim=1)
        box_violations = torch.where(iou[queries, boxes] < MATCH_IOU, 1, deficits[queries, boxes])
        self._violations = torch.cat([max_excess, box_violations]).detach()
        return self._weights @ torch.cat([group_losses, costs[queries, boxes]])

    def compute_loss(self, logits: Tensor, roi: RegionOfInterest = FULL_IMAGE) -> Tensor:
        return torch.stack([self._compute_image_loss(output) for output in logits.float()])

    def update_weights(self) -> None:
        """Raise the weights of the violated terms, and lower the others."""
        factors = torch.where(self._violations > 0, WEIGHT_FACTOR, 1 / WEIGHT_FACTOR)
        max_weights = MAX_WEIGHT_RATIO * self._initial_weights
        self._weights = (self._weights * factors).clamp(self._initial_weights, max_weights)

    def has_converged(self, score: Score) -> bool:
        """Return True if the goal is met with a margin, and no other box has changed."""
        has_margin = bool(self._violations[0] < -CONVERGENCE_MARGIN)
        is_rest_unchanged = score.get("preserved", 1) == 1 and not score.get("invented")
        return has_margin and score["fooled"] and is_rest_unchanged
