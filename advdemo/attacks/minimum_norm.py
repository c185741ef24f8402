"""Step ranking, boundary normals and 8-bit rounding for the attacks that minimise the L2 norm."""

import math
from collections.abc import Generator
from dataclasses import replace

import torch
from torch import Tensor

from advdemo.attacks.decision_boundary import DecisionBoundary
from advdemo.core.oracle import Objective
from advdemo.core.problem import AttackProblem, AttackStep

SCALE_GROWTH_FACTORS = (1.05, 1.2, 1.5, 1.5, 1.5, 1.5, 2)
# The bisection of the scale ends when its bounds are within this ratio.
MAX_BOUND_RATIO = 1.004


def compute_l2_distance(problem: AttackProblem, image: Tensor) -> float:
    """Return the L2 distance from `image` to the original, in levels."""
    return float(torch.linalg.vector_norm(image - problem.original))


def rank_as_success(problem: AttackProblem, step: AttackStep) -> AttackStep:
    """Return a copy of `step` that is ranked before all failures, by its L2 distance."""
    return replace(step, rank=(0, compute_l2_distance(problem, step.image)))


def rank_as_failure(problem: AttackProblem, step: AttackStep) -> AttackStep:
    """Return a copy of `step` that is ranked after all successes, by its distance to the goal."""
    return replace(step, rank=(1, *problem.rank_step(step)))


def build_clean_step(problem: AttackProblem, objective: Objective) -> AttackStep:
    """Return step 0, the original image, ranked as a failure. It needs no call to the model."""
    step = problem.build_query_step(problem.original, problem.clean_logits, objective)
    return rank_as_failure(problem, replace(step, index=0))


def compute_boundary_normals(
    problem: AttackProblem, boundary: DecisionBoundary, classes: Tensor, image: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the margin of each of K `classes` at `image`, and its masked gradient (K×C×H×W)."""

    def select_margins(logits: Tensor) -> Tensor:
        """Return the margin of `classes[k]` for the k-th image of the batch."""
        return boundary.compute_class_margins(logits).gather(1, classes[:, None])[:, 0]

    batch = image.expand(len(classes), -1, -1, -1)
    _, margins, normals = problem.oracle.compute_gradient(batch, select_margins)
    return margins, normals * problem.threat_model.mask


def find_minimal_quantized_scale(
    problem: AttackProblem, perturbation: Tensor, objective: Objective
) -> Generator[None, None, AttackStep]:
    """Return the step at the smallest multiple of `perturbation` that is adversarial in 8 bits.

    If no multiple is, returns the one nearest to the goal. Yields None between queries. A minimal
    perturbation moves most values by far less than a level, so rounding alone would remove it.
    """

    def query_at_scale(scale: float) -> AttackStep:
        """Query the model on original + scale · perturbation, projected and rounded."""
        image = problem.threat_model.project(problem.original + scale * perturbation).round()
        return problem.query_step(image, objective)

    # Any smaller multiple rounds to zero.
    lower_bound = upper_bound = max(1, 0.51 / max(float(perturbation.abs().amax()), 1e-9))
    failures = []
    for growth_factor in (*SCALE_GROWTH_FACTORS, None):
        first_success = query_at_scale(upper_bound)
        if problem.is_adversarial(first_success):
            break
        failures.append(rank_as_failure(problem, first_success))
        if growth_factor is None:
            return min(failures, key=lambda step: step.rank or ())
        lower_bound, upper_bound = upper_bound, growth_factor * upper_bound
        yield
    candidates = []
    while upper_bound > MAX_BOUND_RATIO * lower_bound:
        yield
        scale = math.sqrt(lower_bound * upper_bound)
        step = query_at_scale(scale)
        if problem.score_step(step)["fooled"]:
            upper_bound = scale
            candidates.append(step)
        else:
            lower_bound = scale
    best_step = next(filter(problem.is_adversarial, reversed(candidates)), first_success)
    return rank_as_success(problem, best_step)
