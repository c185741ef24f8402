"""A user's function as a method."""

import json
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.runner.config import AttackConfig
from tests.support import networks
from tests.support.custom_attacks import (
    GREY_IMAGE,
    MODEL,
    build_threshold_model,
    fgsm,
    iterate_fgsm,
)
from tests.support.paths import CAT, ROOT
from tests.support.predictions import build_linear_model


def return_last_iterate(*arguments, **keywords):
    return list(iterate_fgsm(*arguments, **keywords))[-1]


def run_attack(method, model=MODEL, **options):
    return advdemo.attack(GREY_IMAGE, model, method=method, **{"epsilon": 4, **options})


@pytest.mark.parametrize(
    "method", [iterate_fgsm, return_last_iterate, lambda *arguments: iterate_fgsm(*arguments)]
)
def test_custom_attack_matches_bim_in_result_history_and_counts(method):
    custom = run_attack(method)
    builtin = run_attack("bim", iterations=4)
    assert custom.succeeded and np.array_equal(custom.adversarial, builtin.adversarial)
    assert (custom.metrics["gradient_calls"], custom.metrics["queries"]) == (4, 0)
    assert [step.index for step in custom.history] == [0, 1, 2, 3, 4]
    assert [step.score["fooled"] for step in custom.history] == [False, False, False, True, True]


def test_custom_attack_calls_are_counted_per_image_and_backward_pass():
    def mix_queries_and_gradients(model, image, labels, epsilon):
        model(image.expand(5, -1, -1, -1))
        logits = model(image.requires_grad_())
        assert (logits.shape, labels.tolist(), epsilon) == ((1, 2), [0], 4 / 255)
        logits[0, 0].backward(retain_graph=True)
        logits[0, 1].backward()
        return image

    metrics = run_attack(mix_queries_and_gradients).metrics
    assert (metrics["gradient_calls"], metrics["queries"], metrics["linf"]) == (2, 5, 0)


def test_custom_attack_receives_target_label_and_targeted_flag():
    assert run_attack(fgsm, target=1).after.caption == "class 1"


@pytest.mark.parametrize("task", ["classification", "segmentation", "detection"])
def test_targeted_attack_that_ascends_the_loss_is_rejected(task):
    model = networks.build_tiny_model(task)
    goal_options = networks.get_goal_options(task) or {
        "target": [*advdemo.predict(networks.IMAGE, model).classes][1]
    }
    with pytest.raises(advdemo.InputError, match=r"moved away from labels.*`targeted`"):
        advdemo.attack(networks.IMAGE, model, method=iterate_fgsm, epsilon=4, **goal_options)


def test_targeted_random_noise_that_raises_loss_is_not_rejected():
    def add_noise(model, image, labels, epsilon):
        return image + epsilon * torch.randn_like(image).sign()

    results = [run_attack(add_noise, target=1, seed=seed) for seed in range(6)]
    assert any(result.after.shares[1] < result.before.shares[1] for result in results)
    assert not any(result.succeeded for result in results)


def test_custom_attack_cannot_modify_original_or_model():
    def modify_arguments(model, image, labels, epsilon):
        model.train().requires_grad_(True)
        labels.zero_()
        return image.add_(epsilon)

    result = run_attack(modify_arguments)
    assert (result.original == 128).all() and (result.perturbation == 4).all()
    assert not MODEL.training and not any(
        parameter.requires_grad for parameter in MODEL.parameters()
    )


def test_custom_generator_may_yield_one_tensor_modified_in_place():
    def step_in_place(model, image, labels, epsilon):
        image.requires_grad_()
        with torch.no_grad():
            for _ in range(3):
                yield image.add_(1 / 255)

    with torch.no_grad():
        result = run_attack(step_in_place)
        assert not torch.is_grad_enabled() and run_attack(fgsm).succeeded
    assert [step.image.max() for step in result.history] == [128, 129, 130, 131]
    assert run_attack(step_in_place, stop_at=1).steps == 1 and torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda m, x, y, e: x + 1.5 * e, "by 6 levels of 255, which exceeds ε = 4 by 2;"),
        (lambda m, x, y, e: x + e + 0.3 / 255, "exceeds ε = 4 by 0.3;"),
        (lambda m, x, y, e: iter([x, x + 2 * e]), "Step 2 of lambda moves"),
        (lambda m, x, y, e: x * torch.nan, "NaN"),
        (lambda m, x, y, e: x + 1, r"from 1.5 to 1.5; clamp"),
        (lambda m, x, y, e: x[..., :4], "has shape 1×3×8×4; expected 1×3×8×8"),
        (lambda m, x, y, e: (x, x), "is a tuple"),
        (lambda m, x, y, e: None, "is None"),
        (lambda m, x, y, e: iter([]), "is None"),
        (lambda m, x, y, e: m(x[0]), "but got 3×8×8"),
        (lambda m, x: x, r"cannot be called with \(model, image, labels, epsilon\)"),
    ],
)
def test_invalid_custom_attack_raises_specific_error(method, message):
    with pytest.raises(advdemo.InputError, match=message):
        run_attack(method)


def test_budget_check_tolerates_floating_point_error():
    ramp = np.arange(768).reshape(16, 16, 3).astype(np.uint8)
    model = build_linear_model(torch.zeros(2, 3, 16, 16), [1, 0])
    for epsilon in range(0, 256, 5):
        result = advdemo.attack(
            ramp, model, method=lambda m, x, y, e: (x + e).clamp(0, 1), epsilon=epsilon
        )
        assert np.array_equal(result.adversarial, np.minimum(ramp.astype(int) + epsilon, 255))


def test_remarks_report_when_rounding_undoes_attack(tmp_path):
    result = run_attack(lambda m, x, y, e: fgsm(m, x, y, 0.4 / 255), build_threshold_model(0.2))
    assert not result.succeeded and "Rounding to 8 bits undid" in result.remarks
    reopened = advdemo.load_result(result.save(tmp_path / "saved"), result.sample.model)
    assert reopened.remarks == result.remarks


def test_custom_attack_is_seeded_and_restores_global_rng():
    def add_random_noise(model, image, labels, epsilon):
        return image + epsilon * torch.rand_like(image) * random.random() * np.random.rand()

    state = torch.get_rng_state()
    first, repeated, other = (
        run_attack(add_random_noise, epsilon=60, seed=seed).adversarial for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("method", [iterate_fgsm, return_last_iterate])
def test_stopped_custom_attack_returns_best_step_and_replays(method, tmp_path):
    eight_steps = partial(method, steps=8)
    stopped = run_attack(eight_steps, epsilon=8, progress=lambda step_count, _: step_count == 3)
    assert (stopped.ending, stopped.steps, stopped.metrics["linf"]) == ("stopped", 3, 3)
    replayed = advdemo.replay(stopped.save(tmp_path / "saved"), MODEL, method=eight_steps)
    assert np.array_equal(replayed.adversarial, stopped.adversarial)


def test_saved_result_stores_function_name_without_code(tmp_path):
    result = run_attack(partial(iterate_fgsm, steps=2))
    saved = result.save(tmp_path / "saved.zip")
    reopened = advdemo.load_result(saved, MODEL)
    assert reopened.recipe.method == "own:iterate_fgsm(steps=2)"
    assert reopened.metrics == result.metrics and len(reopened.history) == 3
    with pytest.raises(advdemo.InputError, match="pass it again, as method=FUNCTION"):
        advdemo.replay(saved, MODEL)


def test_method_string_never_loads_user_code(tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for text in (f"{tmp_path}/mine.py:f", f"own:{tmp_path}/mine.py:f", "own:bim:fgsm", "os:abort"):
        with pytest.raises(advdemo.InputError):
            AttackConfig.parse({"method": text}).attack_spec.load_function()
    assert not (tmp_path / "ran").exists()


def test_brush_confines_custom_attack():
    changed = run_attack(fgsm, brush=[(1, 2, 2)]).perturbation.any(axis=2)
    assert changed[2, 2] and not changed[5:].any()


def test_custom_attack_matches_fgsm_on_segmenter_with_and_without_defence(street):
    def descend(model, image, labels, epsilon):
        assert labels.shape == (1, *image.shape[2:])
        return fgsm(model, image, labels, epsilon, targeted=True)

    attack = partial(advdemo.attack, street, "camvid-mobile", erase="Pedestrian", epsilon=6)
    for against in (None, "jpeg:75"):
        custom = attack(method=descend, against=against)
        builtin = attack(method="fgsm", loss="cross-entropy", against=against)
        assert np.array_equal(custom.adversarial, builtin.adversarial)
        assert custom.metrics["gradient_calls"] == 1 and custom.metrics["hidden"] > 0.1


@pytest.mark.parametrize("task", ["classification", "segmentation", "detection"])
def test_custom_cross_entropy_attack_works_on_every_task(task):
    def pgd(model, image, labels, epsilon, targeted):
        for _ in range(10):
            image = fgsm(model, image, labels, epsilon / 10, targeted)
        return image

    goal_options = networks.get_goal_options(task)
    result = advdemo.attack(
        networks.IMAGE, networks.build_tiny_model(task), method=pgd, epsilon=30, **goal_options
    )
    assert result.goal.compute_progress(result.score) > 0.5


@pytest.mark.slow
def test_cli_loads_custom_attack_from_file(tmp_path, street, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(street).save("street.png")
    (tmp_path / "mine.py").write_text(
        "def lighter(model, image, labels, epsilon):\n    return (image + epsilon).clamp(0, 1)"
    )
    method = ["--method", "mine.py:lighter"]
    assert main(["attack", "street.png", "--model", "camvid-mobile", *method]) == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["recipe"]["method"], report["metrics"]["linf"]) == ("own:lighter", 5)
    assert main(["replay", "out", "--out", "again"]) == 2
    assert "--method FILE.py:FUNCTION" in capsys.readouterr().err
    assert main(["replay", "out", "--out", "again", *method]) == 0
    assert main(["attack", "street.png", "--method", "mine.py:darker", "--out", "no"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torchattacks", "foolbox"])
@pytest.mark.parametrize("target", [None, "toaster"])
def test_documented_library_wrappers_succeed(library, target):
    pytest.importorskip(library)
    manual = (ROOT / "docs/homework.md").read_text()
    (code,) = (block for block in manual.split("```") if f"import {library}" in block)
    namespace = {}
    exec(code.removeprefix("python"), namespace)
    method = namespace[f"with_{library}"]
    result = advdemo.attack(CAT, "mobilenetv3", method=method, epsilon=4, target=target)
    assert target in (None, result.after.caption)
    assert result.succeeded and result.metrics["linf"] == 4
    assert result.metrics["gradient_calls"] == 10 and len(result.history) > 10


@pytest.mark.parametrize("method", [torch.nn.Identity, torch.nn.Identity()])
def test_class_or_module_as_method_is_rejected(method):
    with pytest.raises(advdemo.InputError, match="Identity is not a function; wrap it"):
        advdemo.attack(CAT, MODEL, method=method)
