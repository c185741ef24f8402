"""CONTRIBUTING.md's three examples, applied to a copy of the package."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.support.paths import ROOT
from tests.support.server_process import run_server

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "advdemo"]
TAGGING_SCRIPT = """
import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.tasks.registry import get_task
from tests.support.networks import IMAGE, NORMALIZATION, build_frozen_model, build_tiny_model

network = build_tiny_model("classification").network
model = build_frozen_model(network, list("abcdefgh"), task="tagging", **NORMALIZATION)
for name, spec in ATTACKS.items():
    if spec.supports_task(get_task(model)) and spec.budget.threat_model != "patch":
        result = advdemo.attack(IMAGE, model, method=name, epsilon=32, tries=30, against="bits:7")
        loaded = advdemo.load_result(result.save(name), model)
        print(name, loaded.metrics["changed"], loaded.verdict)
"""


@pytest.fixture(autouse=True)
def extended_package(tmp_path, monkeypatch):
    """Copy the package, and make the copies and registry edits that CONTRIBUTING.md describes."""
    for directory in ("advdemo", "assets", "tests"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    guide = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    for source, directory in re.findall(r"Copy \[.*?\]\((.*?)\) to `(.*?)`", guide):
        shutil.copy(ROOT / source, tmp_path / directory)
    edits = re.findall(r"`(\w+)` in\s`(\S+)`:\s+```python\n(.*?)```", guide, re.DOTALL)
    assert len(edits) == guide.count("```python")
    for registry_name, path, entry in edits:
        source = (tmp_path / path).read_text(encoding="utf-8")
        end = source.index("\n}", source.index(f"\n{registry_name} = {{")) + 1
        (tmp_path / path).write_text(source[:end] + entry + source[end:], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def run_attack_command(image_path, method):
    """Run `advdemo attack` in a subprocess, and return its report."""
    options = ["--model", "camvid-mobile", "--erase", "Pedestrian", "--epsilon", "10"]
    subprocess.run([*COMMAND, "attack", image_path, "--method", method, *options], check=True)
    return json.loads(Path("out/report.json").read_text(encoding="utf-8"))


def test_example_attack_runs_and_is_listed_by_the_server(street_file):
    assert run_attack_command(street_file, "momentum")["metrics"]["hidden"] > 0.3
    with run_server(command=COMMAND) as server:
        assert "BIM with inertia." in httpx.get(f"{server.url}/advdemo/api/config").text


def test_example_threat_model_only_darkens(street, street_file):
    report = run_attack_command(street_file, "shade")
    assert report["verdict"].endswith("under a shadow of at most 10 levels.")
    assert report["metrics"]["hidden"] > 0.3
    assert (np.array(Image.open("out/adversarial.png")) <= street).all()


def test_example_task_works_with_every_supported_attack():
    output = subprocess.check_output([sys.executable, "-c", TAGGING_SCRIPT]).decode()
    changed = {name: float(fraction) for name, fraction, *_ in map(str.split, output.splitlines())}
    assert changed["precise"] >= 0.75
    assert changed["bim"] > 0.5 > changed["noise"]
    assert "of the tags flipped" in output
