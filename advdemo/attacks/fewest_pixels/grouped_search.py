"""`fewest-pixels` for a segmenter or a detector.

There a query costs half a gradient and hundreds of pixels are needed, so they change in groups.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from advdemo.attacks.fewest_pixels.candidates import (
    PixelCandidateRanker,
    find_changed_positions,
    get_pixel_values,
    restore_pixels,
)
from advdemo.core.margin_losses import INITIAL_WEIGHT
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels

INITIAL_GROUP_SIZE = 40
# Fractions of the perturbed pixels.
GROWTH_FRACTION = 0.8
SWAP_FRACTION = 0.03
MAX_HARMFUL_FRACTION = 0.1
INITIAL_PRUNE_FRACTION = 0.15
LATER_PRUNE_FRACTION = 0.08
# In levels. A corner of the colour cube is a good initial colour, but seldom the best.
COLOUR_STEP_SIZE = 70
MIN_FAILURE_LIMIT = 4


class _PixelCountSchedule:
    """Grows the number of perturbed pixels until the model is fooled, and then reduces it."""

    def __init__(self) -> None:
        self.failure_count = 0
        """Consecutive failures since the last success."""
        self._last_success_count = 0
        self._prune_fraction = INITIAL_PRUNE_FRACTION
        self._min_remaining = np.inf

    def update_counts(self, gains: np.ndarray, remaining: float) -> tuple[int, int]:
        """Record a step's outcome, and return how many pixels to remove and to add for the next.

        `gains` has each perturbed pixel's estimated loss decrease. `remaining` is the fraction of
        the goal that is left, 0 if the model is fooled.
        """
        pixel_count = len(gains)
        swap_count = max(2, int(SWAP_FRACTION * pixel_count))
        if not remaining:
            self._last_success_count = pixel_count
            self.failure_count = 0
        elif self._last_success_count:
            self._prune_fraction = LATER_PRUNE_FRACTION
            self.failure_count += 1
        else:
            has_regressed = self._min_remaining < remaining < 0.5
            self._min_remaining = min(self._min_remaining, remaining)
            growth = max(
                2, INITIAL_GROUP_SIZE * remaining, GROWTH_FRACTION * remaining**0.5 * pixel_count
            )
            harmful_count = min(int((gains < 0).sum()), int(MAX_HARMFUL_FRACTION * pixel_count))
            return harmful_count, harmful_count + (swap_count if has_regressed else int(growth))
        add_count = swap_count if remaining else 0
        target_count = int((1 - self._prune_fraction) * self._last_success_count)
        return max(0, pixel_count + add_count - target_count), add_count


def _update_colours(image: Tensor, gradient: Tensor, positions: np.ndarray) -> Tensor:
    """Return `image` after one rounded soft-sign descent step on the colours at `positions`."""
    gradients = get_pixel_values(gradient, positions)
    magnitudes = np.abs(gradients)
    mean_magnitude = magnitudes.sum() / max(1, gradients.size) + np.finfo(gradients.dtype).tiny
    update = COLOUR_STEP_SIZE * gradients / (magnitudes + mean_magnitude)
    colours = get_pixel_values(image, positions) - update
    return set_pixels(image, positions, colours.clip(0, 255).round())


def search_pixel_groups(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Add, recolour and remove groups of pixels by gradient alone, to minimise the L0 norm.

    The last step is the sparsest success that the reference model confirms.
    """
    iterations = problem.options.iterations
    margin_loss = problem.goal.build_margin_loss(problem.device, INITIAL_WEIGHT)
    ranker = PixelCandidateRanker(problem)
    schedule = _PixelCountSchedule()
    image = problem.original
    candidates = []
    for index in range(iterations):
        logits, loss, gradient = problem.oracle.compute_gradient(image, margin_loss.compute_loss)
        step = AttackStep(index, image, logits, loss.item())
        score = problem.score_step(step)
        positions = find_changed_positions(problem, image)
        # Behind a random defence, the model can be fooled by chance with no pixel changed.
        is_fooled = score["fooled"] and len(positions) > 0
        if is_fooled:
            candidates.append(image)
        rank = (1, len(positions)) if is_fooled else (2, *problem.rank_step(step))
        yield replace(step, rank=rank)
        margin_loss.update_weights()

        gains = get_pixel_values(gradient * (problem.original - image), positions).sum(axis=1)
        remaining = 0 if is_fooled else np.clip(1 - problem.goal.compute_progress(score), 0.01, 1)
        remove_count, add_count = schedule.update_counts(gains, remaining)
        if schedule.failure_count > max(MIN_FAILURE_LIMIT, iterations // 12):
            break
        image = _update_colours(image, gradient, positions)
        image = restore_pixels(problem, image, positions[np.argsort(gains)[:remove_count]])
        if add_count:
            image = set_pixels(image, *ranker.select_candidates(image, gradient, add_count))
    else:
        candidates.append(image)
    # The engine's logits can differ from the reference model's, which is too slow for every step.
    candidates.sort(key=lambda candidate: len(find_changed_positions(problem, candidate)))
    for image in candidates:
        step = problem.build_final_step(index + 1, image, margin_loss.compute_loss)
        is_fooled = problem.score_step(step)["fooled"]
        if is_fooled:
            break
        yield None
    yield replace(step, rank=(0,) if is_fooled else (2, *problem.rank_step(step)))
