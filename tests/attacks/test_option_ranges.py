"""Every method runs at both ends of the range of each option that it reads."""

import math

import numpy as np
import pytest

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.core.options import get_option_metadata
from advdemo.tasks.registry import TASKS
from tests.support.networks import IMAGE, SIDE, build_tiny_model, get_goal_options, list_methods

MAX_STEP_COUNT = 12
BASE_OPTIONS = {"iterations": 3, "tries": 8}
# A placement's centre is in the image, or else it is rejected.
PLACEMENT_EXTREMES = [(0, 0, 2, -360), (SIDE, SIDE, 10_000, 360)]
EXPECTED_REJECTIONS = {
    ("bim", "alpha", 0.01): "cannot move a pixel",
    ("pgd", "alpha", 0.01): "cannot move a pixel",
    ("one-pixel", "pixels", 100_000): "changes 1 to 5 pixels",
}


def get_extreme_values(option):
    if option == "place":
        return PLACEMENT_EXTREMES
    metadata = get_option_metadata(option)
    return [metadata[bound] for bound in ("ge", "le") if bound in metadata]


CASES = [
    (task, method, option, value)
    for task in TASKS
    for method in list_methods(task)
    for option in (*ATTACKS[method].options, "stop_at")
    for value in get_extreme_values(option)
]


def run_attack(task, method, **options):
    options = {**BASE_OPTIONS, **get_goal_options(task), "method": method, **options}
    return advdemo.attack(
        IMAGE, build_tiny_model(task), progress=lambda step, _: step >= MAX_STEP_COUNT, **options
    )


@pytest.mark.parametrize(("task", "method", "option", "value"), CASES, ids=str)
def test_attack_returns_scored_result_at_option_bound(task, method, option, value):
    if message := EXPECTED_REJECTIONS.get((method, option, value)):
        with pytest.raises(advdemo.InputError, match=message):
            run_attack(task, method, **{option: value})
        return
    result = run_attack(task, method, **{option: value})
    options = result.recipe.to_dict()
    assert result.ending != "not-finite"
    assert all(math.isfinite(metric) for metric in result.metrics.values())
    assert result.score == result.goal.compute_score(
        advdemo.predict(result.adversarial, build_tiny_model(task)).logits
    )
    assert np.abs(result.perturbation).max() <= options.get("epsilon", 255)
    assert result.metrics["pixels_changed"] <= options.get("pixels", SIDE**2)
    assert "gradient is zero" not in result.remarks


GRADIENT_METHODS = [
    method for method in list_methods("classification") if "iterations" in ATTACKS[method].options
]


@pytest.mark.parametrize("iterations", [1, 2])
@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_attack_lowers_predicted_class_probability_in_few_iterations(method, iterations):
    result = run_attack("classification", method, iterations=iterations)
    label = result.before.labels.item()
    assert result.after.shares[label] < 0.99 * result.before.shares[label]
