"""Parallel RISPP: advdemo's variant of RISPP for segmenters, with many trial pixels per query."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage
from torch import Tensor

from advdemo.core.oracle import require_finite
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels

# In pixels.
MIN_SPACING = 8
GAIN_DECAY_LENGTH = 4
# Where the loss is below this fraction of its maximum, a trial would only harm other pixels.
MIN_RELATIVE_LOSS = 0.03
OVERSAMPLING_FACTOR = 8
# Between two refreshes, the loss map is assembled from the queries of the accepted trials.
LOSS_REFRESH_INTERVAL = 5
HISTORY_DECAY = 0.9
EXPLORATION_RATE = 0.2
TINY = 1e-9


class _ColourSampler:
    """Samples corners of the colour cube, favouring those that recently lowered the loss."""

    def __init__(self, channels: int) -> None:
        """Start with equal weights for all 2 ** `channels` corners."""
        self.colours = np.array(list(product((0, 255), repeat=channels)))
        self._gain_sums = np.zeros(len(self.colours))
        self._use_counts = np.ones(len(self.colours))

    def sample_indices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` random indices into `colours`, weighted by squared mean gain."""
        weights = (self._gain_sums / (self._use_counts + TINY) + TINY) ** 2
        probabilities = (1 - EXPLORATION_RATE) * weights / weights.sum()
        probabilities += EXPLORATION_RATE / len(weights)
        return rng.choice(len(probabilities), count, p=probabilities)

    def record_gains(self, indices: np.ndarray, gains: np.ndarray) -> None:
        """Add each trial's loss decrease to the decaying statistics of its colour."""
        relative_gains = gains.clip(0) / (np.abs(gains).mean() + TINY)
        new_gains = np.bincount(indices, relative_gains, minlength=len(self.colours))
        new_uses = np.bincount(indices, minlength=len(self.colours))
        self._gain_sums = HISTORY_DECAY * self._gain_sums + new_gains
        self._use_counts = HISTORY_DECAY * self._use_counts + new_uses


def _sample_spaced_positions(problem: AttackProblem, loss_map: np.ndarray) -> np.ndarray:
    """Return random flat pixel indices at least MIN_SPACING apart, weighted by the local loss."""
    local_losses = ndimage.uniform_filter(loss_map, MIN_SPACING + 1).ravel()
    weights = local_losses[problem.candidate_positions].clip(TINY)
    is_eligible = weights >= MIN_RELATIVE_LOSS * weights.max()
    order = np.argsort(problem.rng.exponential(size=is_eligible.sum()) / weights[is_eligible])
    sample_count = 1 + OVERSAMPLING_FACTOR * len(order) // MIN_SPACING**2
    positions = []
    is_free = np.ones(loss_map.shape, bool)
    for position in problem.candidate_positions[is_eligible][order[:sample_count]]:
        if is_free.flat[position]:
            positions.append(position)
            y, x = divmod(position, loss_map.shape[1])
            top, left = max(0, y - MIN_SPACING + 1), max(0, x - MIN_SPACING + 1)
            is_free[top : y + MIN_SPACING, left : x + MIN_SPACING] = False
    return np.array(positions)


def _attribute_gains(
    positions: np.ndarray, loss_decrease: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Attribute each pixel's loss decrease to the nearest of `positions`, weighted by distance.

    Returns the total gain of each position, and an H×W map of the nearest position's index.
    """
    trial_indices = np.full(loss_decrease.shape, -1)
    trial_indices.flat[positions] = np.arange(len(positions))
    distances, coordinates = ndimage.distance_transform_edt(trial_indices < 0, return_indices=True)
    nearest_trials = trial_indices[*coordinates]
    weighted_decrease = loss_decrease * np.exp(-distances / GAIN_DECAY_LENGTH)
    return np.bincount(nearest_trials.ravel(), weighted_decrease.ravel()), nearest_trials


def run_parallel_rispp(problem: AttackProblem) -> Iterator[AttackStep]:
    """Recolour many spaced pixels per query, and keep each one around which the loss decreased.

    This works because a pixel affects a segmenter's output mostly in its neighbourhood.
    """
    compute_pixel_losses = problem.goal.build_pixel_losses(problem.device)
    sampler = _ColourSampler(problem.original.shape[1])

    def build_step(index: int, image: Tensor, logits: Tensor) -> tuple[AttackStep, np.ndarray]:
        """Return the step for `image`, and its H×W map of losses."""
        losses = compute_pixel_losses(logits)[0]
        return AttackStep(index, image, logits, require_finite(losses.mean())), losses.cpu().numpy()

    image = problem.original
    step, loss_map = build_step(0, image, problem.clean_logits)
    yield step
    for index in range(1, problem.options.tries + 1):
        if index % LOSS_REFRESH_INTERVAL == 0:
            step, loss_map = build_step(index, image, problem.oracle.query(image))
            yield step
            continue
        positions = _sample_spaced_positions(problem, loss_map)
        colour_indices = sampler.sample_indices(problem.rng, len(positions))
        colours = sampler.colours[colour_indices]
        trial_image = set_pixels(image, positions, colours)
        step, trial_loss_map = build_step(index, trial_image, problem.oracle.query(trial_image))
        yield step
        gains, nearest_trials = _attribute_gains(positions, loss_map - trial_loss_map)
        sampler.record_gains(colour_indices, gains)
        is_accepted = gains > 0
        image = set_pixels(image, positions[is_accepted], colours[is_accepted])
        loss_map = np.where(is_accepted[nearest_trials], trial_loss_map, loss_map)
