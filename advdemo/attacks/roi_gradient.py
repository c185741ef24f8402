"""Gradients from a crop around an object, which is much faster than the full image."""

import torch
from torch import Tensor

from advdemo.core.margin_losses import MarginLoss
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.roi import FULL_IMAGE, RegionOfInterest
from advdemo.imaging.io import Mask


class RoiGradientEstimator:
    """Estimates a margin loss's gradient by running the model on a region of interest (ROI).

    A crop lacks context, which shifts its logits by a nearly constant offset. That offset is
    measured by `measure_logit_offset`, or else at the first gradient, which must then be at the
    original image.
    """

    def __init__(
        self, problem: AttackProblem, margin_loss: MarginLoss, object_mask: Mask | None
    ) -> None:
        self._problem = problem
        self._margin_loss = margin_loss
        self._logit_offset: Tensor | None = None
        self.roi = FULL_IMAGE
        if object_mask is not None and (stride := problem.sample.model.stride):
            self.roi = RegionOfInterest.from_mask(object_mask, stride, problem.device)

    def measure_logit_offset(self) -> None:
        """Query the cropped original, and store its logits' difference from the clean logits."""
        if not self.roi.is_full_image:
            roi_logits = self._problem.oracle.query(self.roi.crop(self._problem.original))
            self._logit_offset = self.roi.crop(self._problem.clean_logits) - roi_logits

    def _add_logit_offset(self, logits: Tensor) -> Tensor:
        """Return a crop's logits corrected for its lack of context; a full image's unchanged."""
        if self.roi.is_full_image:
            return logits
        if self._logit_offset is None:
            self._logit_offset = self.roi.crop(self._problem.clean_logits) - logits.detach()
        return logits + self._logit_offset

    def compute_gradient(self, index: int, image: Tensor) -> tuple[AttackStep, Tensor]:
        """Return the step for `image`, and the loss's full-size gradient, 0 outside the ROI."""
        roi = self.roi
        roi_logits, loss, gradient = self._problem.oracle.compute_gradient(
            roi.crop(image),
            lambda logits: self._margin_loss.compute_loss(self._add_logit_offset(logits), roi),
        )
        logits = roi.paste(self._add_logit_offset(roi_logits), self._problem.clean_logits)
        step = AttackStep(
            index,
            image,
            logits,
            loss.item(),
            source="oracle" if roi.is_full_image else "approximate",
        )
        return step, roi.paste(gradient, torch.zeros_like(image))
