"""The defences, `survive`, and adaptive attacks."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.core.tensors import to_levels
from advdemo.defences import bpda
from advdemo.defences.registry import DEFENCES, DefenceConfig
from advdemo.defences.surrogates import apply_surrogate
from advdemo.defences.transforms import apply_defence
from advdemo.utils.formatting import format_percent
from tests.support.paths import CAT
from tests.support.predictions import build_linear_model, measure_erasure, predict_labels

STRONG_ATTACK_OPTIONS = {"erase": "Pedestrian", "method": "precise", "epsilon": 8}


def round_trip_jpeg(pixels, quality=75):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


@pytest.mark.parametrize("name", DEFENCES)
def test_defence_scales_with_strength_and_accepts_any_size(name, street):
    def measure_distortion(strength, image=street):
        defended = apply_defence(
            image, DefenceConfig.parse(f"{name}:{strength}"), np.random.default_rng(0)
        )
        assert (defended.shape, defended.dtype) == (image.shape, np.uint8)
        return np.abs(defended - image.astype(int)).mean()

    low, high, _ = DEFENCES[name].strength_range
    min_distortion, mid_distortion, max_distortion = sorted(
        [
            measure_distortion(low),
            measure_distortion(DEFENCES[name].default_strength),
            measure_distortion(high),
        ]
    )
    assert mid_distortion > 0
    assert max_distortion > 2 * min_distortion
    measure_distortion(high, street[:1, :2])
    surrogate_output = apply_surrogate(to_levels(street[:1, :2]), DefenceConfig(name, high))
    assert surrogate_output.shape == (1, 3, 1, 2)


@pytest.mark.parametrize("name", ["resize", "blur"])
def test_linear_defence_matches_its_surrogate(name, street):
    defence = DefenceConfig.parse(name)
    expected = to_levels(apply_defence(street, defence, None))
    assert (apply_surrogate(to_levels(street), defence) - expected).abs().mean() < 0.6


def test_survive_measures_against_defended_original(erased):
    (row,) = advdemo.survive(erased, "JPEG:60")
    clean, attacked = round_trip_jpeg(erased.original, 60), round_trip_jpeg(erased.adversarial, 60)
    expected = measure_erasure(clean, attacked, "Pedestrian")
    assert (row.score["hidden"], row.score["preserved"]) == pytest.approx(expected)
    pixels_before, pixels_after = (
        (predict_labels(image) == 9).sum() for image in (clean, attacked)
    )
    assert row.remains == pytest.approx(max(0, 1 - pixels_after / pixels_before))
    assert row.clean_kept == (predict_labels(clean) == predict_labels(erased.original)).mean() < 1


@pytest.mark.parametrize("options", [{"erase": "Pedestrian"}, {}, {"model": "mobilenetv3"}])
@pytest.mark.slow
def test_survive_gives_zero_perturbation_no_credit(street, options):
    result = advdemo.attack(street, method="noise", epsilon=0, **options)
    rows = advdemo.survive(result, ["jpeg:2", "blur:8", "noise:50", "dead-pixels:10", "bits:1"])
    assert {row.remains for row in rows} <= {0, None}
    assert min(row.clean_kept for row in rows) < 0.7


def test_rebase_drops_goal_when_defence_leaves_only_stray_pixels(erased):
    goal = erased.goal
    defended = replace(erased.before, labels=erased.before.labels.copy())
    positions = np.flatnonzero(goal.object_mask)
    defended.labels.flat[positions[len(positions) // 10 :]] = 0
    assert goal.rebase_on_prediction(defended).object_mask.sum() == len(positions) // 10
    defended.labels.flat[positions[2:]] = 0
    assert goal.rebase_on_prediction(defended) is None


def test_survive_does_not_count_return_to_original_class():
    # The model predicts class 1 above 136. At one bit, 130 becomes 255, and 126 becomes 0.
    model = build_linear_model(torch.stack([torch.zeros(3, 1, 1), torch.ones(3, 1, 1)]), [1.6, 0])
    image = np.full((1, 1, 3), 130, np.uint8)
    result = advdemo.attack(image, model, method="noise", epsilon=5, seed=0)
    result.adversarial[:] = 126
    (row,) = advdemo.survive(result, "bits:1")
    assert (row.clean_kept, row.remains) == (0, 0)


@pytest.mark.slow
def test_survive_measures_transfer_to_compatible_model(erased):
    rows = advdemo.survive(erased)
    row = rows[-1]
    assert [row.treatment.split(":")[0] for row in rows] == [*DEFENCES, "model"]
    before, after = (
        predict_labels(image, "camvid-mobile") for image in (erased.original, erased.adversarial)
    )
    assert row.score["hidden"] == (after != 9)[before == 9].mean() < erased.metrics["hidden"]
    assert row.remains == pytest.approx(max(0, 1 - (after == 9).sum() / (before == 9).sum()))
    with pytest.raises(advdemo.InputError, match="other classes"):
        advdemo.survive(erased, "model:mobilenetv3")


def test_survive_command_writes_table(erased, tmp_path, capsys):
    directory = str(erased.save(tmp_path))
    arguments = [
        "survive",
        directory,
        "--treatment",
        "jpeg:50",
        "--treatment",
        "bits",
        "--out",
        directory,
    ]
    assert main(arguments) == 0
    assert "jpeg:50" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "survival.csv").open(encoding="utf-8-sig")))
    assert float(rows[1]["remains"]) == advdemo.survive(directory, "bits:4")[0].remains
    assert advdemo.load_result(directory).metrics == erased.metrics
    assert main(arguments) == 2
    erased.save(directory, overwrite=True)
    assert not (tmp_path / "survival.csv").exists()


def test_survive_command_never_overwrites_result_zip(erased, tmp_path, capsys):
    path = str(erased.save(tmp_path / "result.zip"))
    assert main(["survive", path, "--out", path, "--overwrite"]) == 2
    assert "would be lost" in capsys.readouterr().err
    assert advdemo.load_result(path).metrics == erased.metrics


def test_jpeg_stops_plain_attack_but_not_adaptive_attack(street, tmp_path):
    plain = advdemo.attack(street, **STRONG_ATTACK_OPTIONS)
    result = advdemo.attack(street, iterations=30, against="jpeg:75", **STRONG_ATTACK_OPTIONS)
    hidden, preserved = measure_erasure(
        round_trip_jpeg(street), round_trip_jpeg(result.adversarial), "Pedestrian"
    )
    assert advdemo.survive(plain, "jpeg:75")[0].remains < 0.8
    assert result.metrics["hidden_after_defence"] == pytest.approx(hidden)
    assert result.metrics["preserved_after_defence"] == pytest.approx(preserved)
    assert hidden > 0.97
    undefended_metrics = measure_erasure(street, result.adversarial, "Pedestrian")
    assert (result.metrics["hidden"], result.metrics["preserved"]) == pytest.approx(
        undefended_metrics
    )
    assert result.verdict.startswith(f"After JPEG at quality 75: {format_percent(hidden)} hidden")
    assert advdemo.load_result(result.save(tmp_path)).metrics == result.metrics


@pytest.mark.parametrize("name", DEFENCES)
@pytest.mark.slow
def test_adaptive_attack_outperforms_plain_attack(name):
    options = {"model": "mobilenetv3", "target": "goldfish", "epsilon": 3, "iterations": 12}
    plain, adaptive = (advdemo.attack(CAT, against=against, **options) for against in (None, name))
    plain_log_probability, adaptive_log_probability = (
        advdemo.survive(result, name)[0].attacked.logits.log_softmax(1)[0, 1]
        for result in (plain, adaptive)
    )
    assert adaptive_log_probability > plain_log_probability
    assert adaptive.metrics["gradient_calls"] == 12 * (3 if DEFENCES[name].is_random else 1)


@pytest.mark.slow
def test_black_box_attack_works_through_defence():
    options = {"method": "sparse-rs", "tries": 100, "against": "median", "pixels": 400}
    result = advdemo.attack(CAT, "mobilenetv3", stop_when_fooled=False, **options)
    (row,) = advdemo.survive(result, "median")
    top_class = row.clean.prediction.labels.item()
    assert row.attacked.prediction.shares[top_class] < row.clean.prediction.shares[top_class]


def test_attack_never_sees_random_sample_used_for_scoring(street, monkeypatch):
    defended_images = []

    def record_defence(*arguments):
        defended_images.append(apply_defence(*arguments))
        return defended_images[-1]

    monkeypatch.setattr(bpda, "apply_defence", record_defence)
    result = advdemo.attack(street, "camvid-mobile", method="fgsm", against="noise:30", seed=4)
    (row,) = advdemo.survive(result, "noise:30")
    assert len(defended_images) >= 4
    assert not any(np.array_equal(image, row.clean.original) for image in defended_images)


def test_replay_reproduces_random_defence_for_unseeded_method(street, tmp_path):
    options = {"method": "fewest-pixels", "iterations": 2, "against": "noise", "seed": 4}
    result = advdemo.attack(street, "camvid-mobile", **options)
    assert np.array_equal(advdemo.replay(result.save(tmp_path)).adversarial, result.adversarial)


def test_survive_skips_unavailable_transfer_model(erased, monkeypatch, caplog):
    monkeypatch.setattr(
        "advdemo.runner.defence_evaluation.find_transfer_models", lambda _: ["./gone"]
    )
    assert len(advdemo.survive(erased)) == len(DEFENCES)
    assert "Transfer to another model is left out" in caplog.text
