"""Building an attack's threat model and AttackProblem from a sample and a config."""

from dataclasses import replace

import torch

from advdemo.core.goal import Goal
from advdemo.core.oracle import ModelOracle
from advdemo.core.problem import AttackProblem
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_levels
from advdemo.core.threat_models import ThreatModel
from advdemo.core.threat_registry import get_threat_model_class
from advdemo.defences.bpda import DefendedOracle
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.models.acceleration.engine import select_engine
from advdemo.runner.config import AttackConfig


def build_threat_model(
    sample: Sample, config: AttackConfig, goal: Goal, device: torch.device | str = "cpu"
) -> ThreatModel:
    """Return the method's threat model around the original, with its budget and allowed mask."""
    budget = config.attack_spec.budget
    threat_model_class = get_threat_model_class(budget.threat_model)
    original = to_levels(sample.original, sample.model.channels)
    mask = torch.from_numpy(threat_model_class.build_mask(sample.size, config, goal.object_mask))
    return threat_model_class(original.to(device), mask.to(device), budget.get_limit(config))


def is_within_budget(image: Pixels, sample: Sample, config: AttackConfig, goal: Goal) -> bool:
    """Return whether `image` has the original's shape and satisfies the config's threat model."""
    if image.shape != sample.original.shape:
        return False
    levels = to_levels(image, sample.model.channels)
    return build_threat_model(sample, config, goal).is_within_budget(levels)


def build_undefended_problem(
    sample: Sample, config: AttackConfig, oracle_class: type[ModelOracle] = ModelOracle
) -> AttackProblem:
    """Return the AttackProblem for a config from `resolve_for_sample`, ignoring its defence.

    Raises InputError for an invalid goal or options. It runs no model, so it is a cheap validation.
    """
    spec = config.attack_spec
    spec.check_options(config)
    goal = sample.task.build_goal(sample, config)
    step_count = spec.steps.get_count(config)
    if spec.steps.uses_gradients:
        engine = select_engine(sample.model, gradient_calls=step_count)
    else:
        engine = select_engine(sample.model, queries=step_count)
    oracle = oracle_class(engine)
    threat_model = build_threat_model(sample, config, goal, oracle.device)
    return AttackProblem(sample, config.get_declared_options(), goal, threat_model, oracle)


def wrap_with_defence(problem: AttackProblem, config: AttackConfig) -> AttackProblem:
    """Return `problem` with the config's defence in front of the model, or unchanged if none.

    The goal is rebuilt from the prediction for the transformed original; InputError if that fails.
    """
    defence = config.defence
    if not defence:
        return problem
    sample = problem.sample
    oracle = DefendedOracle(problem.oracle, defence, config.seed)
    transformed = sample.with_image(oracle.apply_defence(sample.original))
    defended_sample = replace(transformed, original=sample.original)
    try:
        goal = sample.task.build_goal(defended_sample, config.resolve_for_sample(defended_sample))
    except InputError as error:
        raise InputError(f"After {defence.description}, even with no attack: {error}") from None
    goal = replace(goal, undefended_prediction=sample.prediction)
    return AttackProblem(defended_sample, problem.options, goal, problem.threat_model, oracle)


def build_problem(sample: Sample, config: AttackConfig) -> AttackProblem:
    """Resolve `config` for `sample` and return the AttackProblem, including any defence."""
    problem = build_undefended_problem(sample, config.resolve_for_sample(sample))
    return wrap_with_defence(problem, config)
