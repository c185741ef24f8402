"""Precise: advdemo's L∞ attack, and the projected Adam loop that other methods share with it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from advdemo.attacks.roi_gradient import RoiGradientEstimator
from advdemo.core.margin_losses import INITIAL_WEIGHT, MarginLoss
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.roi import FULL_IMAGE
from advdemo.core.threat_models import ThreatModel

BETA2 = 0.8
# In pixels.
NEIGHBOURHOOD_RADIUS = 20
# This last fraction of the iterations runs the model on the full image.
FULL_IMAGE_FRACTION = 0.2
MIN_STALL_ITERATIONS = 8
# A run is behind schedule if more of the goal remains after 20% of it. This halves every 10%.
MAX_REMAINING_FRACTION = 0.3


class Hyperparameters(NamedTuple):
    """Settings of `run_projected_adam`, which trade progress against harm to other predictions."""

    initial_step_scale: float = 3
    """The initial step size, in units of ε / √iterations."""
    gradient_floor: float = 0.2
    """Adam's epsilon, relative to the RMS gradient. Rounding removes steps from far below it."""
    initial_weight: float = INITIAL_WEIGHT
    """The loss weight of a decision that must change, relative to one that must not."""
    starts_near_object: bool = False
    """Whether to restrict the first steps to the neighbourhood of the object to erase."""
    max_step_size: float = 255
    """In levels."""
    final_step_fraction: float = 0.08
    """The final step size, as a fraction of the initial one."""
    schedule: Callable[[float, float, int], np.ndarray] = np.linspace
    """Interpolates the step size between those two."""
    step_floor_scale: float = 0
    """The step fraction stays above this × (remaining fraction of the goal) ** 0.25, up to 1."""
    weight_decay: float = 0
    """The fraction of the perturbation that a full-size step removes once the model is fooled."""


LOCAL_GOAL_HYPERPARAMETERS = Hyperparameters(
    initial_weight=2,
    starts_near_object=True,
    final_step_fraction=0.06,
    schedule=np.geomspace,
    step_floor_scale=1.2,
    weight_decay=0.15,
)


class _ProjectedAdam:
    """Adam with a decaying step size, which projects each update onto the threat model."""

    def __init__(
        self,
        threat_model: ThreatModel,
        iterations: int,
        margin_loss: MarginLoss,
        config: Hyperparameters,
    ) -> None:
        self._threat_model = threat_model
        self._config = config
        self._beta1 = margin_loss.momentum
        step_scale = min(1, margin_loss.step_scale * config.initial_step_scale / iterations**0.5)
        self._initial_step_size = min(threat_model.budget * step_scale, config.max_step_size)
        self._step_fractions = config.schedule(1, config.final_step_fraction, iterations)
        self._first_moment = self._second_moment = threat_model.original.new_zeros(())

    def _update_moments(self, index: int, gradient: Tensor, mask: Tensor) -> Tensor:
        """Add the masked, RMS-normalised gradient to the moments, and return Adam's direction."""
        gradient = gradient * mask
        gradient_rms = gradient.norm() / (gradient.shape[1] * mask.sum()) ** 0.5
        gradient = gradient / gradient_rms.clamp(min=torch.finfo().tiny)
        self._first_moment = self._first_moment.lerp(gradient, 1 - self._beta1)
        self._second_moment = self._second_moment.lerp(gradient.square(), 1 - BETA2)
        first_moment = self._first_moment / (1 - self._beta1 ** (index + 1))
        second_moment = self._second_moment / (1 - BETA2 ** (index + 1))
        return first_moment / (second_moment.sqrt_() + self._config.gradient_floor)

    def take_step(
        self, index: int, iterate: Tensor, gradient: Tensor, mask: Tensor, remaining: float
    ) -> Tensor:
        """Return the next iterate, after one Adam update from the gradient within `mask`.

        `remaining` is the fraction of the goal that is left. At 0, weight decay is applied too.
        """
        config = self._config
        step_fraction = float(self._step_fractions[index])
        if not remaining:
            iterate = iterate.lerp(self._threat_model.original, config.weight_decay * step_fraction)
        elif index + 1 < len(self._step_fractions):
            step_fraction = max(step_fraction, min(1, config.step_floor_scale * remaining**0.25))
        direction = self._update_moments(index, gradient, mask)
        step_size = self._initial_step_size * step_fraction
        return self._threat_model.project(iterate.sub(direction, alpha=step_size))


def _build_neighbourhood_mask(problem: AttackProblem) -> Tensor | None:
    """Return the H×W mask of modifiable pixels near the object to erase; None if there are none."""
    if problem.goal.object_mask is None:
        return None
    dilated = ndimage.maximum_filter(problem.goal.object_mask, 2 * NEIGHBOURHOOD_RADIUS + 1)
    mask = problem.threat_model.mask & torch.from_numpy(dilated).to(problem.device)
    return mask if mask.any() else None


def run_projected_adam(
    problem: AttackProblem,
    initial_image: Tensor,
    threat_model: ThreatModel,
    config: Hyperparameters,
) -> Iterator[AttackStep]:
    """Minimise the goal's margin loss with projected Adam, until convergence or `iterations`.

    With `config.starts_near_object`, the updates and the model's input are restricted to the
    object's neighbourhood at first, and widened if progress is slow.
    """
    iterations = problem.options.iterations
    margin_loss = problem.goal.build_margin_loss(problem.device, config.initial_weight)
    optimizer = _ProjectedAdam(threat_model, iterations, margin_loss, config)
    neighbourhood = _build_neighbourhood_mask(problem) if config.starts_near_object else None
    update_mask = threat_model.mask if neighbourhood is None else neighbourhood
    object_mask = None if neighbourhood is None else problem.goal.object_mask
    estimator = RoiGradientEstimator(problem, margin_loss, object_mask)
    if not torch.equal(initial_image, problem.original):
        estimator.measure_logit_offset()

    # The iterate stays fractional so that small steps accumulate, but the model sees it rounded.
    iterate = initial_image
    for index in range(iterations):
        step, gradient = estimator.compute_gradient(index, iterate.round())
        score = problem.score_step(step)
        has_converged = margin_loss.has_converged(score)
        if has_converged and estimator.roi.is_full_image:
            step = problem.rescore_step(step)
            reference_score = problem.score_step(step)
            if reference_score["fooled"] and margin_loss.has_converged(reference_score):
                yield step
                return
        yield step
        remaining = 0 if score["fooled"] else 1 - problem.goal.compute_progress(score)
        iterate = optimizer.take_step(index, iterate, gradient, update_mask, remaining)
        margin_loss.update_weights()
        tenths = index / max(1, iterations / 10)
        is_behind = tenths >= 2 and remaining > MAX_REMAINING_FRACTION * 2 ** (2 - tenths)
        is_stalled = remaining > 0 and index >= max(MIN_STALL_ITERATIONS, iterations // 3)
        is_final_phase = iterations - index - 1 <= int(FULL_IMAGE_FRACTION * iterations)
        if is_stalled or is_behind:
            update_mask = threat_model.mask
        if has_converged or is_stalled or is_final_phase:
            estimator.roi = FULL_IMAGE
    yield problem.build_final_step(iterations, iterate, margin_loss.compute_loss)


def run_precise(problem: AttackProblem) -> Iterator[AttackStep]:
    """Minimise a reweighted margin loss within ε by projected Adam, starting near the object."""
    config = LOCAL_GOAL_HYPERPARAMETERS if problem.goal.is_local else Hyperparameters()
    return run_projected_adam(problem, problem.get_initial_image(), problem.threat_model, config)
