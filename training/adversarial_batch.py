"""Batched BIM for adversarial training."""

import torch
from torch import Tensor

from advdemo.attacks.gradient_sign import take_sign_step
from advdemo.core.losses import Target, compute_cross_entropy_loss
from advdemo.core.overlay import NO_LABEL
from advdemo.core.threat_models import LinfThreatModel
from advdemo.models.camvid import CLASSES
from advdemo.models.model import Model
from training.data import VOID_LABEL

# Multiples of epsilon: a large step away from the random start, then a smaller one.
STEP_SIZE_FRACTIONS = (1.25, 0.6)
OBJECT_CLASSES = [CLASSES.index(name) for name in ("Car", "Pedestrian", "Bicyclist")]


def _build_target(labels: Tensor) -> Target:
    """Return an untargeted loss target. Every second crop counts only OBJECT_CLASSES pixels."""
    avoided_labels = labels.long().masked_fill(labels == VOID_LABEL, NO_LABEL)
    for crop in avoided_labels[::2]:
        if (is_object := torch.isin(crop, crop.new_tensor(OBJECT_CLASSES))).any():
            crop[~is_object] = NO_LABEL
    return Target(avoided_labels, False, len(CLASSES))


def attack_batch(model: Model, images: Tensor, labels: Tensor, epsilon: int) -> Tensor:
    """Return `images` (N, 3, H, W in [0, 1]) perturbed by at most `epsilon` 8-bit levels.

    The model is left in training mode.
    """
    device = model.mean.device
    target, original = _build_target(labels.to(device)), 255 * images.to(device)
    threat_model = LinfThreatModel(
        original, original.new_ones(original.shape[-2:], dtype=torch.bool), epsilon
    )
    levels = threat_model.project(original + torch.randint_like(original, -epsilon, epsilon + 1))
    model.eval()
    for step_fraction in STEP_SIZE_FRACTIONS:
        losses = compute_cross_entropy_loss(model(levels.requires_grad_() / 255), target)
        (gradient,) = torch.autograd.grad(losses.sum(), levels)
        levels = take_sign_step(levels.detach(), gradient, step_fraction * epsilon, threat_model)
    model.train()
    return (levels.round() / 255).to(images.device)
