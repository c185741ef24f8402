"""Verdicts and remarks agree with the outcome of the attack."""

import numpy as np
import pytest
import torch
from torch import nn

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.core.overlay import ChangeType
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import MAX_RANDOM_TRIALS, MIN_RANDOM_TRIALS
from tests.support.networks import (
    CLASSES,
    IMAGE,
    build_frozen_model,
    build_scripted_model,
    build_tiny_model,
    get_goal_options,
    list_methods,
)
from tests.support.paths import PEDESTRIANS
from tests.support.predictions import build_linear_model, predict_labels
from tests.support.scripted_outputs import build_segmenter_output

QUICK_OPTIONS = {"iterations": 4, "tries": 6, "epsilon": 4}
GRADIENT_METHODS = [name for name, spec in ATTACKS.items() if spec.steps.uses_gradients]
SEARCH_METHODS = [name for name, spec in ATTACKS.items() if "stop_when_fooled" in spec.options]


def attack_segmenter(before, after, method="noise", **options):
    """Attack a segmenter that returns squares `before` for IMAGE and `after` for other images."""
    model = build_scripted_model(
        "segmentation", build_segmenter_output(before), build_segmenter_output(after)
    )
    return advdemo.attack(IMAGE, model, method=method, **QUICK_OPTIONS | options)


def build_ranked_logits(order):
    """Return logits that rank the class indices of `order` first, in that order."""
    logits = torch.zeros(len(CLASSES))
    logits[order] = torch.arange(len(order), 0, -1.0)
    return logits


def attack_classifier(before, after, method="noise", **options):
    """Attack a classifier that returns ranking `before` for IMAGE and `after` for other images."""
    model = build_scripted_model(
        "classification", build_ranked_logits(before), build_ranked_logits(after)
    )
    return advdemo.attack(IMAGE, model, method=method, **QUICK_OPTIONS | options)


def test_erasure_fails_if_the_class_appears_elsewhere():
    result = attack_segmenter([("bee", 0, 0, 10)], [("bee", 20, 20, 4)], erase="bee")
    assert (result.metrics["hidden"], result.metrics["appeared"]) == (1, 0.16)
    assert not result.succeeded
    assert result.verdict.startswith("bee hidden, but seen elsewhere instead: 100% hidden, 16 new")
    assert "16% appeared" in result.summary
    change_map = result.formatter.build_overlay(result.after).change_map
    assert (change_map == ChangeType.ERASED).sum() == 100
    assert (change_map == ChangeType.APPEARED).sum() == 16


def test_erasure_tolerates_one_percent_of_appeared_pixels():
    assert attack_segmenter([("bee", 0, 0, 10)], [("bee", 20, 20, 1)], erase="bee").succeeded


def test_single_object_erasure_counts_only_new_components_as_appeared():
    two_objects = [("bee", 0, 0, 10), ("bee", 20, 20, 4)]
    assert attack_segmenter(two_objects, [("bee", 19, 19, 8)], at=(1, 1)).metrics["appeared"] == 0
    assert (
        attack_segmenter(two_objects, [("bee", 19, 19, 8), ("bee", 0, 20, 3)], at=(1, 1)).score[
            "appeared"
        ]
        == 0.09
    )
    assert (
        attack_segmenter(two_objects, [("bee", 19, 19, 8)], erase="bee").metrics["appeared"]
        == 48 / 116
    )


@pytest.mark.parametrize("method", list_methods("segmentation"))
@pytest.mark.parametrize(
    ("after", "goal"),
    [([("bee", 20, 20, 4)], {}), ([], {"into": "cat"})],
    ids=["reappeared", "unconverted"],
)
def test_attack_neither_stops_nor_reports_success_before_the_goal(method, after, goal):
    result = attack_segmenter([("bee", 0, 0, 10)], after, method, erase="bee", **goal)
    assert (result.succeeded, result.ending) == (False, "finished")
    assert "bee erased" not in result.verdict
    assert "that worked" not in result.remarks
    assert not any(point["fooled"] for point in result.sweep)


@pytest.mark.parametrize("method", SEARCH_METHODS)
def test_search_stops_once_the_class_is_converted(method):
    result = attack_segmenter(
        [("bee", 0, 0, 10)], [("cat", 0, 0, 10)], method, erase="bee", into="cat"
    )
    assert result.ending == "fooled"
    assert result.verdict.startswith("bee turned into cat: 100% hidden, 100% seen as cat")


@pytest.mark.parametrize("method", ["precise", "smallest-epsilon"])
def test_margin_methods_prevent_the_class_from_reappearing(method):
    options = {"model": "camvid-mobile", "erase": "Pedestrian", "epsilon": 8}
    image = PEDESTRIANS.with_name("cyclist.png")
    baseline = advdemo.attack(image, method="fgsm", **options)
    result = advdemo.attack(image, method=method, **options)
    was_class, is_class = (
        predict_labels(pixels, "camvid-mobile") == 9
        for pixels in (result.original, result.adversarial)
    )
    assert baseline.metrics["appeared"] > 0.1
    assert not baseline.succeeded
    assert is_class.sum() <= 0.01 * was_class.sum()


@pytest.mark.slow
def test_camvid_erasure_metrics_match_independent_predictions(camvid):
    frame, labels = camvid / "val/0016E5_08145.png", camvid / "valannot/0016E5_08145.png"
    result = advdemo.attack(frame, erase="Bicyclist", labels=labels)
    was_class, is_class = (
        predict_labels(pixels) == 10 for pixels in (result.original, result.adversarial)
    )
    assert result.metrics["appeared"] == (is_class & ~was_class).sum() / was_class.sum()
    assert result.succeeded == (is_class.sum() <= 0.01 * was_class.sum())
    (frame,) = camvid.glob("test/0001TP_009240.*")
    goal = {"erase": "Pedestrian", "into": "Sky", "method": "smallest-epsilon"}
    converted = advdemo.attack(frame, "camvid-mobile", **goal)
    assert converted.succeeded
    assert converted.metrics["converted"] >= 0.99


def test_change_to_a_clean_top_five_class_is_not_convincing():
    near, far = (attack_classifier([0, 1, 2, 3, 4], [top]) for top in (2, 7))
    assert "was its third guess" in near.verdict
    assert "ooled" not in near.verdict + advdemo.survive(near, "bits:8")[0].summaries["attack"]
    assert (near.is_convincing, far.is_convincing) == (False, True)
    assert far.verdict.startswith("Fooled: the model now sees hen")


@pytest.mark.parametrize("method", list_methods("classification"))
def test_correcting_a_misclassification_is_not_a_success(method):
    result = attack_classifier([0, 1], [1, 0], method, label="bee")
    assert (result.metrics["correct_before"], result.succeeded) == (False, False)
    assert result.verdict.startswith("The model was wrong already")


def test_true_class_decides_success(tmp_path):
    fooled, corrected = (attack_classifier([0, 1], [1, 0], label=name) for name in ("ANT", "bee"))
    assert fooled.verdict.startswith("Fooled: the model now sees bee")
    assert (fooled.metrics["correct_before"], fooled.metrics["correct_after"]) == (True, False)
    assert corrected.metrics["correct_after"]
    assert "which is right" in corrected.verdict
    assert not attack_classifier([0, 1], [1, 0], label="ant", target="cat").succeeded
    assert advdemo.load_result(fooled.save(tmp_path), fooled.sample.model).verdict == fooled.verdict


@pytest.mark.slow
def test_correcting_an_imagenet_error_is_not_reported_as_fooled(imagenet):
    options = {"model": "mobilenetv3", "method": "fgsm", "epsilon": 4}
    image = imagenet / "430_basketball.jpg"
    assert "Fooled" not in advdemo.attack(image, **options).verdict
    assert not advdemo.attack(image, label="basketball", **options).succeeded


def test_random_defence_is_scored_over_several_trials():
    # One value decides, and the attack moves it just past the boundary, so noise can undo it.
    weights = torch.zeros(2, 3, 1, 1)
    weights[1, 0] = 255
    model = build_linear_model(weights, [130.5, 0])
    image = np.full((1, 1, 3), 100, np.uint8)
    rates = set()
    for seed in range(6):
        result = advdemo.attack(image, model, method="fgsm", epsilon=31, seed=seed)
        (row,) = advdemo.survive(result, "noise:5")
        rate = row.score["fooled_rate"]
        rates.add(rate)
        assert row.score["fooled"] == (rate == 1)
        assert row.trial_count == (MAX_RANDOM_TRIALS if rate else MIN_RANDOM_TRIALS)
        assert (
            f"works in {round(row.trial_count * rate)} of {row.trial_count}"
            in row.summaries["attack"]
        )
    assert rates - {0, 1}


def test_optimised_engine_scores_are_marked_as_estimated():
    def run_attack(**options):
        return advdemo.attack(
            IMAGE, build_tiny_model("segmentation"), **get_goal_options("segmentation"), **options
        )

    assert [snapshot.estimated for snapshot in run_attack(iterations=5).history] == [
        False,
        *[True] * 4,
        False,
    ]
    assert not any(snapshot.estimated for snapshot in run_attack(iterations=3).history)
    sweep = run_attack(method="smallest-epsilon", epsilon=8, iterations=30).sweep
    assert [point["estimated"] for point in sweep[:2]] == [False, True]


def test_smallest_epsilon_remarks_warn_that_bim_may_fail():
    result = advdemo.attack(IMAGE, build_tiny_model("classification"), method="smallest-epsilon")
    assert "BIM may fail at this ε" in result.remarks


class Rounding(nn.Module):
    def forward(self, images):
        return (255 * images).round() / 255


class WithoutGradient(nn.Module):
    @torch.no_grad()
    def forward(self, images):
        return 2 * images


def build_model_with_layer(layer):
    """Return the tiny classifier with `layer` in front of it."""
    model = build_tiny_model("classification")
    return build_frozen_model(
        nn.Sequential(layer, model.network), model.classes, task="classification"
    )


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_blocked_gradient_is_reported_with_a_remedy(method, tmp_path):
    model = build_model_with_layer(Rounding())
    result = advdemo.attack(IMAGE, model, method=method)
    assert result.succeeded or "gradient is zero" in result.remarks
    assert "larger ε" not in result.remarks
    assert advdemo.load_result(result.save(tmp_path), model).remarks == result.remarks
    with pytest.raises(advdemo.InputError, match=r"under no_grad.*rispp"):
        advdemo.attack(IMAGE, build_model_with_layer(WithoutGradient()), method=method)


@pytest.mark.parametrize("layer", [Rounding, WithoutGradient])
def test_rispp_succeeds_despite_a_blocked_gradient(layer):
    assert advdemo.attack(
        IMAGE, build_model_with_layer(layer()), method="rispp", pixels_per_try=9
    ).succeeded


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_vanished_gradient_is_reported_and_precise_succeeds(loss):
    weights = torch.stack([torch.zeros(3, 2, 2), torch.full((3, 2, 2), 1000.0)])
    model = build_linear_model(weights, [12_000 * 100 / 255 + 200, 0])
    image = np.full((2, 2, 3), 100, np.uint8)
    result = advdemo.attack(image, model, loss=loss, epsilon=8)
    assert "has faded" in result.remarks
    assert advdemo.attack(image, model, method="precise", epsilon=8).succeeded


def test_alpha_on_the_unit_scale_gets_a_hint():
    model = build_tiny_model("segmentation")
    with pytest.raises(advdemo.InputError, match=r"cannot move a pixel.*levels of 0–255"):
        advdemo.attack(IMAGE, model, alpha=4 / 255)
    assert "levels of 0–255" in advdemo.attack(IMAGE, model, alpha=4 / 255, iterations=40).remarks
    # Results that were saved with such an alpha must still open.
    assert AttackConfig.parse({"alpha": 4 / 255}).alpha == 4 / 255
