"""Custom attack functions, and a linear classifier whose smallest successful ε is known."""

import numpy as np
import torch
from torch.nn import functional as F

from tests.support.predictions import build_linear_model

GREY_IMAGE = np.full((8, 8, 3), 128, np.uint8)
SIGNS = torch.tensor(np.random.default_rng(0).choice([-1.0, 1.0], (3, 8, 8))).float()


def build_threshold_model(threshold_levels):
    """Return a model that predicts class 1 beyond GREY_IMAGE + threshold_levels · SIGNS, else 0."""
    bias = (SIGNS.sum() * 128 + SIGNS.numel() * threshold_levels) / 255
    return build_linear_model(torch.stack([0 * SIGNS, SIGNS]), [bias, 0])


MODEL = build_threshold_model(2.5)


def fgsm(model, image, labels, epsilon, targeted=False):
    variable = image.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(F.cross_entropy(model(variable), labels), variable)
    direction = -gradient.sign() if targeted else gradient.sign()
    return (image + epsilon * direction).clamp(0, 1)


def iterate_fgsm(model, image, labels, epsilon, steps=4):
    for _ in range(steps):
        image = fgsm(model, image, labels, epsilon / steps)
        yield image
