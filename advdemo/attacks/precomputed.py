"""Methods that apply a universal perturbation learned in advance, with no query or gradient."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.universal_perturbations import (
    UniversalNoise,
    UniversalPatch,
    UniversalPerturbation,
)
from advdemo.errors import InputError, match_name
from advdemo.paths import BUNDLED_PERTURBATIONS

CUSTOM_PERTURBATION_NAME = "your own"
"""The `learned` option of any unbundled perturbation. Configs are untrusted, so hold no path."""


def _load_bundled_perturbation(
    name: str | None, perturbation_type: type[UniversalPerturbation]
) -> UniversalPerturbation:
    """Load the bundled patch or noise called `name`; raise InputError if there is none."""
    if name == CUSTOM_PERTURBATION_NAME:
        raise InputError("That was made with a perturbation of your own; `apply` it again instead.")
    pattern = f"*/{perturbation_type.file_name}"
    paths = {path.parent.name: path for path in BUNDLED_PERTURBATIONS.glob(pattern)}
    name = match_name(str(name), paths, f"bundled {perturbation_type.noun}")
    with Image.open(paths[name]) as image:
        return perturbation_type.from_pixels(np.array(image))


def run_precomputed(
    perturbation: UniversalPerturbation, problem: AttackProblem
) -> Iterator[AttackStep]:
    """Yield one step: the original with `perturbation` applied, projected onto the budget."""
    # On the CPU, so that the pixels equal those that `apply` writes for a directory or a video.
    image = perturbation.apply_with_options(
        problem.original.cpu(), problem.options, problem.goal.object_mask
    )
    image = problem.threat_model.project(image.to(problem.device))
    yield problem.build_final_step(1, image, problem.compute_loss)


def run_learned_patch(problem: AttackProblem) -> Iterator[AttackStep]:
    """Paste the bundled patch that the `learned` option names, in one step."""
    patch = _load_bundled_perturbation(problem.options.learned, UniversalPatch)
    return run_precomputed(patch, problem)


def run_learned_noise(problem: AttackProblem) -> Iterator[AttackStep]:
    """Add the bundled universal noise that the `learned` option names, in one step."""
    noise = _load_bundled_perturbation(problem.options.learned, UniversalNoise)
    return run_precomputed(noise, problem)
