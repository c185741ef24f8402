import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from advdemo.cli import main
from advdemo.models.camvid import CLASSES
from advdemo.models.palettes import build_legend_colours
from advdemo.models.registry import MODELS
from advdemo.runner import attack_run
from tests.support.paths import CAT
from tests.support.predictions import predict_labels


def test_invalid_option_is_rejected_without_importing_torch():
    arguments = ["attack", "image.png", "--epsilon", "0.03"]
    command = [sys.executable, "-X", "importtime", "-m", "advdemo", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert "levels of 0" in process.stderr
    assert "torch" not in process.stderr.split()


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "advdemo", "attack", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--pixels-per-try" in process.stdout
    assert not {"torch", "numpy", "gradio"} & set(process.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["camvid-deeplab", "camvid-mobile", "mobilenetv3"])
def test_attack_command_imports_no_model_library_for_small_model(model, street_file, tmp_path):
    arguments = ["attack", street_file, "--model", model, "--method", "fgsm", "--out", tmp_path]
    command = [sys.executable, "-X", "importtime", "-m", "advdemo", *arguments]
    imported = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    )
    assert "torch" in imported
    assert not {"timm", "torchvision", "transformers", "gradio", "sympy"} & imported


def test_models_command_lists_registered_models(capsys):
    assert main(["models"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(MODELS)


def test_predict_command_prints_classes_and_saves_label_map(street, street_file, tmp_path, capsys):
    assert main(["predict", str(street_file), "--out", str(tmp_path)]) == 0
    assert "Pedestrian" in capsys.readouterr().out
    expected = np.array(build_legend_colours(CLASSES))[predict_labels(street)]
    assert np.array_equal(Image.open(tmp_path / "prediction.png"), expected)


@pytest.mark.slow
def test_replay_command_reproduces_attack(tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    options = "--model mobilenetv3 --method rispp --tries 50 --no-stop-when-fooled --epsilon 2"
    arguments = ["attack", str(CAT), *options.split(), "--out", str(first)]
    assert main(arguments) == 0
    assert re.search("50 tries.*RISPP does not use epsilon", capsys.readouterr().out)
    assert main(["replay", str(first), "--out", str(second)]) == 0
    assert (first / "adversarial.png").read_bytes() == (second / "adversarial.png").read_bytes()
    assert (first / "adversarial.png").read_bytes() != (first / "original.png").read_bytes()
    assert main(arguments) == 2
    assert main([*arguments, "--overwrite"]) == 0


def test_attack_command_saves_best_result_after_interrupt(street_file, tmp_path, monkeypatch):
    build_snapshot = attack_run.AttackRun.build_snapshot

    def interrupt_at_step_2(run, step):
        if step.index == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return build_snapshot(run, step)

    monkeypatch.setattr(attack_run.AttackRun, "build_snapshot", interrupt_at_step_2)
    assert main(["attack", str(street_file), "--erase", "pedestrian", "--out", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["ending"], report["history"][-1]["step"]) == ("stopped", 2)
    assert report["metrics"]["hidden"] > 0


def test_main_defaults_to_serve_command(capsys):
    assert main(["--max-seconds", "0"]) == 2
    assert "The limit max_seconds cannot be" in capsys.readouterr().err


def test_usage_error_is_one_line(capsys):
    assert main(["attack", "photo.png", "--epsilom", "3"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--epsilom" in line
