"""Applying a learned perturbation to one image."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from advdemo.attacks.precomputed import CUSTOM_PERTURBATION_NAME, run_precomputed
from advdemo.core.options import GOAL_OPTIONS
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_levels, to_pixels
from advdemo.errors import InputError, match_name
from advdemo.imaging.io import Mask, Pixels
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord
from advdemo.universal.artifact import LearnedPerturbation
from advdemo.universal.config import APPLY_OPTIONS


def build_apply_config(learned: LearnedPerturbation, options: Mapping[str, Any]) -> AttackConfig:
    """Return the config that applies `learned`: its training model and goal, updated by `options`.

    Raises InputError for an unknown option, or one that this perturbation type does not use.
    """
    overrides = {
        match_name(name, APPLY_OPTIONS, "option of apply"): value
        for name, value in options.items()
        if value is not None
    }
    defaults = learned.options
    if overrides.keys() & {"erase", "target", "at"}:
        defaults = {name: value for name, value in defaults.items() if name not in GOAL_OPTIONS}
    config = AttackConfig.parse(
        {**defaults, **overrides, "learned": learned.bundled_as or CUSTOM_PERTURBATION_NAME}
    )
    if unused := config.list_unused_options():
        raise InputError(f"This {learned.perturbation.noun} takes no {unused[0]}; leave it out.")
    return config


def perturb_image(
    learned: LearnedPerturbation,
    sample: Sample,
    config: AttackConfig,
    object_mask: Mask | None = None,
) -> Pixels:
    """Return the sample's image with `learned` applied, without running the model.

    If `config.place` is None, a patch is centred on `object_mask`, or else on the image.
    """
    image = to_levels(sample.original, sample.model.channels)
    return to_pixels(learned.perturbation.apply_with_options(image, config, object_mask))


def clear_goal_options(config: AttackConfig) -> AttackConfig:
    """Return a copy of `config` with the goal options reset, which makes it untargeted."""
    return config.model_copy(update={**dict.fromkeys(GOAL_OPTIONS), "confine": False})


def get_goal_error(sample: Sample, config: AttackConfig) -> str | None:
    """Return why the goal does not apply to `sample` (e.g. nothing to erase), or else None."""
    try:
        sample.task.build_goal(sample, config.resolve_for_sample(sample))
    except InputError as error:
        return str(error).partition(";")[0]
    return None


def apply_and_score(
    learned: LearnedPerturbation, sample: Sample, config: AttackConfig
) -> AttackRecord:
    """Apply `learned` to `sample` and return the scored record.

    If the goal is the one it was trained for and does not apply to `sample`, the result is scored
    as untargeted, with a note. Any other inapplicable goal raises InputError.
    """
    config = config.resolve_for_sample(sample)
    notes: tuple[str, ...] = ()
    is_training_goal = all(
        value in (learned.options.get(name), False)
        for name, value in config
        if name in GOAL_OPTIONS
    )
    if is_training_goal and (goal_error := get_goal_error(sample, config)):
        config = clear_goal_options(config)
        notes = (f"{goal_error}, so this tells only what else changed.",)
    attack = partial(run_precomputed, learned.perturbation)
    return replace(AttackRun(sample, config, attack).run_to_completion(), notes=notes)
