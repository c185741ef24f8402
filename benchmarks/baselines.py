"""Baseline attacks, which run on the unaccelerated model."""

import sys
import types

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# adv-lib imports visdom, which no longer installs, for plots that are not used here.
sys.modules.setdefault("visdom", types.ModuleType("visdom"))

# ruff: noqa: E402
import cospgd
import torchattacks
from adv_lib.attacks import ddn, fmn, sigma_zero
from adv_lib.attacks.segmentation import alma_prox, dag

from advdemo.core.losses import compute_logit_margin
from advdemo.core.problem import AttackProblem

__all__ = [
    "alma_prox",
    "dag",
    "ddn",
    "fmn",
    "run_eager_rispp",
    "run_square_attack",
    "run_targeted_attack",
    "sigma_zero",
    "torchattacks",
]


def run_targeted_attack(
    name: str,
    model: nn.Module,
    image: Tensor,
    target: Tensor,
    epsilon: int,
    alpha: float,
    steps: int,
) -> Tensor:
    """Run torchattacks' `BIM`, or cospgd's `SegPGD` or `CosPGD`, towards the label map `target`.

    Images are in [0, 1]; `epsilon` and `alpha` are in 8-bit levels.
    """
    if name == "BIM":
        attack = torchattacks.BIM(model, eps=epsilon / 255, alpha=alpha / 255, steps=steps)
        attack.set_mode_targeted_by_label(quiet=True)
        return attack(image, target)
    adversarial = image
    for step in range(steps):
        adversarial = adversarial.clone().requires_grad_()
        logits = model(adversarial)
        loss = F.cross_entropy(logits, target, reduction="none")
        if name == "SegPGD":
            loss = cospgd.functions.segpgd_scale(logits, target, loss, step, steps, targeted=True)
        else:
            loss = cospgd.functions.cospgd_scale(
                logits, target, loss, logits.shape[1], targeted=True
            )
        (gradient,) = torch.autograd.grad(loss.mean(), adversarial)
        adversarial = cospgd.functions.step_inf(
            adversarial, epsilon / 255, gradient, image, alpha / 255, targeted=True
        )
    return adversarial


@torch.no_grad()
def run_eager_rispp(model: nn.Module, image: Tensor, tries: int) -> Tensor:
    """Run RISPP with one eager forward pass per try, on an image in [0, 1]."""
    logits = model(image)
    label = logits.argmax(1)
    best_loss = F.cross_entropy(logits, label)
    for _ in range(tries):
        candidate = image.clone()
        row, column = (torch.randint(side, ()) for side in image.shape[-2:])
        candidate[0, :, row, column] = torch.randint(256, (3,)) / 255
        loss = F.cross_entropy(model(candidate), label)
        if loss > best_loss:
            image, best_loss = candidate, loss
    return image


def run_square_attack(problem: AttackProblem, query_count: int) -> Tensor:
    """Run Square Attack (Andriushchenko et al. 2020) on a segmenter, and return 8-bit levels.

    The authors' code supports only classifiers. Squares are centred on the erased class.
    """

    def compute_margin_loss(logits: Tensor) -> Tensor:
        margins = compute_logit_margin(
            logits, torch.from_numpy(problem.goal.before.labels).long()[None]
        )
        return F.softplus(margins[0][torch.from_numpy(problem.goal.object_mask)]).mean()

    def sample_signs(*shape: int) -> Tensor:
        return torch.from_numpy(problem.rng.choice([-255.0, 255.0], (1, 3, *shape))).float()

    width = problem.original.shape[-1]
    best = problem.query_step(
        problem.threat_model.project(problem.original + sample_signs(1, width)), compute_margin_loss
    )
    for index in range(query_count):
        half_side = max(
            1, round(len(problem.candidate_positions) ** 0.5 / 8 * (1 - index / query_count) ** 2)
        )
        centre = divmod(problem.rng.choice(problem.candidate_positions), width)
        candidate = best.image.clone()
        rows, columns = (slice(max(0, middle - half_side), middle + half_side) for middle in centre)
        candidate[..., rows, columns] += sample_signs(1, 1)
        result = problem.query_step(problem.threat_model.project(candidate), compute_margin_loss)
        best = result if result.loss < best.loss else best
    return best.image
