"""The entry point of `fewest-pixels`, and its greedy search for classifiers.

Recolouring a pixel is no small change, so the gradient only selects candidates, and queries decide.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from advdemo.attacks.fewest_pixels.candidates import (
    PixelCandidateRanker,
    find_changed_positions,
    restore_pixels,
)
from advdemo.attacks.fewest_pixels.grouped_search import search_pixel_groups
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels

DEFAULT_CANDIDATE_COUNT = 12
MAX_CANDIDATE_COUNT = 400
REMOVAL_CANDIDATE_COUNT = 4
# Of the best candidate's gain. A candidate below it is added only if the search is behind schedule.
MIN_RELATIVE_GAIN = 0.5
# The search aims to fool the model within this fraction of the iterations.
GROWTH_PHASE_FRACTION = 0.7


class _GreedyPixelSearch:
    """Adds pixels to `current_step` and removes them, querying each change on its own.

    Methods that add yield None after each query, so that a run can be paused or stopped.
    """

    def __init__(self, problem: AttackProblem) -> None:
        self._problem = problem
        self._ranker = PixelCandidateRanker(problem)
        self._gains: dict[int, float] = {}
        """The last measured loss decrease due to each perturbed position."""
        self._candidate_count = DEFAULT_CANDIDATE_COUNT
        self.current_step = problem.build_query_step(
            problem.original, problem.clean_logits, problem.compute_margin
        )

    def _query_with_pixel(self, position: int, colour: np.ndarray) -> AttackStep:
        """Return the step for the current image with one pixel recoloured, without accepting it."""
        image = set_pixels(self.current_step.image, np.array([position]), colour[None])
        return self._problem.query_step(image, self._problem.compute_margin)

    def _find_improving_candidates(
        self, count: int
    ) -> Generator[None, None, list[tuple[AttackStep, int, np.ndarray]]]:
        """Query `count` candidates; return (step, position, colour) of those that lower the loss.

        The list is sorted by increasing loss.
        """
        problem = self._problem
        image = self.current_step.image
        gradient = problem.oracle.compute_gradient(image, problem.compute_margin).gradient
        positions, colours = self._ranker.select_candidates(image, gradient, count)
        candidates = []
        for position, colour in zip(positions, colours, strict=True):
            trial = self._query_with_pixel(position, colour)
            if trial.loss < self.current_step.loss:
                candidates.append((trial, position, colour))
            else:
                self._ranker.penalize_position(position)
            yield
        return sorted(candidates, key=lambda candidate: candidate[0].loss)

    def _accept_trial(self, trial: AttackStep, position: int) -> None:
        """Make `trial` the current step, and record the loss decrease as `position`'s gain."""
        self._gains[position] = self.current_step.loss - trial.loss
        self.current_step = trial

    def add_best_pixel(self) -> Iterator[None]:
        """Add the candidate pixel that lowers the loss most, if any lowers it."""
        candidates = yield from self._find_improving_candidates(DEFAULT_CANDIDATE_COUNT)
        if candidates:
            trial, position, _ = candidates[0]
            self._accept_trial(trial, position)

    def add_pixels(self, remaining_rounds: float) -> Iterator[None]:
        """Add the high-gain candidates, and more if needed to reach loss 0 in `remaining_rounds`.

        If that schedule is missed, the next call queries more candidates.
        """
        initial_loss = self.current_step.loss
        scheduled_loss = initial_loss - initial_loss / remaining_rounds
        candidates = yield from self._find_improving_candidates(self._candidate_count)
        for index, (single_trial, position, colour) in enumerate(candidates):
            best_gain = initial_loss - candidates[0][0].loss
            is_minor = initial_loss - single_trial.loss < MIN_RELATIVE_GAIN * best_gain
            if self.current_step.loss < 0 or (is_minor and self.current_step.loss < scheduled_loss):
                break
            trial = self._query_with_pixel(position, colour) if index else single_trial
            if trial.loss < self.current_step.loss:
                self._accept_trial(trial, position)
            yield
        if self.current_step.loss > scheduled_loss:
            self._candidate_count = min(MAX_CANDIDATE_COUNT, 3 * self._candidate_count // 2)

    def remove_weakest_pixel(self) -> None:
        """Restore whichever of the lowest-gain pixels increases the loss least when restored."""
        problem = self._problem
        trials = {}
        for position in sorted(self._gains, key=self._gains.__getitem__)[:REMOVAL_CANDIDATE_COUNT]:
            image = restore_pixels(problem, self.current_step.image, np.array([position]))
            trials[position] = problem.query_step(image, problem.compute_margin)
            self._gains[position] = trials[position].loss - self.current_step.loss
        weakest_position = min(trials, key=self._gains.__getitem__)
        del self._gains[weakest_position]
        self.current_step = trials[weakest_position]


def _search_single_pixels(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Add pixels until the classifier is fooled, then swap one per iteration to need fewer."""
    iterations = problem.options.iterations
    search = _GreedyPixelSearch(problem)
    best_step: AttackStep | None = None
    best_pixel_count = np.inf
    yield replace(search.current_step, rank=(1, search.current_step.loss))
    for index in range(1, iterations + 1):
        if best_step:
            yield from search.add_best_pixel()
        else:
            yield from search.add_pixels(max(1, GROWTH_PHASE_FRACTION * iterations - index))
        # Remove pixels until the image has fewer than the best step, and is not adversarial.
        while True:
            step = search.current_step
            pixel_count = len(find_changed_positions(problem, step.image))
            if pixel_count < best_pixel_count:
                if step.loss >= 0 or not problem.is_adversarial(step):
                    break
                best_step, best_pixel_count = replace(step, rank=(0, pixel_count)), pixel_count
            search.remove_weakest_pixel()
        yield replace(best_step or replace(step, rank=(1, step.loss)), index=index)
        if best_pixel_count == 1:
            return


def run_fewest_pixels(problem: AttackProblem) -> Iterator[AttackStep | None]:
    """Minimise the L0 norm: add pixels that the gradient selects until fooled, then prune them.

    Pixels change one at a time for a classifier, and in groups for a segmenter or a detector.
    """
    if problem.goal.is_single_decision:
        return _search_single_pixels(problem)
    return search_pixel_groups(problem)
