"""The one-pixel attack (Su et al. 2019, arXiv 1710.08864)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.tensors import set_pixels

MAX_POPULATION_SIZE = 400
MIN_GENERATIONS = 25
MUTATION_FACTOR = 0.5


def run_one_pixel(problem: AttackProblem) -> Iterator[AttackStep]:
    """Search the positions and colours of a few pixels by differential evolution.

    There is no crossover, as in the paper. SciPy's implementation cannot yield between queries.
    """
    rng = problem.rng
    tries = problem.options.tries
    population_size = int(np.clip(tries // MIN_GENERATIONS, 4, MAX_POPULATION_SIZE))
    positions = problem.candidate_positions
    coordinates = np.column_stack(np.unravel_index(positions, problem.threat_model.mask.shape))
    coordinate_tree = KDTree(coordinates)

    # An individual has one row of (y, x, *colour) per pixel.
    shape = (population_size, problem.options.pixels)
    initial_coordinates = rng.choice(coordinates, shape)
    initial_colours = rng.normal(128, 127, (*shape, problem.original.shape[1])).clip(0, 255)
    population = np.concatenate([initial_coordinates, initial_colours], axis=2)
    losses = np.full(population_size, np.inf)
    best_step = None
    for index in range(tries):
        parent_index = index % population_size
        child = population[parent_index].copy()
        if index >= population_size:
            base, first, second = population[rng.choice(population_size, 3, replace=False)]
            child = base + MUTATION_FACTOR * (first - second)
        _, nearest = coordinate_tree.query(child[:, :2])
        child[:, :2] = coordinates[nearest]
        child[:, 2:] = child[:, 2:].clip(0, 255)
        image = set_pixels(problem.original, positions[nearest], child[:, 2:].round())
        trial = problem.query_step(image)
        if trial.loss < losses[parent_index]:
            population[parent_index] = child
            losses[parent_index] = trial.loss
        if best_step is None or trial.loss < best_step.loss:
            best_step = trial
        yield replace(best_step, index=trial.index, is_repeat=best_step is not trial)
