"""Random Incremental Single Pixel Perturbations (RISPP), from Jean Vitor's blog post."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels


def _generate_proposals(problem: AttackProblem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield random (flat positions, colours) of `pixels_per_try` pixels, indefinitely."""
    pixel_count = problem.options.pixels_per_try
    while True:
        indices = problem.rng.integers(len(problem.candidate_positions), size=pixel_count)
        colours = problem.rng.integers(256, size=(pixel_count, problem.original.shape[1]))
        yield problem.candidate_positions[indices], colours


def run_rispp(problem: AttackProblem) -> Iterator[AttackStep]:
    """Give random pixels random colours, and accept each trial only if it lowers the loss."""
    problem.extra_metrics["tries_kept"] = 0
    best_step = problem.build_query_step(problem.original, problem.clean_logits)
    yield best_step
    get_prefetched_logits = None
    proposal_pairs = pairwise(_generate_proposals(problem))
    for proposal, next_proposal in islice(proposal_pairs, problem.options.tries):
        if get_prefetched_logits is None:
            # About half of the trials are rejected, and then this image is the next trial.
            next_image = set_pixels(best_step.image, *next_proposal)
            get_prefetched_logits = problem.oracle.prefetch(next_image)
            trial = problem.query_step(set_pixels(best_step.image, *proposal))
        else:
            trial = problem.build_query_step(next_image, get_prefetched_logits())
            get_prefetched_logits = None
        is_accepted = trial.loss < best_step.loss
        if is_accepted:
            best_step = trial
            get_prefetched_logits = None
            problem.extra_metrics["tries_kept"] += 1
        yield replace(best_step, index=trial.index, is_repeat=not is_accepted)
