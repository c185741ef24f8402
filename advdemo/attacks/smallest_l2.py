"""Smallest L2: advdemo's minimum-norm attack, whose iterates are all 8-bit images."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advdemo.attacks.decision_boundary import DecisionBoundary
from advdemo.attacks.minimum_norm import (
    build_clean_step,
    compute_boundary_normals,
    compute_l2_distance,
    find_minimal_quantized_scale,
    rank_as_failure,
    rank_as_success,
)
from advdemo.core.margin_losses import INITIAL_WEIGHT
from advdemo.core.problem import AttackProblem, AttackStep

# The newest gradient's weight in the moving average, at the first step and at the last.
GRADIENT_WEIGHT_RANGE = (0.7, 0.08)
MAX_SCALE_RATIO = 1024
BISECTION_STEPS = 15
# The final search only increases the scale, so it must start short of the boundary.
FINAL_SEARCH_SCALE = 0.98
TINY = 1e-30


class _NewtonRadiusSchedule:
    """Adapts the L2 radius for a single decision, by damped Newton steps toward a margin of 0."""

    CANDIDATE_CLASS_COUNT = 4
    MAX_CLASS_WEIGHT = 10
    # A rounded perturbation achieves about half of the loss decrease that the gradient predicts.
    INITIAL_RADIUS_SCALE = 2
    DAMPING = 0.5
    FACTOR_RANGE = (0.7, 1.4)

    def __init__(self, problem: AttackProblem, boundary: DecisionBoundary) -> None:
        """Weight the nearest classes by the inverse norm of their margins' gradients."""
        self._boundary = boundary
        self._class_weights = torch.ones_like(problem.clean_logits.flatten())
        classes = boundary.find_nearest_classes(problem.clean_logits, self.CANDIDATE_CLASS_COUNT)
        if len(classes) > 1:
            _, normals = compute_boundary_normals(problem, boundary, classes, problem.original)
            norms = torch.linalg.vector_norm(normals, dim=(1, 2, 3)).clamp(min=TINY)
            weights = (norms.mean() / norms).clamp(max=self.MAX_CLASS_WEIGHT)
            self._class_weights = self._class_weights.scatter(0, classes, weights)

    def compute_loss(self, logits: Tensor) -> Tensor:
        """Return the smallest weighted class margin, a proxy for the distance to the boundary."""
        margins = self._boundary.compute_class_margins(logits)
        return (margins * self._class_weights.to(logits.device)).amin(dim=1)

    def initialize_radius(self, loss: float, gradient: Tensor) -> float:
        """Store the initial loss, and return twice the linearised distance to the boundary."""
        self._initial_loss = max(loss, TINY)
        return self.INITIAL_RADIUS_SCALE * loss / max(float(gradient.norm()), TINY)

    def update_radius(self, radius: float, loss: float, is_fooled: bool, progress: float) -> float:
        """Return `radius` scaled by a damped Newton step: larger while `loss` is positive."""
        loss_decrease = max(self._initial_loss - loss, TINY)
        return radius * float(np.clip(1 + self.DAMPING * loss / loss_decrease, *self.FACTOR_RANGE))


class _MultiplicativeRadiusSchedule:
    """Adapts the L2 radius for many decisions: larger after a failure, smaller after a success."""

    INITIAL_LEVELS = 0.7
    FACTOR_BEFORE_SUCCESS = 1.3
    RATE_RANGE = (0.2, 0.02)

    def __init__(self, problem: AttackProblem) -> None:
        self._margin_loss = problem.goal.build_margin_loss(problem.device, INITIAL_WEIGHT)
        self._has_fooled = False
        self.compute_loss = self._margin_loss.compute_loss

    def initialize_radius(self, loss: float, gradient: Tensor) -> float:
        """Return the radius that lowers the linearised loss as a sign step of INITIAL_LEVELS."""
        return self.INITIAL_LEVELS * float(gradient.abs().sum()) / max(float(gradient.norm()), TINY)

    def update_radius(self, radius: float, loss: float, is_fooled: bool, progress: float) -> float:
        """Update the loss weights; return `radius` shrunk if `is_fooled`, and grown otherwise.

        The rate decays with `progress`, the fraction of the iterations that are done.
        """
        self._margin_loss.update_weights()
        self._has_fooled |= is_fooled
        if not self._has_fooled:
            return radius * self.FACTOR_BEFORE_SUCCESS
        rate = _interpolate_geometrically(*self.RATE_RANGE, progress)
        return radius * (1 - rate if is_fooled else 1 + rate)


def _interpolate_geometrically(start: float, end: float, fraction: float) -> float:
    return float(start * (end / start) ** fraction)


def _find_max_scale(radius: float, direction: Tensor, bounds: tuple[Tensor, Tensor]) -> float:
    """Return the largest scale at which `direction`, rounded and clamped, has L2 norm ≤ radius."""
    # Rounding at most doubles a value.
    low = radius / 2 / max(float(direction.norm()), TINY)
    high = MAX_SCALE_RATIO * low
    for _ in range(BISECTION_STEPS):
        scale = math.sqrt(low * high)
        if (scale * direction).round_().clamp_(*bounds).norm() <= radius:
            low = scale
        else:
            high = scale
    return low


def run_smallest_l2(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Minimise the L2 norm over rounded multiples of the mean gradient, adapting their radius.

    Among integer perturbations of one norm, a rounded multiple of the gradient moves a linear
    model most. A network is not linear, so the gradient is averaged over the iterates.
    """
    original = problem.original
    iterations = problem.options.iterations
    schedule: _NewtonRadiusSchedule | _MultiplicativeRadiusSchedule
    schedule = _MultiplicativeRadiusSchedule(problem)
    if problem.goal.is_single_decision:
        boundary = DecisionBoundary(problem.goal, problem.device)
        if not boundary.exists:
            yield build_clean_step(problem, schedule.compute_loss)
            return
        yield None
        schedule = _NewtonRadiusSchedule(problem, boundary)
        yield None
    bounds = (
        problem.threat_model.project(original - 255) - original,
        problem.threat_model.project(original + 255) - original,
    )
    # Without this, values with equal gradients would all round up at the same scale.
    tie_breaker = torch.linspace(1, 1.05, original.numel(), device=problem.device)
    tie_breaker = tie_breaker.view_as(original) * problem.threat_model.mask

    perturbation = direction = torch.zeros_like(original)
    best_step, best_distance = None, math.inf
    for index in range(iterations):
        image = original + perturbation.round().clamp(*bounds)
        logits, loss, gradient = problem.oracle.compute_gradient(image, schedule.compute_loss)
        step = AttackStep(index, image, logits, loss.item())
        is_fooled = problem.score_step(step)["fooled"]
        if is_fooled and (distance := compute_l2_distance(problem, image)) < best_distance:
            best_step, best_distance = step, distance
            # Ranked after a success that the reference model confirms, which it does at the end.
            yield replace(step, rank=(0.5, best_distance))
        else:
            yield rank_as_failure(problem, step)

        progress = index / iterations
        gradient = gradient * tie_breaker
        weight = max(_interpolate_geometrically(*GRADIENT_WEIGHT_RANGE, progress), 1 / (index + 1))
        direction = direction.lerp(gradient / -max(float(gradient.norm()), TINY), weight)
        if index == 0:
            radius = schedule.initialize_radius(step.loss, gradient)
        else:
            radius = schedule.update_radius(radius, step.loss, is_fooled, progress)
        radius = min(max(radius, 1), 255 * math.sqrt(original.numel()))
        perturbation = _find_max_scale(radius, direction, bounds) * direction

    final_step = yield from find_minimal_quantized_scale(
        problem, FINAL_SEARCH_SCALE * perturbation, schedule.compute_loss
    )
    outranks_final_step = (0, best_distance) < (final_step.rank or ())
    if best_step and outranks_final_step and problem.is_adversarial(best_step):
        final_step = rank_as_success(problem, best_step)
    yield replace(final_step, index=iterations)
