"""`score` on one external image, and on a directory of submissions."""

import csv
import io

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.cli import main
from tests.support.custom_attacks import GREY_IMAGE, MODEL, SIGNS, build_threshold_model
from tests.support.predictions import build_linear_model


def perturb_image(levels):
    """Return GREY_IMAGE + levels · SIGNS as an unrounded 3×H×W tensor in [0, 1]."""
    return (128 + levels * SIGNS) / 255


def save_perturbed(path, levels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((128 + levels * SIGNS).byte().permute(1, 2, 0).numpy()).save(path)


def test_score_matches_attack_and_its_result_reopens(tmp_path):
    attacked = advdemo.attack(GREY_IMAGE, MODEL, method="fgsm", epsilon=3)
    scored = advdemo.score(GREY_IMAGE, attacked.adversarial, MODEL, epsilon=3)
    assert scored.succeeded and scored.verdict == attacked.verdict
    reopened = advdemo.load_result(scored.save(tmp_path / "saved"), MODEL)
    assert reopened.report() == scored.report()
    assert not advdemo.score(GREY_IMAGE, perturb_image(2), MODEL).succeeded
    with pytest.raises(advdemo.InputError, match="made elsewhere"):
        advdemo.replay(tmp_path / "saved", MODEL)


def test_score_enforces_epsilon_only_if_set():
    assert advdemo.score(GREY_IMAGE, perturb_image(40), MODEL).metrics["linf"] == 40
    with pytest.raises(advdemo.InputError, match="exceeds ε = 4 by 36"):
        advdemo.score(GREY_IMAGE, perturb_image(40), MODEL, epsilon=4)


def test_score_reads_option_names_in_any_letter_case():
    with pytest.raises(advdemo.InputError, match="exceeds ε = 4 by 36"):
        advdemo.score(GREY_IMAGE, perturb_image(40), MODEL, Epsilon=4)
    with pytest.raises(advdemo.InputError, match="omit method='pgd'"):
        advdemo.score(GREY_IMAGE, perturb_image(40), MODEL, Method="pgd")


def test_score_accepts_an_unrounded_original_at_a_rounding_tie():
    original = torch.full((3, 8, 8), 126.5 / 255)
    assert advdemo.score(original, original + 3 / 255, MODEL, epsilon=3).metrics["linf"] == 3


def test_score_reports_when_rounding_undid_the_attack():
    undone, weak = (
        advdemo.score(GREY_IMAGE, perturb_image(levels), build_threshold_model(0.2))
        for levels in (0.4, 0.1)
    )
    assert not undone.succeeded and "Rounding to 8 bits undid" in undone.remarks
    assert "Rounding" not in weak.remarks


def test_score_checks_epsilon_before_resizing():
    model = build_linear_model(
        torch.stack([0 * SIGNS, SIGNS]), [99, 0], prepare=lambda image: image.resize((8, 8))
    )
    original = np.full((32, 32, 3), 128, np.uint8)
    adversarial = original.copy()
    adversarial[5, 5] += 9
    assert (
        "no value had moved by more than 9" in advdemo.score(original, adversarial, model).remarks
    )
    with pytest.raises(advdemo.InputError, match="exceeds ε = 4 by 5"):
        advdemo.score(original, adversarial, model, epsilon=4)
    assert advdemo.score(original, perturb_image(3), model, epsilon=3).metrics["linf"] == 3
    with pytest.raises(advdemo.InputError, match="is 16×32, but the original is 32×32"):
        advdemo.score(original, original[:, :16], model)


def test_grading_continues_after_an_invalid_submission(tmp_path):
    directory = tmp_path / "handed in"
    model = build_threshold_model(2.2)
    for name, levels in {"=ada.png": 3, "bo/cat.png": 1, "cy.png": 9, "original.png": 0}.items():
        save_perturbed(directory / name, levels)
    np.save(directory / "di.npy", perturb_image(2.4)[None].numpy())
    np.save(directory / "ed.npy", np.array([{}]))
    (directory / "flo.png").write_text("my dog ate it")
    advdemo.attack(GREY_IMAGE, model, epsilon=4).save(directory / "gus")
    grades = advdemo.score(directory / "original.png", directory, model, epsilon=4)
    table = grades.save(tmp_path / "out")
    rows = list(csv.DictReader(io.StringIO(table.read_text("utf-8-sig"))))
    assert [(row["submission"], row["status"], row["fooled"]) for row in rows] == [
        ("'=ada.png", "ok", "True"),
        ("bo/cat.png", "ok", "False"),
        ("cy.png", "exceeds epsilon", "False"),
        ("di.npy", "undone by rounding", "False"),
        ("ed.npy", "refused", "False"),
        ("flo.png", "refused", "False"),
        ("gus/adversarial.png", "ok", "True"),
    ]
    with pytest.raises(advdemo.InputError, match="--overwrite"):
        grades.save(table)
    grades.save(table, overwrite=True)
    table.write_bytes(table.read_bytes().replace(b"linf", b"mark,linf", 1))
    with pytest.raises(advdemo.InputError, match="would be lost"):
        grades.save(table, overwrite=True)
    with pytest.raises(advdemo.InputError, match="no class 'dog'"):
        advdemo.score(GREY_IMAGE, directory, model, target="dog")


def test_grading_matches_submissions_to_originals_by_name(tmp_path):
    for name, levels in {"cat.png": 0, "big_cat.png": -9}.items():
        save_perturbed(tmp_path / "originals" / name, levels)
    for name, levels in {"ada/cat.png": 3, "bo_big_cat.png": -7, "bobcat.png": 3}.items():
        save_perturbed(tmp_path / "in" / name, levels)
    rows = advdemo.score(tmp_path / "originals", tmp_path / "in", MODEL).rows
    assert [row["linf"] for row in rows] == [3, 2, None]


def test_score_command_accepts_a_pair_and_a_directory(tmp_path, street, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    attacked = advdemo.attack(street, "camvid-mobile", erase="Pedestrian", method="fgsm", epsilon=4)
    Image.fromarray(street).save("street.png")
    Image.fromarray(attacked.adversarial).save("in/ada.png")
    arguments = ["--model", "camvid-mobile", "--erase", "Pedestrian", "--epsilon"]
    assert main(["score", "street.png", "in/ada.png", *arguments, "4"]) == 0
    assert attacked.verdict in capsys.readouterr().out
    assert main(["score", "street.png", "in/ada.png", *arguments, "3"]) == 2
    assert main(["score", "street.png", "in", *arguments, "4"]) == 0
    assert attacked.verdict in (tmp_path / "out/scores.csv").read_text()


def test_grading_reads_the_adversarial_image_of_a_zipped_result(tmp_path):
    original = tmp_path / "original.png"
    save_perturbed(original, 0)
    result = advdemo.attack(original, MODEL, epsilon=8)
    result.save(tmp_path / "in/ada.zip")
    (tmp_path / "in/bob.zip").write_text("no zip")
    ada, bob = advdemo.score(original, tmp_path / "in", MODEL, epsilon=8).rows
    assert (ada["fooled"], ada["verdict"], bob["status"]) == (True, result.verdict, "refused")
