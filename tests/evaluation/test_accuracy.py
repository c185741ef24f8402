"""`evaluate` with true classes, several models and custom attacks."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.evaluation.function_fingerprint import compute_function_fingerprint
from advdemo.evaluation.plots import _get_curve_points
from advdemo.models.class_names import ClassNames
from tests.support.custom_attacks import MODEL, SIGNS, build_threshold_model, fgsm, iterate_fgsm
from tests.support.predictions import build_linear_model
from tests.support.result_tables import read_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def image_directory(tmp_path):
    """MODEL misclassifies one clean image, and the others from an ε of 1, 3 and 5."""
    levels_by_name = {
        "class 0/a.png": 2,
        "class 0/b.png": 0,
        "class 0/wrong.png": 4,
        "class_1/c.png": 7,
    }
    for name, levels in levels_by_name.items():
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((128 + levels * SIGNS).byte().permute(1, 2, 0).numpy()).save(path)
    return tmp_path / "in"


@pytest.fixture
def evaluate(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("advdemo.evaluation.runner.render_plots", lambda summary: b"")
    return partial(advdemo.evaluate, image_directory, tmp_path / "out")


def test_accuracy_falls_from_clean_value_and_misclassified_image_is_no_success(evaluate):
    summary = evaluate(MODEL, method="fgsm", epsilon=np.array([1, 3, 5])).summary
    assert [row["fooled"] for row in summary] == [0.25, 0.5, 0.75]
    x, accuracy, low, high = _get_curve_points(summary, "epsilon", "accuracy")
    assert (x.tolist(), accuracy.tolist()) == ([0, 1, 3, 5], [0.75, 0.5, 0.25, 0])
    # Wilson's formula for 2 of 4.
    assert (low[1], high[1]) == pytest.approx((0.15, 0.85), abs=1e-3)


def test_accuracy_excludes_image_that_attack_corrects(evaluate):
    (row,) = evaluate(MODEL, method=lambda m, x, y, e: x - e * SIGNS, epsilon=2).summary
    assert (row["correct_after"], row["accuracy"], row["fooled"]) == (1, 0.75, 0)


def test_accuracy_behind_defence_is_measured_after_defence(evaluate):
    (row,) = evaluate(MODEL, method="noise", epsilon=0, against="blur:3").summary
    assert (row["correct_before"], row["correct_before_after_defence"]) == (0.75, 0.75)
    assert (row["accuracy"], row["fooled_after_defence"]) == (0.75, 0)


def test_transfer_counts_only_images_that_target_model_gets_right(evaluate, tmp_path):
    first, second = evaluate([MODEL, build_threshold_model(5.5)], method="fgsm", epsilon=3).summary
    assert (first["model"], second["model"]) == ("custom", "custom #2")
    assert (first["clean_accuracy"], second["clean_accuracy"]) == (0.75, 1)
    assert (first["transfer custom"], first["transfer custom #2"]) == (2 / 3, 0.5)
    assert len(read_rows(tmp_path / "out/results.csv")) == 8
    with pytest.raises(advdemo.InputError, match="other classes"):
        evaluate([MODEL, build_linear_model(torch.zeros(3, 3, 8, 8), [0] * 3)])


def test_render_plots_accepts_several_models_and_any_name(image_directory, tmp_path):
    other = build_threshold_model(5.5)
    other.name = r"$\oops$"
    evaluation = advdemo.evaluate(
        image_directory, tmp_path / "out", [MODEL, other], method=["bim", fgsm]
    )
    assert evaluation._repr_png_() == (tmp_path / "out/plots.png").read_bytes()
    assert len(repr(evaluation).splitlines()) == 5


def test_evaluate_prefers_label_table_and_redoes_changed_class(evaluate, image_directory, tmp_path):
    (image_directory / "labels.csv").write_text("file,label\na.png,class 0\nwrong.png,1\n")
    evaluation = evaluate(MODEL, method="fgsm")
    assert (evaluation.summary[0]["clean_accuracy"], evaluation.skipped) == (
        1,
        {"no true class": 2},
    )
    (image_directory / "labels.csv").write_text("file,label\na.png,class 0\nwrong.png,0\n")
    assert evaluate(MODEL, method="fgsm").summary[0]["clean_accuracy"] == 0.5
    assert "accuracy" not in evaluate(MODEL, method="fgsm", labels="none").summary[0]
    assert evaluate(MODEL, method="fgsm").summary[0]["images"] == 2


def test_evaluate_omits_accuracy_if_directories_are_not_classes(evaluate, image_directory):
    (image_directory / "class 0").rename(image_directory / "monday")
    assert evaluate(MODEL, method="fgsm").skipped == {"no true class": 3}
    (image_directory / "class_1").rename(image_directory / "tuesday")
    (row,) = evaluate(MODEL, method="fgsm").summary
    assert row["images"] == 4 and "accuracy" not in row


def test_evaluate_names_custom_attacks_uniquely_and_fails_on_budget_violation(evaluate):
    methods = ["fgsm", fgsm, lambda m, x, y, e: x, lambda m, x, y, e: x + 2 * e]
    evaluation = evaluate(MODEL, method=methods, epsilon=3)
    assert [(row["method"], row.get("accuracy")) for row in evaluation.summary] == [
        ("fgsm", 0.25),
        ("own:fgsm", 0.25),
        ("own:lambda", 0.75),
        ("own:lambda #2", None),
    ]
    assert not evaluation.is_complete and "exceeds ε = 3 by 3" in repr(evaluation)


def define_attack(helper):
    namespace = {"fgsm": fgsm}
    exec(f"helper = {helper}\ndef attack(*args): return helper(*args)", namespace)
    return namespace["attack"]


def test_evaluate_redoes_only_edited_custom_attack(evaluate, tmp_path):
    def run_evaluation(helper):
        summary = evaluate(MODEL, method=["fgsm", define_attack(helper)], epsilon=3).summary
        return summary[1]["accuracy"], [row["seconds"] for row in summary]

    first = run_evaluation("lambda m, x, y, e: x")
    resumed = run_evaluation("lambda m, x, y, e: x")
    edited = run_evaluation("fgsm")
    assert first == resumed and (first[0], edited[0]) == (0.75, 0.25)
    assert edited[1][0] == first[1][0]


def test_function_fingerprint_covers_partial_arguments_and_closures():
    def build_closure(options):
        return lambda *args: iterate_fgsm(*args, **options)

    for build_attack in (
        lambda n: partial(iterate_fgsm, steps=n),
        lambda n: build_closure({"steps": n}),
    ):
        assert (
            compute_function_fingerprint(build_attack(2))
            == compute_function_fingerprint(build_attack(2))
            != compute_function_fingerprint(build_attack(3))
        )


def test_class_names_accept_wordnet_ids():
    classes = ClassNames(advdemo.load_model("mobilenetv3").classes)
    assert classes["n01440764"] == classes["tench, Tinca tinca"] == classes["000"] == "tench"
