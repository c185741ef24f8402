"""Carlini and Wagner's L2 attack (2017, arXiv 1608.04644)."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from advdemo.attacks.decision_boundary import DecisionBoundary
from advdemo.attacks.minimum_norm import (
    build_clean_step,
    compute_l2_distance,
    find_minimal_quantized_scale,
    rank_as_failure,
)
from advdemo.core.losses import compute_violations
from advdemo.core.oracle import Objective
from advdemo.core.problem import AttackProblem, AttackStep

BINARY_SEARCH_STEPS = 5
# A round with one Adam update scores the original, the updated image, and its 8-bit multiple.
MIN_ITERATIONS = 3
# The constant c and the learning rate are for images in [0, 1], as in the paper.
INITIAL_C = 0.1
LEARNING_RATE = 0.01
BETA1, BETA2 = 0.9, 0.999
# Keeps atanh finite at the values 0 and 255.
ATANH_INPUT_SCALE = 0.999999


def _build_hinge_loss(problem: AttackProblem) -> Objective:
    """Return the paper's f with κ = 0, summed over the decisions if the model makes several."""
    if problem.goal.is_single_decision:
        boundary = DecisionBoundary(problem.goal, problem.device)
        if boundary.exists:
            return lambda logits: boundary.compute_margin(logits).relu()
    target = problem.get_target(problem.device)
    return lambda logits: compute_violations(logits, target).relu().flatten(1).sum(dim=1)


def _minimize_with_adam(
    problem: AttackProblem, hinge_loss: Objective, c: float, step_indices: range
) -> Generator[AttackStep, None, tuple[Tensor, bool]]:
    """Minimise ‖δ‖² + c · hinge_loss in tanh space, yielding a step for each of `step_indices`.

    Returns (the closest adversarial iterate, True) or (the last iterate, False), both unrounded.
    """
    original = problem.original
    w = torch.atanh((original / 127.5 - 1) * ATANH_INPUT_SCALE)
    first_moment, second_moment = torch.zeros_like(w), torch.zeros_like(w)
    best_image, best_distance = None, math.inf
    step = None
    for update_count, index in enumerate(step_indices, start=1):
        tanh_w = w.tanh()
        image = torch.where(problem.threat_model.mask, 127.5 * (tanh_w + 1), original)
        gradient = (image - original) / 255
        # Beyond the boundary the hinge is 0, which a query confirms at less cost than a gradient.
        if step is not None and step.loss == 0:
            step = problem.query_step(image, hinge_loss)
        if step is None or step.loss != 0:
            logits, loss, hinge_gradient = problem.oracle.compute_gradient(image, hinge_loss)
            step = AttackStep(index, image, logits, loss.item())
            gradient = gradient + c * 127.5 * hinge_gradient
        step = replace(step, index=index, source="approximate")
        distance = compute_l2_distance(problem, image)
        if distance < best_distance and problem.score_step(step)["fooled"]:
            best_image, best_distance = image, distance
        yield rank_as_failure(problem, step)
        gradient *= 1 - tanh_w.square()
        # torch.optim.Adam would import the compiler, which takes over a second.
        first_moment.lerp_(gradient, 1 - BETA1)
        second_moment.lerp_(gradient.square_(), 1 - BETA2)
        denominator = (second_moment / (1 - BETA2**update_count)).sqrt_().add_(1e-8)
        w.addcdiv_(first_moment, denominator, value=-LEARNING_RATE / (1 - BETA1**update_count))
    return (image, False) if best_image is None else (best_image, True)


def run_carlini_wagner(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Minimise ‖δ‖² + c · f(x + δ) with Adam, in rounds that binary-search the constant c.

    Each round ends with the smallest multiple of its δ that is adversarial in 8 bits.
    """
    hinge_loss = _build_hinge_loss(problem)
    iterations = max(problem.options.iterations, MIN_ITERATIONS)
    yield build_clean_step(problem, hinge_loss)
    c = INITIAL_C
    lower_bound, upper_bound = 0.0, math.inf
    for round_start in range(0, BINARY_SEARCH_STEPS * iterations, iterations):
        round_end = round_start + iterations
        step_indices = range(round_start + 1, round_end)
        image, is_fooled = yield from _minimize_with_adam(problem, hinge_loss, c, step_indices)
        perturbation = image - problem.original
        rounded_step = yield from find_minimal_quantized_scale(problem, perturbation, hinge_loss)
        yield replace(rounded_step, index=round_end)
        if is_fooled:
            upper_bound = c
        else:
            lower_bound = c
        c = 10 * c if math.isinf(upper_bound) else (lower_bound + upper_bound) / 2
