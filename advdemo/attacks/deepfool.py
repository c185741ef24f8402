"""DeepFool (Moosavi-Dezfooli et al. 2016, arXiv 1511.04599)."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from advdemo.attacks.decision_boundary import DecisionBoundary
from advdemo.attacks.minimum_norm import (
    build_clean_step,
    compute_boundary_normals,
    find_minimal_quantized_scale,
    rank_as_failure,
)
from advdemo.core.problem import AttackProblem, AttackStep

# The authors' code uses the ten most probable ImageNet classes, including the predicted one.
CANDIDATE_CLASS_COUNT = 9
OVERSHOOT = 0.02
# In levels. Without it, the step size tends to 0 just short of the boundary.
MIN_STEP_SIZE = 255e-4


def run_deepfool(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Repeatedly linearise the classifier and step past its nearest boundary, until it is fooled.

    The last step is the smallest multiple of the perturbation that is adversarial in 8 bits.
    """
    iterations = problem.options.iterations
    boundary = DecisionBoundary(problem.goal, problem.device)
    if not boundary.exists:
        yield build_clean_step(problem, problem.compute_loss)
        return
    step = build_clean_step(problem, boundary.compute_margin)
    yield step
    classes = boundary.find_nearest_classes(step.logits, CANDIDATE_CLASS_COUNT)
    perturbation = torch.zeros_like(problem.original)
    for index in range(1, iterations + 1):
        margins, normals = compute_boundary_normals(problem, boundary, classes, step.image)
        yield None
        norms = torch.linalg.vector_norm(normals, dim=(1, 2, 3))
        if not norms.any():
            return
        distance, nearest = torch.where(norms > 0, margins.abs() / norms, torch.inf).min(dim=0)
        perturbation = perturbation - (distance + MIN_STEP_SIZE) * normals[nearest] / norms[nearest]
        image = problem.threat_model.project(problem.original + (1 + OVERSHOOT) * perturbation)
        step = problem.query_step(image, boundary.compute_margin)
        step = replace(step, index=index, source="approximate")
        if step.loss < 0 or index == iterations:
            break
        yield rank_as_failure(problem, step)
    rounded_step = yield from find_minimal_quantized_scale(
        problem, step.image - problem.original, boundary.compute_margin
    )
    yield replace(rounded_step, index=step.index)
