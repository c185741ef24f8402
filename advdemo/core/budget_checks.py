"""Checks on adversarial images from external code, which may be unrounded or over budget."""

import torch
from torch import Tensor

from advdemo.core.goal import Goal
from advdemo.errors import InputError
from advdemo.imaging.arrays import ROUNDING_TOLERANCE
from advdemo.models.model import Model

# Metric keys.
BEFORE_ROUNDING = "fooled_before_rounding"
BEFORE_RESIZING = "linf_before_resizing"


class BudgetViolationError(InputError):
    """An attack exceeded its budget. The input image is not at fault."""


def compute_linf_distance(levels: Tensor, original: Tensor) -> float:
    return (levels - original).abs().max().item()


def check_epsilon(distance: float, epsilon: int, subject: str, remedy: str) -> None:
    """Raise BudgetViolationError if the L∞ `distance` exceeds `epsilon`, both in levels of 0–255.

    The message starts with `subject` and ends with `remedy`.
    """
    if distance > epsilon + ROUNDING_TOLERANCE:
        raise BudgetViolationError(
            f"{subject} moves a value by {round(distance, 2):g} levels of 255, "
            f"which exceeds ε = {epsilon} by {round(distance - epsilon, 2):g}; {remedy}."
        )


@torch.no_grad()
def score_before_rounding(levels: Tensor, model: Model, goal: Goal) -> dict[str, bool]:
    """Return {BEFORE_ROUNDING: whether the unrounded image meets `goal`}; {} if it is integral."""
    if compute_linf_distance(levels, levels.round()) <= ROUNDING_TOLERANCE:
        return {}
    return {BEFORE_ROUNDING: bool(goal.compute_score(model(levels.cpu() / 255))["fooled"])}
