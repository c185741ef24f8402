"""BIM with momentum (Dong et al. 2018, arXiv 1710.06081)."""

from collections.abc import Iterator

import torch

from advdemo.attacks.gradient_sign import take_sign_step
from advdemo.core.problem import AttackProblem, AttackStep


def run_momentum(problem: AttackProblem) -> Iterator[AttackStep]:
    image = problem.original
    velocity = torch.zeros_like(image)
    for index in range(problem.options.iterations):
        logits, loss, gradient = problem.oracle.compute_gradient(image, problem.compute_loss)
        yield AttackStep(index, image, logits, loss.item())
        velocity = velocity + gradient / gradient.abs().mean().clamp(min=1e-30)
        image = take_sign_step(image, velocity, 1, problem.threat_model)
    yield problem.build_final_step(problem.options.iterations, image, problem.compute_loss)
