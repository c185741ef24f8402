"""Invariants of every registered attack, on every task."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.core.losses import LOSSES
from advdemo.core.tensors import to_levels
from advdemo.defences.registry import DEFENCES
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_problem
from advdemo.runner.record import MAX_SNAPSHOTS
from advdemo.tasks.registry import TASKS
from tests.support.networks import (
    IMAGE,
    NORMALIZATION,
    build_frozen_model,
    build_tiny_model,
    get_goal_options,
    list_methods,
)
from tests.support.paths import CAT
from tests.support.predictions import measure_erasure, predict_labels

BASE_OPTIONS = {"iterations": 5, "tries": 30, "epsilon": 8, "alpha": 2, "pixels_per_try": 3}
# These methods use neither queries nor gradients.
MODEL_FREE_METHODS = ("noise", "learned-patch", "learned-noise")


@pytest.fixture(params=TASKS)
def task(request):
    return request.param


@pytest.fixture(params=ATTACKS)
def attack(request, task):
    """Return a function that runs one method on one task's tiny model."""
    if request.param not in list_methods(task):
        pytest.skip("The method is not defined for this task")

    def run_attack(**options):
        options = {**BASE_OPTIONS, **get_goal_options(task), "method": request.param, **options}
        return advdemo.attack(IMAGE, build_tiny_model(task), **options)

    run_attack.spec = ATTACKS[request.param]
    return run_attack


def test_attack_metrics_match_8_bit_image_and_are_reproducible(attack, task):
    result = attack()
    metrics = result.metrics
    perturbation = result.adversarial.astype(int) - IMAGE
    assert result.adversarial.dtype == np.uint8
    assert metrics["linf"] == np.abs(perturbation).max() > 0
    assert metrics["l2"] == pytest.approx(np.sqrt((perturbation**2).sum()))
    assert metrics["pixels_changed"] == perturbation.any(axis=2).sum()
    assert metrics["linf"] <= result.recipe.to_dict().get("epsilon", 255)
    assert metrics["pixels_changed"] <= result.recipe.to_dict().get("pixels", perturbation.size)
    prediction = advdemo.predict(result.adversarial, build_tiny_model(task))
    assert prediction.classes == result.after.classes
    assert result.score == result.goal.compute_score(prediction.logits)
    assert (attack().adversarial == result.adversarial).all()


def test_attack_ignores_undeclared_options(attack):
    non_default = {
        "loss": "cospgd",
        "random_start": True,
        "seed": 7,
        "alpha": 9,
        "epsilon": 1,
        "pixels": 2,
    }
    baseline = attack()
    result = attack(
        **{name: non_default[name] for name in non_default.keys() - attack.spec.options}
    )
    assert baseline.perturbation.any()
    assert np.array_equal(baseline.adversarial, result.adversarial)
    assert baseline.history[-1].loss == result.history[-1].loss


def test_attack_makes_progress_toward_goal(attack, task):
    result = attack(pixels=1, tries=150)
    problem = build_problem(
        result.sample, AttackConfig.parse({**get_goal_options(task), "loss": "cross-entropy"})
    )
    loss_before, loss_after = (
        problem.compute_loss(build_tiny_model(task)(to_levels(image) / 255))
        for image in (IMAGE, result.adversarial)
    )
    has_progressed = loss_after < loss_before or result.goal.compute_progress(result.score) > 0.05
    assert has_progressed or result.recipe.method in MODEL_FREE_METHODS


def test_attack_changes_no_pixel_outside_brush(attack):
    rows, columns = attack(brush=[[7, 12, 10]]).perturbation.any(axis=2).nonzero()
    assert len(rows) > 0
    assert np.hypot(rows - 10, columns - 12).max() <= 8


def test_stopped_attack_returns_scored_result(attack, task):
    result = attack(progress=lambda *_: True, stop_when_fooled=False)
    assert result.ending == "stopped"
    assert result.metrics["gradient_calls"] + result.metrics["queries"] <= 1
    assert (
        result.after.classes == advdemo.predict(result.adversarial, build_tiny_model(task)).classes
    )


@pytest.mark.parametrize("step", [0, 1, 3])
def test_stopped_attack_config_reproduces_result(attack, task, step):
    stopped = attack(progress=lambda step_count, _: step_count >= step)
    replayed = advdemo.attack(IMAGE, **stopped.recipe.to_dict() | {"model": build_tiny_model(task)})
    assert (replayed.steps, replayed.ending) == (stopped.steps, stopped.ending)
    assert np.array_equal(replayed.adversarial, stopped.adversarial)


def test_attack_result_is_unchanged_by_inference_mode(attack):
    with torch.inference_mode():
        result = attack()
    assert result.perturbation.any()
    assert np.array_equal(result.adversarial, attack().adversarial)


@pytest.mark.parametrize("defence", DEFENCES)
def test_attack_makes_progress_through_defence(attack, defence, task):
    mild_strengths = {
        "jpeg": 98,
        "resize": 90,
        "blur": 0.3,
        "bits": 7,
        "noise": 1,
        "dead-pixels": 0.1,
    }
    result = attack(against=f"{defence}:{mild_strengths.get(defence, '')}", tries=40, pixels=1)
    (row,) = advdemo.survive(result, result.recipe.against)
    assert result.perturbation.any()
    if result.recipe.method not in MODEL_FREE_METHODS:
        target = row.goal.build_target(torch.device("cpu"))
        clean_loss, attacked_loss = (
            LOSSES["cross-entropy"](sample.logits, target, 0)
            for sample in (row.clean, row.attacked)
        )
        assert attacked_loss < clean_loss or row.remains > 0
    assert result.succeeded == result.metrics["fooled_after_defence"] == row.score["fooled"]
    assert result.summary == f"{row.summaries['attack']} after {row.description}"


@pytest.mark.parametrize("against", [None, "blur:0.3"])
@pytest.mark.parametrize("method", list_methods("classification"))
def test_attack_on_grey_model_changes_channels_equally(method, against):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32 * 32, 2))
    grey = {name: values[:1] for name, values in NORMALIZATION.items()}
    model = build_frozen_model(network, ["one", "two"], task="classification", channels=1, **grey)
    image = IMAGE[..., [0, 0, 0]]
    result = advdemo.attack(image, model, method=method, against=against, **BASE_OPTIONS)
    assert result.perturbation.any()
    assert (result.perturbation == result.perturbation[..., :1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", list_methods("classification"))
def test_attack_raises_target_probability_of_real_classifier(method):
    options = {**BASE_OPTIONS, "tries": 120, "pixels_per_try": 10, "epsilon": 1, "alpha": 1}
    result = advdemo.attack(CAT, "mobilenetv3", method=method, target="tabby", **options)
    tabby = result.sample.model.classes.index("tabby")
    assert (
        method in MODEL_FREE_METHODS
        or result.after.shares[tabby] > 1.01 * result.before.shares[tabby]
    )
    assert (result.after.labels == predict_labels(result.adversarial, "mobilenetv3")).all()


def test_segmenter_metrics_match_independent_measurement(erased, street):
    hidden, preserved = measure_erasure(street, erased.adversarial, "Pedestrian")
    assert (erased.metrics["hidden"], erased.metrics["preserved"]) == (hidden, preserved)
    assert hidden > 0.3


def test_stopped_attack_returns_best_step():
    # Steps this large oscillate.
    model = build_tiny_model("segmentation")
    options = {"epsilon": 4, "alpha": 8, **get_goal_options("segmentation")}
    full_run = advdemo.attack(IMAGE, model, iterations=20, **options)
    distances = [full_run.goal.compute_goal_distance(step.score) for step in full_run.history[1:]]
    worse_index = next(index for index in range(2, 19) if distances[index] > min(distances[:index]))
    stopped = advdemo.attack(IMAGE, model, iterations=20, stop_at=worse_index + 1, **options)
    best_step = full_run.history[1 + np.argmin(distances[:worse_index])]
    assert (stopped.adversarial == best_step.image).all()


def test_attack_modifies_neither_model_nor_input(street):
    model = advdemo.load_model("camvid-mobile")
    image = street.copy()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    result = advdemo.attack(image, model, erase="Pedestrian", iterations=4)
    assert result.history[1].estimated, "No optimised copy was made"
    assert (image == street).all()
    assert not any(layer.training for layer in model.modules())
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())


def test_history_is_bounded_and_evenly_spaced():
    options = {"method": "rispp", "tries": 700, "stop_when_fooled": False}
    result = advdemo.attack(IMAGE, build_tiny_model("classification"), **options)
    steps = [step.index for step in result.history]
    assert MAX_SNAPSHOTS / 2 < len(steps) <= MAX_SNAPSHOTS + 1
    assert (steps[0], steps[-1]) == (0, 700)
    assert len(set(np.diff(steps[:-1]))) == 1


class NanWhenBrightened(torch.nn.Module):
    def forward(self, images):
        brightness = images.mean((1, 2, 3))
        return torch.stack([(103.5 / 255 - brightness).sqrt() + 1, 0 * brightness], dim=1)


@pytest.mark.parametrize("method", ["bim", "precise"])
def test_nan_stops_attack_with_last_finite_image(method):
    settings = {"task": "classification", "mean": [0] * 3, "std": [1] * 3}
    model = build_frozen_model(NanWhenBrightened(), ["dark", "light"], **settings)
    image = np.full((4, 4, 3), 100, np.uint8)
    for iterations in (4, 10):
        result = advdemo.attack(image, model, method=method, epsilon=4, iterations=iterations)
        assert result.ending == "not-finite"
        assert 100 < result.adversarial.max() <= 103


@pytest.mark.parametrize(
    "budget", [None, "epsilon", replace(ATTACKS["bim"].budget, threat_model="l7")]
)
def test_attack_spec_rejects_invalid_budget(budget):
    with pytest.raises(TypeError, match="needs a Budget"):
        replace(ATTACKS["bim"], budget=budget)
