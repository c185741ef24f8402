"""Square Attack under L∞ (Andriushchenko et al. 2020, arXiv 1912.00049)."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from advdemo.core.problem import AttackProblem, AttackStep

INITIAL_AREA_FRACTION = 0.05
# The square's area is halved at each of these fractions of `tries`.
MILESTONES = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
MAX_RESAMPLE_ATTEMPTS = 10


def _build_centred_slice(centre: int, side: int, axis_length: int) -> slice:
    """Return a slice of `side` indices around `centre`, shifted to lie within the axis."""
    start = max(0, min(centre - side // 2, axis_length - side))
    return slice(start, start + side)


def run_square(problem: AttackProblem) -> Iterator[AttackStep]:
    """Random search from vertical ±ε stripes: set a square to ±ε, and keep it if the loss falls.

    The squares shrink over the run.
    """
    rng = problem.rng
    tries = problem.options.tries
    positions = problem.candidate_positions
    objective = problem.compute_search_loss
    _, channels, height, width = problem.original.shape
    original = problem.original.cpu().numpy()
    lower_bound = problem.threat_model.project(problem.original - 255).cpu().numpy()
    upper_bound = problem.threat_model.project(problem.original + 255).cpu().numpy()

    stripes = np.where(rng.integers(2, size=(channels, 1, width)), upper_bound, lower_bound)
    is_candidate = np.isin(np.arange(height * width), positions).reshape(height, width)
    image = np.where(is_candidate, stripes, original)
    best_step = problem.query_step(problem.to_tensor(image), objective)
    clean_step = problem.build_query_step(problem.original, problem.clean_logits, objective)
    # An erasure must preserve the other predictions, so the stripes can increase its loss.
    if problem.goal.object_mask is not None and clean_step.loss < best_step.loss:
        best_step, image = clean_step, original
    yield best_step
    for index in range(1, tries):
        area = len(positions) * INITIAL_AREA_FRACTION / 2 ** bisect_left(MILESTONES, index / tries)
        side = max(1, round(area**0.5))
        y, x = divmod(int(rng.choice(positions)), width)
        square = ..., _build_centred_slice(y, side, height), _build_centred_slice(x, side, width)
        trial_image = image.copy()
        # Signs that leave the image unchanged would waste a query.
        for _ in range(MAX_RESAMPLE_ATTEMPTS):
            is_positive = rng.integers(2, size=(channels, 1, 1))
            trial_image[square] = np.where(is_positive, upper_bound[square], lower_bound[square])
            if not np.array_equal(trial_image[square], image[square]):
                break
        trial = problem.query_step(problem.to_tensor(trial_image), objective)
        is_accepted = trial.loss < best_step.loss
        if is_accepted:
            best_step, image = trial, trial_image
        yield replace(best_step, index=trial.index, is_repeat=not is_accepted)
