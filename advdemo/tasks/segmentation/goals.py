"""The goals of attacks on segmentation models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from advdemo.core.goal import CleanAgreement, Goal, Score, compute_fraction
from advdemo.core.losses import Target
from advdemo.core.margin_losses import MarginLoss
from advdemo.core.overlay import Labels
from advdemo.core.prediction import Prediction
from advdemo.imaging.io import Mask
from advdemo.tasks.erasure_goal import (
    ERASURE_SUCCESS_THRESHOLD,
    ErasureGoal,
    build_untargeted_score,
)
from advdemo.tasks.segmentation.losses import (
    ErasureMarginLoss,
    compute_erasure_pixel_losses,
    compute_universal_erasure_loss,
)


def predict_labels(logits: Tensor) -> Labels:
    """Return the H×W argmax labels of the first image in N×C×H×W `logits`."""
    return logits[0].max(dim=0).indices.short().cpu().numpy()


def select_connected_components(mask: Mask, seeds: Mask) -> Mask:
    """Return the 8-connected components of `mask` that overlap `seeds`."""
    components: Mask = ndimage.binary_propagation(seeds & mask, np.ones((3, 3)), mask)
    return components


def _to_label_batch(labels: Labels, device: torch.device) -> Tensor:
    """Convert H×W `labels` to a 1×H×W int64 tensor on `device`."""
    return torch.from_numpy(labels).long()[None].to(device)


@dataclass(frozen=True, eq=False)
class UntargetedSegmentationGoal(Goal):
    """Change the labels of as many pixels as possible."""

    labels: Labels
    """The labels to move away from."""

    def build_target(self, device: torch.device) -> Target:
        indices = _to_label_batch(self.labels, device)
        return Target(indices, targeted=False, class_count=len(self.before.class_names))

    def find_changed_pixels(self, labels: Labels) -> Mask:
        """Return where `labels` differs from the clean prediction, both defended and undefended."""
        undefended = self.undefended_prediction or self.before
        return (labels != self.before.labels) & (labels != undefended.labels)

    def compute_score(self, logits: Tensor) -> Score:
        """Return the fraction of pixels whose class changed, and whether that is a success."""
        changed = self.find_changed_pixels(predict_labels(logits))
        return build_untargeted_score(compute_fraction(changed))

    def rebase_on_prediction(self, defended: Prediction) -> Self:
        """Return this goal with `defended` as its clean prediction."""
        return replace(self, before=defended, undefended_prediction=self.before)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        return CleanAgreement(compute_fraction(defended.labels == self.before.labels))


@dataclass(frozen=True, eq=False)
class PixelErasureGoal(ErasureGoal):
    """Relabel the pixels of `object_mask`, and leave all others unchanged."""

    is_local = True

    labels: Labels
    """The target label of every pixel."""
    object_mask: Mask = field(kw_only=True)

    def build_target(self, device: torch.device) -> Target:
        indices = _to_label_batch(self.labels, device)
        return Target(indices, targeted=True, class_count=len(self.before.class_names))

    def build_margin_loss(self, device: torch.device, initial_weight: float) -> MarginLoss:
        return ErasureMarginLoss(
            clean_labels=_to_label_batch(self.before.labels, device),
            target_labels=_to_label_batch(self.labels, device),
            object_mask=torch.from_numpy(self.object_mask).to(device),
            erased_class=self.erased_class,
            target_class=self.target_class,
            initial_weight=initial_weight,
        )

    def build_universal_loss(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        return partial(
            compute_universal_erasure_loss,
            clean_labels=_to_label_batch(self.before.labels, device),
            object_mask=torch.from_numpy(self.object_mask).to(device),
            target_class=self.target_class,
        )

    def build_pixel_losses(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        return partial(
            compute_erasure_pixel_losses,
            clean_labels=_to_label_batch(self.before.labels, device),
            object_mask=torch.from_numpy(self.object_mask).to(device),
            erased_class=self.erased_class,
            target_class=self.target_class,
        )

    def find_appeared_pixels(self, labels: Labels) -> Mask:
        """Return where `labels` has the erased class and the clean prediction does not.

        If one object is erased, pixels that only enlarge another object of the class are excluded.
        """
        is_class = labels == self.erased_class
        was_class = self.before.labels == self.erased_class
        appeared = is_class & ~was_class
        if self.is_single_object and appeared.any():
            appeared &= ~select_connected_components(is_class & ~self.object_mask, was_class)
        return appeared

    def compute_score(self, logits: Tensor) -> Score:
        """Return the hidden, appeared, preserved and converted fractions, and `fooled`."""
        labels = predict_labels(logits)
        object_labels = labels[self.object_mask]
        return self._build_score(
            hidden=compute_fraction(object_labels != self.erased_class),
            appeared=int(self.find_appeared_pixels(labels).sum()) / object_labels.size,
            preserved=compute_fraction((labels == self.before.labels)[~self.object_mask]),
            converted=compute_fraction(object_labels == self.target_class),
        )

    def rebase_on_prediction(self, defended: Prediction) -> Self | None:
        """Return the goal of erasing the object in `defended`, or None if it cannot be erased."""
        mask = defended.labels == self.erased_class
        # If the defence already erased the class, hiding its last stray pixels is not a success.
        if compute_fraction(~mask[self.object_mask]) >= ERASURE_SUCCESS_THRESHOLD or mask.all():
            return None
        if self.is_single_object:
            mask = select_connected_components(mask, self.object_mask)
        return replace(self, before=defended, object_mask=mask)

    def measure_clean_agreement(self, defended: Prediction) -> CleanAgreement:
        is_unchanged = defended.labels == self.before.labels
        return CleanAgreement(
            overall=compute_fraction(is_unchanged),
            erased_class=compute_fraction(is_unchanged[self.object_mask]),
        )
