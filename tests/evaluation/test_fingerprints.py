"""An evaluation reuses rows only if the model and the custom attack are unchanged."""

import linecache
import runpy
import subprocess
import sys
import threading

import pytest
import torch
from PIL import Image
from torch import nn

import advdemo
from advdemo import InputError
from advdemo.evaluation.function_fingerprint import compute_function_fingerprint
from advdemo.imaging.resize import shrink_image
from tests.support.networks import IMAGE

ATTACK = """
import enum, functools, logging, re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
import numpy as np, torch

class Mode(enum.Enum):
    FAST = 1
    SLOW = 2

@dataclass
class Settings:
    steps: int

    @property
    def double(self):
        return 2 * self.steps

SETTING, LOG = {}, logging.getLogger("attack")

@functools.cache
def get_setting():
    return SETTING

@torch.no_grad()
def attack(model, image, labels, epsilon):
    LOG.debug("%s", get_setting())
    return image
"""
SETTING_PAIRS = [
    ("Path('a.pt')", "Path('b.pt')"),
    ("torch.float16", "torch.float32"),
    ("np.dtype('f4')", "np.dtype('f8')"),
    ("torch.device('cpu')", "torch.device('meta')"),
    ("Mode.FAST", "Mode.SLOW"),
    ("Decimal(1)", "Decimal(2)"),
    ("re.compile('a')", "re.compile('b')"),
    ("Settings(1)", "Settings(2)"),
    ("torch.sign", "torch.tanh"),
    ("np.sign", "np.tanh"),
    ("torch.zeros(2, 3)", "torch.zeros(3, 2)"),
    ("torch.nn.LeakyReLU(0.1)", "torch.nn.LeakyReLU(0.2)"),
    ("{'a', 'b'}", "{'a', 'c'}"),
    ("[[1], 2]", "[[1, 2]]"),
    ("functools.partial(round, ndigits=1)", "functools.partial(round, ndigits=2)"),
    ("type('C', (), {'_STEPS': 1})", "type('C', (), {'_STEPS': 2})"),
]


class Network(nn.Module):
    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.activation = nn.Conv2d(3, 2, 1), activation

    def forward(self, images):
        return self.activation(self.layer(images)).mean((2, 3))


def build_model(activation=torch.relu, classes=("a", "b"), **settings):
    model = advdemo.Model(Network(activation), classes, task="classification", **settings)
    return model.eval().requires_grad_(False)


@pytest.fixture
def count_reused_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("advdemo.evaluation.runner.render_plots", lambda _: b"plots")
    (tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).save(tmp_path / "in/a.png")

    def evaluate(model=None, **options):
        counts = []
        directories = (tmp_path / "in", tmp_path / "out")
        options["progress"] = lambda done, _: counts.append(done)
        assert advdemo.evaluate(*directories, model or build_model(), **options).is_complete
        return counts[0]

    return evaluate


@pytest.fixture
def load_attack(tmp_path):
    def load(setting):
        (tmp_path / "attack.py").write_text(ATTACK.format(setting))
        return runpy.run_path(str(tmp_path / "attack.py"))["attack"]

    return load


@pytest.mark.parametrize(("first", "second"), SETTING_PAIRS)
def test_evaluate_redoes_rows_after_a_global_changes(count_reused_rows, load_attack, first, second):
    counts = [count_reused_rows(method=load_attack(value)) for value in (first, first, second)]
    assert counts == [0, 1, 0]


@pytest.mark.slow
def test_function_fingerprint_is_equal_in_another_process(load_attack, tmp_path):
    attack = load_attack(f"[{', '.join(first for first, _ in SETTING_PAIRS)}]")
    script = (
        "import runpy, sys;"
        "from advdemo.evaluation.function_fingerprint import compute_function_fingerprint;"
        "print(compute_function_fingerprint(runpy.run_path(sys.argv[1])['attack']))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "attack.py"])
    assert output.decode().strip() == compute_function_fingerprint(attack)


def test_function_fingerprint_follows_notebook_source_and_not_cell_name(monkeypatch):
    def run_cell(name, source):
        monkeypatch.setitem(linecache.cache, name, (len(source), None, [source], name))
        exec(compile(source, name, "exec"), namespace := {"__name__": "__main__"})
        return compute_function_fingerprint(namespace["attack"])

    source = "def attack(model, image, labels, epsilon): return image + 1\n"
    assert run_cell("<cell-1>", source) == run_cell("<cell-2>", source)
    assert run_cell("<cell-1>", source) != run_cell("<cell-3>", source.replace("+", "-"))


def test_unhashable_attack_is_redone_unless_it_has_a_version(count_reused_rows, caplog):
    lock = threading.Lock()

    def attack(model, image, labels, epsilon):
        with lock:
            return image

    versions = [None, None, 1, 1, 2]
    counts = [count_reused_rows(method=attack, method_version=version) for version in versions]
    assert counts == [0, 0, 0, 1, 0]
    assert "method_version" in caplog.text
    with pytest.raises(InputError, match="only to a custom attack"):
        count_reused_rows(method_version=1)


@pytest.mark.parametrize(
    "change",
    [
        {"activation": torch.tanh},
        {"classes": ("b", "a")},
        {"std": (1, 1, 1)},
        {"prepare": lambda image: shrink_image(image, 1500)},
        {"prepare": lambda image: shrink_image(image).convert("L").convert("RGB")},
    ],
)
def test_evaluate_rejects_a_model_with_equal_weights_and_other_behaviour(count_reused_rows, change):
    count_reused_rows()
    with pytest.raises(InputError, match="other settings"):
        count_reused_rows(build_model(**change))


def test_evaluate_resumes_with_a_renamed_model_that_rounds_differently(count_reused_rows):
    count_reused_rows()
    model = build_model(lambda values: values.relu() * (1 + 1e-5))
    model.network.__class__ = type("Renamed", (Network,), {})
    assert count_reused_rows(model) == 1
