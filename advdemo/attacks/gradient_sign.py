"""L∞ attacks that step along the sign of the gradient: FGSM, BIM, PGD and MI-FGSM."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.threat_models import ThreatModel


def take_sign_step(
    images: Tensor, gradient: Tensor, step_size: float, threat_model: ThreatModel
) -> Tensor:
    """Return `images - step_size * sign(gradient)`, projected onto the threat model."""
    return threat_model.project(images.sub(gradient.sign(), alpha=step_size))


def _iterate_sign_steps(
    problem: AttackProblem,
    image: Tensor,
    step_size: float,
    iterations: int,
    momentum: float | None = None,
) -> Iterator[AttackStep]:
    """Yield `image`, and the iterate after each of `iterations` sign steps that descend the loss.

    With `momentum`, steps follow a sum of L1-normalised gradients that decays by that factor.
    """
    velocity = torch.zeros_like(image)
    for index in range(iterations):
        objective = partial(problem.compute_loss, progress=index / iterations)
        logits, loss, gradient = problem.oracle.compute_gradient(image, objective)
        is_unrounded = index > 0 and step_size % 1 != 0
        yield AttackStep(
            index, image, logits, loss.item(), source="approximate" if is_unrounded else "oracle"
        )
        direction = gradient
        if momentum is not None:
            l1_norm = gradient.abs().sum().clamp(min=torch.finfo().tiny)
            direction = velocity = momentum * velocity + gradient / l1_norm
        image = take_sign_step(image, direction, step_size, problem.threat_model)
    yield problem.build_final_step(iterations, image, partial(problem.compute_loss, progress=1))


def run_fgsm(problem: AttackProblem) -> Iterator[AttackStep]:
    """Take one gradient-sign step of size ε (Goodfellow et al. 2015, arXiv 1412.6572)."""
    image = problem.get_initial_image()
    return _iterate_sign_steps(problem, image, step_size=problem.options.epsilon, iterations=1)


def run_bim(problem: AttackProblem) -> Iterator[AttackStep]:
    """Take gradient-sign steps of size α within ε (Kurakin et al. 2017, arXiv 1607.02533)."""
    image = problem.get_initial_image()
    return _iterate_sign_steps(problem, image, problem.options.alpha, problem.options.iterations)


def run_pgd(problem: AttackProblem) -> Iterator[AttackStep]:
    """Take BIM's steps from a random point within ε (Madry et al. 2018, arXiv 1706.06083)."""
    image = problem.sample_random_start()
    return _iterate_sign_steps(problem, image, problem.options.alpha, problem.options.iterations)


def run_mi_fgsm(problem: AttackProblem) -> Iterator[AttackStep]:
    """Take sign steps of size ε / iterations with momentum (Dong et al. 2018, arXiv 1710.06081)."""
    options = problem.options
    step_size = options.epsilon / options.iterations
    return _iterate_sign_steps(
        problem, problem.original, step_size, options.iterations, options.momentum
    )
