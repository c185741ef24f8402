"""Batches, devices and threat models."""

import numpy as np
import pytest
import torch
import torch._lazy.ts_backend
from hypothesis import given
from hypothesis import strategies as st

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.core.losses import LOSSES
from advdemo.core.threat_registry import THREAT_MODELS, get_threat_model_class
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_problem
from advdemo.tasks.registry import TASKS
from tests.support.networks import IMAGE, build_tiny_model, get_goal_options, list_methods


@pytest.mark.parametrize("against", [None, "jpeg:98"])
@pytest.mark.parametrize("loss", [*LOSSES, "margins"])
@pytest.mark.parametrize("task", TASKS)
def test_oracle_batch_matches_single_images(task, loss, against):
    options = {"loss": None if loss == "margins" else loss, "against": against}
    config = AttackConfig.parse(get_goal_options(task) | options)
    problem = build_problem(advdemo.predict(IMAGE, build_tiny_model(task)), config)
    noise = np.random.default_rng(0).integers(-3, 4, (3, *problem.original.shape[1:]))
    images = problem.original + problem.to_tensor(noise)
    oracle = problem.oracle

    def compute_gradient(batch):
        margins = problem.goal.build_margin_loss(problem.device, 1)
        return oracle.compute_gradient(
            batch, margins.compute_loss if loss == "margins" else problem.compute_loss
        )

    batched = compute_gradient(images)
    singles = [compute_gradient(image) for image in images.split(1)]
    assert batched.gradient.flatten(1).any(dim=1).all()
    for actual, parts in zip(batched, zip(*singles, strict=True), strict=True):
        torch.testing.assert_close(actual, torch.cat(parts), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(oracle.query(images), batched.logits, rtol=1e-3, atol=1e-4)
    assert (oracle.call_counts.gradient_calls, oracle.call_counts.queries) == (6, 3)


@pytest.fixture(scope="module")
def lazy_device():
    """A CPU-backed device whose tensors, like a GPU's, cannot mix with CPU tensors or NumPy."""
    torch._lazy.ts_backend.init()
    return "lazy:0"


def unbind(tensor, dim=0):
    """Replace Tensor.unbind, whose lazy implementation returns tensors on another device."""
    return [tensor.select(dim, index) for index in range(tensor.shape[dim])]


@pytest.mark.slow
@pytest.mark.parametrize("method", ATTACKS)
@pytest.mark.parametrize("task", TASKS)
def test_attack_keeps_tensors_on_the_model_device(task, method, lazy_device, monkeypatch):
    if method not in list_methods(task):
        pytest.skip("The method is not defined for this task")
    monkeypatch.setenv("ADVDEMO_DEVICE", lazy_device)
    monkeypatch.setattr(torch.Tensor, "unbind", unbind)
    options = {
        "method": method,
        "iterations": 2,
        "tries": 12,
        "epsilon": 4,
        **get_goal_options(task),
    }
    run = AttackRun(advdemo.predict(IMAGE, build_tiny_model(task)), AttackConfig.parse(options))
    for _ in run:
        if step := run.latest_step:
            assert step.image.device == step.logits.device == torch.device(lazy_device)
    assert run.build_record().perturbation.any()


def keep_largest_pixels(perturbation, pixel_count):
    squared_norms = np.square(perturbation).sum(axis=0)
    ranks = np.argsort(np.argsort(-squared_norms, axis=None)).reshape(squared_norms.shape)
    return perturbation * (ranks < pixel_count)


# Each maps a C×H×W perturbation that is within the mask and 0–255 to its projection.
EXPECTED_PROJECTIONS = {
    "linf": lambda perturbation, budget: perturbation.clip(-budget, budget),
    "l2": lambda perturbation, budget: perturbation * min(1, budget / np.linalg.norm(perturbation)),
    "l0": keep_largest_pixels,
    "patch": lambda perturbation, _: perturbation,
}


@given(
    name=st.sampled_from(list(THREAT_MODELS)), budget=st.integers(0, 40), seed=st.integers(0, 99)
)
def test_projection_is_within_budget_and_idempotent(name, budget, seed):
    rng = np.random.default_rng(seed)
    original = torch.tensor(rng.integers(0, 256, (2, 3, 8, 8))).float()
    unconstrained = torch.tensor(rng.integers(-99, 400, (2, 3, 8, 8))).float()
    mask = torch.tensor(rng.random((8, 8)) < 0.8)
    threat_model = get_threat_model_class(name)(original, mask, budget)
    projected = threat_model.project(unconstrained)
    perturbation = projected - original
    assert threat_model.is_within_budget(original)
    assert threat_model.is_within_budget(projected)
    assert not threat_model.is_within_budget(unconstrained)
    assert 0 <= projected.min() <= projected.max() <= 255
    assert not perturbation[..., ~mask].any()
    clipped = np.where(mask, unconstrained.numpy().clip(0, 255) - original.numpy(), 0)
    if project := EXPECTED_PROJECTIONS.get(name):
        expected = [project(image_perturbation, budget) for image_perturbation in clipped]
        np.testing.assert_allclose(perturbation, expected, atol=1e-3)
