"""Saving, reopening, replaying and sharing."""

import io
import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.reporting import reproduction
from advdemo.runner.config import AttackConfig
from advdemo.utils.formatting import format_percent
from advdemo.visualization.animation import render_animation
from tests.support.paths import CAT, SAVED
from tests.support.predictions import predict_labels


@pytest.fixture(scope="module")
def result_directory(erased, tmp_path_factory):
    return erased.save(tmp_path_factory.mktemp("results") / "erased")


def test_save_writes_report_and_images(erased, result_directory):
    report = json.loads((result_directory / "report.json").read_text())
    assert (report["format"], report["metrics"]) == (1, erased.metrics)
    assert report["recipe"]["erase"] == "Pedestrian"
    assert np.array_equal(Image.open(result_directory / "original.png"), erased.original)
    assert np.array_equal(
        Image.open(result_directory / "perturbation.png"), 128 + erased.perturbation
    )
    assert Image.open(result_directory / "figure.png").size == (1920, 1080)
    sample = advdemo.predict(result_directory / "adversarial.png")
    assert np.array_equal(sample.original, erased.adversarial)
    assert np.array_equal(sample.prediction.labels, erased.after.labels)
    assert erased.metrics["hidden"] > 0.3


@pytest.mark.parametrize("name", ["directory", "result.zip"])
def test_result_reopens_and_replays_identically(street, tmp_path, name):
    labels = advdemo.predict(street).prediction.labels.astype(np.uint8)
    labels[:20] = 11
    options = {"iterations": 3, "random_start": True, "seed": 3, "brush": [[40, 50, 50, 90, 90]]}
    result = advdemo.attack(street, erase="Pedestrian", labels=labels, **options)
    path = result.save(tmp_path / name)
    assert np.array_equal(advdemo.replay(path).adversarial, result.adversarial)
    reopened = advdemo.load_result(path)
    assert (reopened.metrics, reopened.recipe.to_dict()) == (
        result.metrics,
        result.recipe.to_dict(),
    )
    for saved, expected in zip(reopened.history, result.history, strict=True):
        assert np.array_equal(saved.image, expected.image)


@pytest.mark.slow
def test_replay_stops_at_saved_step(tmp_path):
    result = advdemo.attack(
        CAT, "mobilenetv3", method="rispp", progress=lambda completed, _: completed == 37
    )
    replayed = advdemo.replay(result.save(tmp_path))
    assert replayed.steps == 37
    assert np.array_equal(replayed.adversarial, result.adversarial)


def test_load_result_opens_format_1_without_digests():
    path = SAVED / "format-1"
    result = advdemo.load_result(path)
    report = json.loads((path / "report.json").read_text())
    assert result.recipe.to_dict() == report["recipe"]
    saved = report["metrics"]
    assert {name: result.metrics[name] for name in saved} == pytest.approx(saved, abs=0.01)
    assert [snapshot.index for snapshot in result.history] == [0, 1, 2, 3]


def test_load_result_recomputes_metrics_and_checks_format(erased, result_directory, tmp_path):
    report = json.loads((result_directory / "report.json").read_text())
    report["metrics"] |= {"hidden": 0.123, "linf": 1}
    edited = shutil.copytree(result_directory, tmp_path / "edited")
    (edited / "report.json").write_text(json.dumps(report), encoding="utf-8-sig")
    assert advdemo.load_result(edited).metrics == erased.metrics
    (edited / "report.json").write_text(json.dumps({**report, "format": 2}))
    with pytest.raises(advdemo.InputError, match="newer advdemo"):
        advdemo.load_result(edited)
    (edited / "report.json").write_text(json.dumps({**report, "format": "one"}))
    with pytest.raises(advdemo.InputError, match="damaged"):
        advdemo.load_result(edited)


def test_command_snippet_and_query_reproduce_run(street, tmp_path, monkeypatch):
    y, x = np.argwhere(advdemo.predict(street).prediction.labels == 9)[0]
    selection = {"at": (x, y), "brush": [[60, 50, 50], [9, 90, 90, 99, 99]]}
    result = advdemo.attack(street, method="rispp", tries=9, stop_when_fooled=False, **selection)
    monkeypatch.chdir(result.save(tmp_path))
    options = result.recipe.to_dict()
    assert main(shlex.split(reproduction.format_command_line(options, False))[1:]) == 0
    assert np.array_equal(Image.open("out/adversarial.png"), result.adversarial)
    namespace = {}
    exec(reproduction.format_python_snippet(options, False), namespace)
    assert np.array_equal(namespace["result"].adversarial, result.adversarial)
    assert (
        AttackConfig.parse(reproduction.from_query(reproduction.to_query(options))).to_dict()
        == options
    )


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["sh", "pwsh"])
def test_command_line_survives_shell_quoting(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    names = ["potter's wheel", "crane (bird)", "a;b & c", "$(echo no)", "@all", "it\u2019s", "1kb"]
    options = {"at": [3, 4], "alpha": 0.5, "against": "jpeg:75", "brush": [[5, 1, 2]]}
    echo = f"{sys.executable} -c 'import sys, json; print(json.dumps(sys.argv[1:]))'"
    commands = [
        reproduction.format_command_line(options | {"target": name}, False) for name in names
    ]
    script = "\n".join(command.replace("advdemo", echo, 1) for command in commands)
    process = subprocess.run([shell, "-c", script], capture_output=True, check=True, text=True)
    for name, line in zip(names, process.stdout.splitlines(), strict=True):
        assert json.loads(line) == [
            *("attack", "original.png", "--at", "3,4", "--alpha", "0.5", "--against", "jpeg:75"),
            *("--brush", "5,1,2", "--target", name, "--out", "out"),
        ]


def test_load_result_scores_earlier_steps_lazily(erased, result_directory):
    model = advdemo.load_model()
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    advdemo.predict(erased.original, model)
    prediction_pass_count = len(passes)
    passes.clear()
    reopened = advdemo.load_result(result_directory, model)
    assert (reopened.verdict, len(passes)) == (erased.verdict, prediction_pass_count + 1)
    step = reopened.history[3]
    assert np.array_equal(step.prediction.labels, predict_labels(erased.history[3].image))
    assert 0 < step.score["hidden"] < erased.metrics["hidden"]
    assert (step.loss, len(passes)) == (erased.history[3].loss, prediction_pass_count + 2)


def test_result_renders_animation_and_notebook_png(erased):
    assert Image.open(io.BytesIO(render_animation(erased))).n_frames == len(erased.history) == 7
    assert Image.open(io.BytesIO(erased._repr_png_())).format == "PNG"


def test_format_percent_never_rounds_up():
    formatted = map(format_percent, [1, 0.9999, 0.99, 0.9899, 0.29, 0.0001, 0])
    assert list(formatted) == ["100%", "99.9%", "99%", "98.9%", "29%", "<0.1%", "0%"]
