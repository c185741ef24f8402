"""A search for the smallest integer L∞ budget at which the attack succeeds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from advdemo.attacks.precise import Hyperparameters, run_projected_adam
from advdemo.core.problem import AttackProblem, AttackStep

# The step size is capped because a goal that needs a large ε is hard, and large steps overshoot it.
HYPERPARAMETERS = Hyperparameters(
    initial_step_scale=6, gradient_floor=0.02, initial_weight=15, max_step_size=4
)
RATE_WINDOW_STEPS = 5
MIN_EXTRAPOLATED_PROGRESS = 0.96


def _should_stop_early(progress_history: list[float], iterations: int) -> bool:
    """Return True if progress at its recent rate would end below MIN_EXTRAPOLATED_PROGRESS.

    Progress slows over a run, so the linear extrapolation is optimistic.
    """
    if len(progress_history) <= max(2 * RATE_WINDOW_STEPS, iterations // 3):
        return False
    best_progress = max(progress_history)
    recent_gain = best_progress - max(progress_history[:-RATE_WINDOW_STEPS])
    remaining_windows = (iterations + 1 - len(progress_history)) / RATE_WINDOW_STEPS
    return best_progress + recent_gain * remaining_windows < MIN_EXTRAPOLATED_PROGRESS


def run_smallest_epsilon(problem: AttackProblem) -> Iterator[AttackStep]:
    """Run projected Adam at ε = 1, 2, 4… up to `options.epsilon` until it succeeds, then bisect.

    Each budget starts from the last image of the previous one.
    """
    max_epsilon = problem.options.epsilon
    lower_bound, upper_bound = 0, max_epsilon + 1
    step_indices = count()
    image = problem.original
    while upper_bound - lower_bound > 1:
        if upper_bound > max_epsilon:
            epsilon = min(max_epsilon, max(1, 2 * lower_bound))
        else:
            epsilon = (lower_bound + upper_bound) // 2
        threat_model = replace(problem.threat_model, budget=epsilon)
        image = threat_model.project(image)
        progress_history = []
        for step in run_projected_adam(problem, image, threat_model, HYPERPARAMETERS):
            is_fooled = problem.is_adversarial(step)
            rank = (0, epsilon) if is_fooled else (1, *problem.rank_step(step))
            yield replace(step, index=next(step_indices), rank=rank, epsilon=epsilon)
            # The largest budget never stops early, since its best step is the result.
            if problem.goal.is_local and epsilon < max_epsilon:
                progress_history.append(problem.goal.compute_progress(problem.score_step(step)))
            if is_fooled or _should_stop_early(progress_history, problem.options.iterations):
                break
        image = step.image
        if is_fooled:
            upper_bound = epsilon
        else:
            lower_bound = epsilon
