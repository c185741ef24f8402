"""Directories that the released versions wrote still open, resume and can be overwritten."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import advdemo
from advdemo import InputError
from advdemo.cli import main
from advdemo.outputs.directory import list_managed_files
from advdemo.visualization import chart_data
from tests.support.paths import SAVED

IMAGES = SAVED / "images"
MODEL = "camvid-mobile"
RELEASES = ["fb566fd", "421650f"]
ERASE = {"erase": "Building"}
LEARN_OPTIONS = {"method": "universal", "repeat": "square", "size": 32, "iterations": 4}


@pytest.fixture(autouse=True)
def stub_figures(monkeypatch):
    monkeypatch.setattr("advdemo.evaluation.runner.render_plots", lambda _: b"new plots")
    monkeypatch.setattr(
        "advdemo.visualization.figures.render_result_figure", lambda _: b"new figure"
    )


@pytest.fixture
def copy_saved_output(tmp_path):
    def copy_directory(name):
        """Copy tests/saved/`name` to a temporary directory, and rebuild its database."""
        directory = shutil.copytree(SAVED / name, tmp_path / "out")
        if (dump := directory / "progress.sql").exists():
            script = dump.read_text().replace(
                '"IMAGE_DIRECTORY"', json.dumps(str(IMAGES.resolve()))
            )
            with closing(sqlite3.connect(directory / "progress.sqlite")) as database:
                database.executescript(script)
            dump.unlink()
        return directory

    return copy_directory


def read_seconds(directory):
    with (directory / "results.csv").open(encoding="utf-8-sig") as file:
        return [row["seconds"] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("name", "options", "are_rows_valid"),
    [
        ("fb566fd/evaluation-untargeted", {}, True),
        ("fb566fd/evaluation-erase", ERASE, False),
        ("fb566fd/evaluation-defended", {"against": "noise:8"}, False),
        ("421650f/evaluation-erase", ERASE | {"overwrite": True}, True),
        ("421650f/evaluation-defended", {"against": "noise:8"}, True),
        ("421650f/evaluation-survive", ERASE | {"survive": "jpeg"}, False),
    ],
)
def test_paused_evaluation_resumes_and_redoes_only_outdated_rows(
    copy_saved_output, name, options, are_rows_valid
):
    directory = copy_saved_output(name)
    old_seconds = read_seconds(directory)
    assert advdemo.evaluate(IMAGES, directory, MODEL, iterations=2, **options).is_complete
    new_seconds = read_seconds(directory)
    assert len(new_seconds) == 3
    assert [value in new_seconds for value in old_seconds] == [are_rows_valid] * 2
    advdemo.evaluate(IMAGES, directory, MODEL, iterations=2, **options | {"overwrite": False})
    assert read_seconds(directory) == new_seconds


@pytest.mark.parametrize("method", ["patch", "carlini-wagner"])
def test_old_rows_of_changed_methods_are_redone(copy_saved_output, method):
    directory = copy_saved_output("421650f/evaluation-erase")
    redone_seconds, kept_seconds = read_seconds(directory)
    for report in directory.glob("*.csv"):
        report.unlink()
    with closing(sqlite3.connect(directory / "progress.sqlite")) as database, database:
        database.execute(
            "UPDATE outcomes SET row = json_set(row, '$.method', ?) WHERE image = 'a.png'", [method]
        )
    advdemo.evaluate(IMAGES, directory, MODEL, iterations=2, overwrite=True, **ERASE)
    new_seconds = read_seconds(directory)
    assert (redone_seconds in new_seconds, kept_seconds in new_seconds) == (False, True)


def test_old_evaluation_rejects_another_model_and_still_resumes(copy_saved_output):
    directory = copy_saved_output("fb566fd/evaluation-untargeted")
    old_seconds = read_seconds(directory)
    changed_model = advdemo.load_model(MODEL)
    changed_model.mean += 0.1
    with pytest.raises(InputError, match="other settings"):
        advdemo.evaluate(IMAGES, directory, changed_model, iterations=2)
    advdemo.evaluate(IMAGES, directory, MODEL, iterations=2)
    assert read_seconds(directory)[:2] == old_seconds


@pytest.mark.parametrize("name", ["results.csv", "summary.csv"])
def test_edited_report_of_old_evaluation_is_kept(copy_saved_output, name):
    path = copy_saved_output("421650f/evaluation-erase") / name
    path.write_bytes(edited := path.read_bytes().replace(b"bim", b"checked", 1))
    with pytest.raises(InputError, match=f"{name}.*would be lost"):
        advdemo.evaluate(IMAGES, path.parent, MODEL, iterations=2, overwrite=True, **ERASE)
    assert path.read_bytes() == edited


def test_paused_learn_run_resumes(copy_saved_output):
    directory = copy_saved_output("421650f/learned")
    steps = []
    assert advdemo.load_learned(directory).report.steps == 2
    advdemo.learn(
        IMAGES, MODEL, out=directory, progress=lambda *counts: steps.append(counts), **LEARN_OPTIONS
    )
    assert [completed for completed, total in steps if total] == [3, 4]
    assert advdemo.load_learned(directory).report.ending == "finished"


def test_old_applied_directory_is_replaced_only_with_overwrite(copy_saved_output):
    directory = copy_saved_output("421650f/applied")
    learned = SAVED / "421650f/learned"
    with pytest.raises(InputError, match="already holds"):
        advdemo.apply(learned, IMAGES, out=directory)
    advdemo.apply(learned, IMAGES, out=directory, overwrite=True, progress=lambda *_: True)
    assert [path.name for path in (directory / "photos").iterdir()] == ["000000-a.png"]


@pytest.mark.parametrize("release", RELEASES)
def test_old_result_opens_with_its_sweep_and_can_be_overwritten(copy_saved_output, release):
    directory = copy_saved_output(f"{release}/result")
    old_report = json.loads((directory / "report.json").read_text())
    result = advdemo.load_result(directory)
    assert result.metrics["linf"] == old_report["metrics"]["linf"]
    assert all({"appeared", "estimated"} <= point.keys() for point in result.sweep)
    assert chart_data.build_sweep_chart(result).series["hidden"] == [
        point["hidden"] for point in old_report["sweep"]
    ]
    result.save(directory, overwrite=True)
    assert (directory / "figure.png").read_bytes() == b"new figure"
    assert not list(directory.glob("survival.*"))


@pytest.mark.parametrize("release", RELEASES)
def test_old_prediction_can_be_overwritten(copy_saved_output, release):
    directory = copy_saved_output(f"{release}/prediction")
    arguments = ["attack", str(IMAGES / "a.png"), "--model", MODEL, "--iterations", "1"]
    assert main([*arguments, "--out", str(directory), "--overwrite"]) == 0
    assert not list(directory.glob("prediction.*"))


@pytest.mark.parametrize("path", sorted(SAVED.glob("*[df]/*/")), ids=lambda path: path.name)
def test_list_managed_files_covers_old_output(copy_saved_output, path):
    directory = copy_saved_output(path.relative_to(SAVED))
    expected = set(filter(Path.is_file, directory.rglob("*")))
    (directory / "mine.png").write_bytes(b"mine")
    assert list_managed_files(directory) == expected
