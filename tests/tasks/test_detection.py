"""Hiding objects from a detector."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.core.overlay import ChangeType
from advdemo.models.loaders.detector_adapter import compute_log_odds
from advdemo.paths import ASSETS
from advdemo.visualization.animation import render_animation
from tests.support.networks import CLASSES, IMAGE, build_scripted_model, build_tiny_model
from tests.support.paths import COFFEE
from tests.support.predictions import detect_with_transformers
from tests.support.scripted_outputs import build_detector_output

LEFT, RIGHT, LOW = (0.2, 0.3, 0.3, 0.4), (0.8, 0.3, 0.3, 0.4), (0.5, 0.8, 0.6, 0.3)


def attack_detector(before, after, **options):
    """Attack a detector that returns boxes `before` for IMAGE and `after` for any other image."""
    model = build_scripted_model(
        "detection", build_detector_output(before), build_detector_output(after)
    )
    return advdemo.attack(IMAGE, model, method="noise", **options)


CAT, OTHER_CAT, DOG = ("cat", 0.9, LEFT), ("cat", 0.8, RIGHT), ("dog", 0.9, LOW)


@pytest.mark.parametrize(
    ("after", "hidden", "appeared", "preserved", "invented", "verdict"),
    [
        ([DOG], 1, 0, 1, 0, "cat erased: 100% hidden and 1 of 1 other box kept"),
        ([DOG, ("cat", 0.55, LEFT)], 0, 0, 1, 0, "cat not erased"),
        ([DOG, ("cat", 0.45, LEFT)], 1, 0, 1, 0, "cat erased"),
        ([DOG, ("cat", 0.55, RIGHT)], 1, 1, 1, 0, "seen elsewhere instead: 100% hidden, 1 new cat"),
        ([("dog", 0.65, LOW)], 1, 0, 0, 0, "0 of 1 other box kept"),
        ([("dog", 0.9, RIGHT)], 1, 0, 0, 1, "but 1 new box of another class"),
        ([DOG, ("fox", 0.9, LEFT)], 1, 0, 1, 1, "but 1 new box of another class"),
    ],
)
def test_erasure_score_matches_its_definition(
    after, hidden, appeared, preserved, invented, verdict
):
    result = attack_detector([CAT, DOG], after, erase="cat")
    metrics = {"hidden": hidden, "appeared": appeared, "preserved": preserved, "invented": invented}
    assert result.score == {"fooled": hidden - appeared == 1, **metrics}
    assert verdict in result.verdict
    assert result.history[0].score["appeared"] == result.history[0].score["hidden"] == 0


def test_overlay_includes_faint_boxes_of_the_erased_class():
    result = attack_detector([CAT, DOG], [("cat", 0.55, LEFT), ("cat", 0.6, RIGHT)], erase="cat")
    overlay = result.formatter.build_overlay(result.after)
    assert result.after.boxes == []
    assert [box.name for box in overlay.remaining_boxes] == ["cat", "cat"]
    changes = sorted((box.name, change) for box, change in overlay.box_changes)
    assert changes == [
        ("cat", ChangeType.SURVIVED),
        ("cat", ChangeType.APPEARED),
        ("dog", ChangeType.CHANGED),
    ]
    assert [box.name for box in result.formatter.target_overlay.boxes] == ["dog"]


def test_single_object_erasure_allows_other_objects_to_grow():
    grown = ("cat", 0.9, (0.75, 0.4, 0.45, 0.6))
    result = attack_detector([CAT, OTHER_CAT], [OTHER_CAT, grown], at=(6, 9))
    assert result.recipe.erase == "cat"
    assert (result.succeeded, result.metrics["preserved"]) == (True, 1)
    assert not attack_detector([CAT, OTHER_CAT], [CAT], at=(6, 9)).succeeded
    assert result.before.class_summaries == {"cat": "cat ×2"}
    with pytest.raises(advdemo.InputError, match="no object at 16,1"):
        attack_detector([CAT], [], at=(16, 1))


def test_conversion_requires_a_matching_box_of_the_target_class():
    def convert_cat(*after):
        return attack_detector([CAT], after, erase="cat", into="fox")

    assert convert_cat(("fox", 0.9, LEFT)).score["invented"] == 0
    assert convert_cat(("fox", 0.9, LEFT)).succeeded
    assert not any(convert_cat(*after).succeeded for after in ([], [("fox", 0.9, RIGHT)]))


def test_untargeted_goal_counts_lost_boxes():
    assert attack_detector([CAT, DOG, OTHER_CAT], [DOG]).verdict.startswith(
        "Fooled: 2 of 3 boxes lost"
    )
    assert not attack_detector([CAT, DOG], [CAT, ("dog", 0.6, LOW)]).succeeded
    for goal in ({}, {"erase": "cat"}):
        with pytest.raises(advdemo.InputError, match="another photo or model"):
            attack_detector([], [], **goal)
    with pytest.raises(advdemo.InputError, match="is a detector, which takes no target"):
        attack_detector([CAT], [], target="dog")


@pytest.mark.parametrize(
    "goal", [{"erase": "ant"}, {"at": (8, 8)}, {"erase": "ant", "into": "cat"}]
)
def test_precise_reaches_the_goal_and_preserves_other_boxes(goal):
    result = advdemo.attack(IMAGE, build_tiny_model("detection"), method="precise", **goal)
    expected_counts = {"ant": 1} if "at" in goal else {"cat": 2} if "into" in goal else {}
    prediction = advdemo.predict(result.adversarial, build_tiny_model("detection")).prediction
    names = [box.name for box in prediction.boxes]
    assert {name: names.count(name) for name in names} == {"bee": 1, **expected_counts}
    assert result.succeeded
    assert result.steps < 10


def test_detector_supports_saving_defences_and_evaluation(tmp_path):
    model = build_tiny_model("detection")
    goal = {"erase": "ant", "method": "precise"}
    result = advdemo.attack(IMAGE, model, **goal)
    directory = result.save(tmp_path / "result")
    assert advdemo.load_result(directory, model).metrics == result.metrics
    assert np.array_equal(advdemo.replay(directory, model).adversarial, result.adversarial)
    assert Image.open(io.BytesIO(render_animation(result))).n_frames == len(result.history)
    assert advdemo.survive(result, "bits:8")[0].remains == 1
    (tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).save(tmp_path / "in/image.png")
    summary = advdemo.evaluate(
        tmp_path / "in", tmp_path / "out", model, epsilon=[0, 5], **goal
    ).summary
    assert [(row["hidden"], row["preserved"]) for row in summary] == [(0, 1), (1, 1)]


def test_log_odds_match_softmax_for_extreme_logits():
    logits = torch.tensor([[0.5, -1, 2], [60, 0, -5]], requires_grad=True)
    others = [logits.double()[:, [j for j in range(3) if j != i]].logsumexp(1) for i in range(3)]
    torch.testing.assert_close(
        compute_log_odds(logits), (logits - torch.stack(others, dim=1)).float()
    )
    assert torch.autograd.grad(compute_log_odds(logits).sum(), logits)[0].isfinite().all()


@pytest.mark.slow
def test_detr_boxes_match_transformers():
    sample = advdemo.predict(COFFEE, "detr")
    expected = sorted(detect_with_transformers(sample.original, 0.7), key=lambda row: -row[1])
    assert {"cup", "spoon"} <= set(sample.classes)
    for box, (name, confidence, corners) in zip(sample.prediction.boxes, expected, strict=True):
        assert (box.name, box.confidence) == (name, pytest.approx(confidence, abs=1e-4))
        assert box.corners == pytest.approx(np.clip(corners, 0, sample.size * 2), abs=0.1)


@pytest.mark.slow
def test_attack_command_erases_a_person_according_to_transformers(tmp_path):
    options = "--model detr --erase person --method precise --epsilon 8 --iterations 30 --out"
    image_path = ASSETS / "examples/astronaut.jpg"
    assert main(["attack", str(image_path), *options.split(), str(tmp_path)]) == 0
    before, after = (
        [name for name, *_ in detect_with_transformers(Image.open(tmp_path / f"{stem}.png"), 0.5)]
        for stem in ("original", "adversarial")
    )
    assert ("person" in before, "person" in after) == (True, False)
    assert json.loads((tmp_path / "report.json").read_text())["metrics"]["fooled"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Yolos", "ConditionalDetr", "RTDetr", "DeformableDetr"])
def test_detector_families_load_from_a_directory(family, tmp_path):
    import transformers

    torch.manual_seed(0)
    overrides = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 10}
    if family == "Yolos":
        overrides = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 24}
    config = getattr(transformers, f"{family}Config")(
        id2label=dict(enumerate(CLASSES)), **overrides
    )
    network = getattr(transformers, f"{family}ForObjectDetection")(config).eval()
    network.save_pretrained(tmp_path)
    getattr(transformers, f"{family}ImageProcessor")().save_pretrained(tmp_path)
    model = advdemo.load_model(tmp_path)
    image = Image.open(COFFEE).resize((150, 100))
    sample = advdemo.predict(image, model)
    pixels = (torch.tensor(sample.original).permute(2, 0, 1)[None] / 255 - model.mean) / model.std
    logits = network(pixels).logits
    expected = logits.softmax(-1)[..., :-1] if family == "Yolos" else logits.sigmoid()
    torch.testing.assert_close(sample.logits[..., :-4].sigmoid(), expected, atol=1e-4, rtol=1e-3)
