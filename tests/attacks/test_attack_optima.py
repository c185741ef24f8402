"""Attacks on models whose optimal perturbation is known analytically."""

import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import advdemo
from advdemo.core.losses import LOSSES, Target
from advdemo.core.tensors import to_levels, to_pixels
from advdemo.models.acceleration.engine import Engine
from tests.support.networks import IMAGE, NORMALIZATION, build_frozen_model, build_tiny_model
from tests.support.paths import CAT
from tests.support.predictions import build_linear_model


def build_two_class_problem(seed, margin, size=6):
    """Return an image, a linear model where class 0 leads by `margin`, and class 1's weights."""
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(size, size, 3), dtype=np.uint8)
    weights = rng.choice([-1, 1], image.shape) * rng.uniform(0.1, 1, image.shape)
    class_weights = torch.tensor(np.stack([0 * weights, weights])).permute(0, 3, 1, 2).float()
    bias = [margin + (weights * image / 255).sum(), 0]
    return image, build_linear_model(class_weights, bias), weights


def compute_optimum(image, weights, epsilon):
    return (image + epsilon * np.sign(weights)).clip(0, 255)


@given(
    seed=st.integers(0, 999),
    epsilon=st.integers(0, 12),
    method=st.sampled_from(["bim", "fgsm"]),
    loss=st.sampled_from(list(LOSSES)),
    target=st.sampled_from([None, "class 1"]),
)
def test_bim_and_fgsm_reach_linear_optimum(seed, epsilon, method, loss, target):
    image, model, weights = build_two_class_problem(seed, margin=2)
    options = {"method": method, "loss": loss, "target": target, "epsilon": epsilon}
    result = advdemo.attack(image, model, iterations=14, **options)
    assert (result.adversarial == compute_optimum(image, weights, epsilon)).all()


@pytest.mark.parametrize("margin", [0.1, 0.6, 1.3, 2.5])
def test_smallest_epsilon_finds_linear_minimum(margin):
    image, model, weights = build_two_class_problem(0, margin)
    gains = [
        (weights * (compute_optimum(image, weights, epsilon) - image) / 255).sum()
        for epsilon in range(33)
    ]
    expected_epsilon = int(np.argmax(np.array(gains) > margin))
    result = advdemo.attack(image, model, method="smallest-epsilon")
    assert (result.metrics["fooled"], result.metrics["linf"]) == (True, expected_epsilon)
    assert {trial["epsilon"]: trial["fooled"] for trial in result.sweep}[
        expected_epsilon - 1
    ] is False


@pytest.mark.parametrize("margin", [0.5, 4, 9])
def test_fewest_pixels_finds_linear_minimum(margin):
    image, model, weights = build_two_class_problem(1, margin)
    gains = np.sort(
        (weights * (compute_optimum(image, weights, 255) - image) / 255).sum(axis=2).ravel()
    )[::-1]
    result = advdemo.attack(image, model, method="fewest-pixels")
    assert result.metrics["fooled"]
    assert result.metrics["pixels_changed"] == np.argmax(gains.cumsum() > margin) + 1


def test_rispp_accepts_only_improving_trials():
    image, model, weights = build_two_class_problem(2, margin=3, size=8)
    result = advdemo.attack(image, model, method="rispp", tries=200, stop_when_fooled=False, seed=7)
    rng = np.random.default_rng(7)
    expected = image.reshape(-1, 3).astype(int)
    accepted_count = 0
    for _ in range(200):
        position = rng.integers(64, size=1)[0]
        colour = rng.integers(256, size=(1, 3))[0]
        if weights.reshape(-1, 3)[position] @ (colour - expected[position]) > 0:
            expected[position] = colour
            accepted_count += 1
    assert (result.adversarial.reshape(-1, 3) == expected).all()
    assert (result.metrics["tries_kept"], result.metrics["queries"]) == (accepted_count, 200)


@pytest.mark.parametrize("has_spare_cores", [True, False])
def test_rispp_result_is_independent_of_prefetching(monkeypatch, has_spare_cores):
    is_prefetched = []
    query = Engine.query

    def record_query(engine, levels):
        is_prefetched.append(threading.current_thread().name.startswith("prefetch"))
        return query(engine, levels)

    image, model, _ = build_two_class_problem(2, margin=3, size=8)
    options = {"method": "rispp", "tries": 200, "stop_when_fooled": False}
    baseline = advdemo.attack(image, model, **options)
    monkeypatch.setattr(Engine, "has_spare_cores", has_spare_cores)
    monkeypatch.setattr(Engine, "query", record_query)
    result = advdemo.attack(image, model, **options)
    assert (sum(is_prefetched) > 50) == has_spare_cores
    assert np.array_equal(result.adversarial, baseline.adversarial)
    assert result.metrics["queries"] == 200
    assert 50 < result.metrics["tries_kept"] == baseline.metrics["tries_kept"] < 150


@pytest.mark.slow
def test_rispp_stops_at_first_success():
    result = advdemo.attack(CAT, "mobilenetv3", method="rispp")
    assert (result.ending, result.metrics["fooled"]) == ("fooled", True)
    truncated = advdemo.attack(CAT, "mobilenetv3", method="rispp", tries=result.steps - 1)
    assert not truncated.metrics["fooled"]


@pytest.mark.slow
def test_sparse_rs_sets_exact_pixel_count_to_corner_colours():
    result = advdemo.attack(CAT, "mobilenetv3", method="sparse-rs", pixels=20, tries=150)
    changed = result.adversarial[result.perturbation.any(axis=2)]
    assert len(changed) == 20
    assert set(changed.ravel()) == {0, 255}


@pytest.mark.parametrize("targeted", [True, False])
def test_losses_match_their_definitions(targeted):
    probabilities = np.array([[0.8, 0.2], [0.6, 0.4], [0.5, 0.5]])
    logits = torch.tensor(probabilities).log().T[None, :, None]
    target = Target(torch.tensor([[[0, 1, -1]]]), targeted, 2)
    entropy = -np.log([0.8, 0.4])
    cosine = np.array([0.8, 0.4]) / np.linalg.norm(probabilities[:2], axis=1)
    expected = {
        "mse": ((probabilities - [[1, 0], [0, 1], [0, 0]]) ** 2).mean(),
        "cross-entropy": entropy.sum() / 3,
        "segpgd": entropy @ ([0.2, 0.8] if targeted else [0.8, 0.2]) / 3,
        "cospgd": entropy @ (1 - cosine if targeted else cosine) / 3,
    }
    for name, loss in LOSSES.items():
        assert loss(logits, target, 0.4).item() == pytest.approx(
            expected[name] * (1 if targeted else -1)
        )


@given(
    seed=st.integers(0, 999),
    epsilon=st.integers(1, 6),
    method=st.sampled_from(["pgd", "mi-fgsm"]),
    target=st.sampled_from([None, "class 1"]),
)
def test_pgd_and_mi_fgsm_reach_linear_optimum(seed, epsilon, method, target):
    image, model, weights = build_two_class_problem(seed, margin=2)
    result = advdemo.attack(image, model, method=method, epsilon=epsilon, target=target)
    assert (result.adversarial == compute_optimum(image, weights, epsilon)).all()


def test_pgd_start_covers_epsilon_range():
    image, model, _ = build_two_class_problem(0, margin=2, size=16)
    options = {"method": "pgd", "epsilon": 4, "iterations": 1}
    first, second = (advdemo.attack(image, model, seed=seed, **options) for seed in (0, 1))
    assert set(first.perturbation.ravel()) == set(range(-4, 5))
    assert (first.adversarial != second.adversarial).mean() > 0.7


@pytest.mark.parametrize("momentum", [0, 0.5, 1])
def test_mi_fgsm_matches_its_definition(momentum):
    model = build_tiny_model("classification")
    image = to_levels(IMAGE)
    label = model(image / 255).argmax(dim=1)
    velocity = 0
    for _ in range(3):
        loss = torch.nn.functional.cross_entropy(model(image.requires_grad_() / 255), label)
        (gradient,) = torch.autograd.grad(loss, image)
        velocity = momentum * velocity + gradient / gradient.abs().sum()
        image = image.detach() + 8 * velocity.sign()
    options = {"method": "mi-fgsm", "epsilon": 24, "iterations": 3, "momentum": momentum}
    assert (advdemo.attack(IMAGE, model, **options).adversarial == to_pixels(image)).mean() > 0.999


def test_square_reaches_linear_optimum_without_gradients():
    image, model, weights = build_two_class_problem(3, margin=2, size=4)
    result = advdemo.attack(image, model, method="square", epsilon=4, tries=1500)
    assert (result.adversarial == compute_optimum(image, weights, 4)).all()
    assert (result.metrics["gradient_calls"], result.metrics["queries"]) == (0, 1500)


def build_three_class_problem(distances):
    """Return a grey image and a model, `distances` levels from the boundaries of classes 1 and 2.

    Class 1 has the higher logit, whichever is nearer.
    """
    normals = np.random.default_rng(0).normal(size=(3, 3, 8, 8))
    normals[0], normals[1, :, 4:], normals[2, :, :4] = 0, 0, 0
    weight_norms = np.array([0, 5, 60])
    weights = (
        normals * (weight_norms / np.sqrt((normals**2).sum((1, 2, 3)) + 1e-12))[:, None, None, None]
    )
    logits = -weight_norms * np.array([0, *distances]) / 255
    model = build_linear_model(
        torch.tensor(weights).float(), logits - weights.sum((1, 2, 3)) * 128 / 255
    )
    return np.full((8, 8, 3), 128, np.uint8), model


@pytest.mark.parametrize("method", ["deepfool", "carlini-wagner", "smallest-l2"])
@pytest.mark.parametrize(
    ("target", "expected_class", "distance"), [(None, "class 1", 60), ("class 2", "class 2", 90)]
)
def test_l2_attack_finds_distance_to_hyperplane(method, target, expected_class, distance):
    image, model = build_three_class_problem([60, 90])
    result = advdemo.attack(image, model, method=method, target=target)
    assert (result.succeeded, next(iter(result.after.classes))) == (True, expected_class)
    assert distance <= result.metrics["l2"] <= 1.05 * distance


@pytest.mark.parametrize("method", ["deepfool", "smallest-l2"])
def test_l2_attack_selects_nearest_boundary_over_higher_logit(method):
    image, model = build_three_class_problem([60, 40])
    result = advdemo.attack(image, model, method=method)
    assert next(iter(result.after.classes)) == "class 2"
    assert 40 <= result.metrics["l2"] <= 42


@pytest.mark.parametrize("value_count", [1, 5, 20])
def test_smallest_l2_finds_minimal_integer_perturbation(value_count):
    """With equal weights, changes of one level gain most per unit of L2 norm."""
    weights = torch.stack([torch.zeros(3, 6, 6), torch.ones(3, 6, 6)])
    model = build_linear_model(weights, [(108 * 128 + value_count - 0.5) / 255, 0])
    result = advdemo.attack(np.full((6, 6, 3), 128, np.uint8), model, method="smallest-l2")
    assert result.succeeded
    assert result.metrics["l2"] ** 2 == pytest.approx(value_count)


@pytest.mark.parametrize("method", ["deepfool", "carlini-wagner", "smallest-l2"])
def test_l2_attack_survives_rounding_of_sub_level_perturbation(method):
    image, model, _ = build_two_class_problem(4, margin=0.02, size=16)
    result = advdemo.attack(image, model, method=method)
    assert next(iter(advdemo.predict(result.adversarial, model).classes)) == "class 1"
    assert result.metrics["linf"] == 1


def test_deepfool_rejects_segmenter():
    with pytest.raises(advdemo.InputError, match=r"single decision boundary.*smallest-l2"):
        advdemo.attack(IMAGE, build_tiny_model("segmentation"), method="deepfool")


def test_parallel_rispp_accepts_only_improving_trials_on_pixelwise_model():
    network = torch.nn.Conv2d(3, 2, 1, bias=False)
    network.weight.data = torch.tensor([[0.0, 0, 0], [1, 0, 0]]).view(2, 3, 1, 1)
    model = build_frozen_model(
        network, ["dark", "red"], task="segmentation", stride=1, **NORMALIZATION
    )
    image = np.full((80, 80, 3), 60, np.uint8)
    image[8:72, 8:72, 0] = 200
    result = advdemo.attack(image, model, erase="red", method="parallel-rispp", tries=50)
    changed = result.perturbation.any(axis=2)
    assert (result.metrics["queries"], result.metrics["gradient_calls"]) == (50, 0)
    # A trial improves the loss if it removes red. RISPP would have changed at most 50 pixels.
    assert changed.sum() > 500
    assert (result.adversarial[changed][:, 0] == 0).mean() > 0.95
    assert result.metrics["hidden"] > 500 / 64**2


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_parallel_rispp_rejects_task_without_pixel_predictions(task):
    with pytest.raises(advdemo.InputError, match=r"prediction for each pixel.*segmenter, or rispp"):
        advdemo.attack(IMAGE, build_tiny_model(task), method="parallel-rispp")
