"""Sparse-RS (Croce et al. 2022, arXiv 2006.12834)."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels

# The swapped fraction of the pixels takes the next divisor at each of these fractions of `tries`.
MILESTONES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
DIVISORS = (2, 4, 5, 6, 8, 10, 12, 15, 20)


def run_sparse_rs(problem: AttackProblem) -> Iterator[AttackStep]:
    """Random search over sets of `options.pixels` pixels, coloured with corners of the colour cube.

    Each trial resamples a decreasing fraction of the set, and is accepted if it lowers the loss.
    """
    rng = problem.rng
    tries = problem.options.tries
    objective = problem.compute_search_loss
    initial_fraction = 0.1 if problem.get_target(problem.device).targeted else 0.3
    channels = problem.original.shape[1]

    # The first `pixel_count` entries are the perturbed positions. Swapping keeps them distinct.
    pool = rng.permutation(problem.candidate_positions)
    pixel_count = min(problem.options.pixels, len(pool))
    unused_count = len(pool) - pixel_count
    colours = 255 * rng.integers(2, size=(pixel_count, channels))
    image = set_pixels(problem.original, pool[:pixel_count], colours)
    best_step = problem.query_step(image, objective)
    yield best_step
    for index in range(1, tries):
        divisor = DIVISORS[bisect(MILESTONES, index / tries)]
        swap_count = max(1, int(pixel_count * initial_fraction / divisor))
        removed = rng.choice(pixel_count, swap_count, replace=False)
        added = removed
        if unused_count >= swap_count:
            added = pixel_count + rng.choice(unused_count, swap_count, replace=False)
        positions = pool[:pixel_count].copy()
        positions[removed] = pool[added]
        trial_colours = colours.copy()
        trial_colours[removed] = 255 * rng.integers(2, size=(swap_count, channels))
        image = set_pixels(problem.original, positions, trial_colours)
        trial = problem.query_step(image, objective)
        is_accepted = trial.loss < best_step.loss
        if is_accepted:
            best_step, colours = trial, trial_colours
            pool[np.r_[removed, added]] = pool[np.r_[added, removed]]
        yield replace(best_step, index=trial.index, is_repeat=not is_accepted)
