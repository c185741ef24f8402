"""`evaluate` takes gradients in batches, and a row does not depend on its batch."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.evaluation.gradient_batching import BATCH_SIZE
from tests.support.paths import CAT
from tests.support.result_tables import read_rows

GRID = {"method": ["bim", "mi-fgsm", "precise"], "epsilon": [2, 5], "iterations": 5}
ROW_COUNT = 6 * (BATCH_SIZE + 2)
BATCH_SIZES = []


class Network(torch.nn.Module):
    """Processes each image separately, so a batch of any size rounds as one image does."""

    should_fail = False

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.randn(3, 3, 8, 8, generator=torch.manual_seed(0)))

    def forward(self, images):
        if images.requires_grad:
            BATCH_SIZES.append(len(images))
            if Network.should_fail:
                raise MemoryError
        logits = [(9 * image.contiguous() * self.weights).sin().sum((1, 2, 3)) for image in images]
        return torch.stack(logits) / 20


@pytest.fixture
def model():
    """It has a registered name, because only registered models are batched."""
    return advdemo.Model(Network(), list("abc"), name="mobilenetv3", task="classification").eval()


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("advdemo.evaluation.runner.render_plots", lambda summary: b"")
    monkeypatch.setenv("ADVDEMO_DEVICE", "cpu")
    directory = tmp_path / "in"
    directory.mkdir()
    for index in range(BATCH_SIZE + 2):
        pixels = np.random.default_rng(index).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(directory / f"{index}.png")
    BATCH_SIZES.clear()
    return directory


def assert_rows_match_single_attacks(image_directory, out, model):
    rows = read_rows(out / "results.csv")
    assert len(rows) == ROW_COUNT
    for row in rows:
        options = {name: row[name] for name in GRID}
        expected = advdemo.attack(image_directory / row["image"], model, **options).metrics
        assert expected["l2"] > 0
        assert all(row[name] == str(expected[name]) for name in ("fooled", "l2", "gradient_calls"))


def test_batching_shares_gradients_and_matches_single_attacks(image_directory, model, tmp_path):
    advdemo.evaluate(image_directory, tmp_path / "out", model, **GRID)
    rows = read_rows(tmp_path / "out/results.csv", exclude=())
    assert set(BATCH_SIZES) == {BATCH_SIZE}
    assert sum(BATCH_SIZES) < 0.9 * sum(int(row["gradient_calls"]) for row in rows)
    assert all(float(row["seconds"]) > 0 for row in rows)
    assert_rows_match_single_attacks(image_directory, tmp_path / "out", model)


def test_custom_model_is_not_batched(image_directory, model, tmp_path):
    model.name = "custom"
    advdemo.evaluate(image_directory, tmp_path / "out", model, iterations=5)
    assert set(BATCH_SIZES) == {1}


def test_pause_keeps_rows_and_gradient_mode(image_directory, model, tmp_path):
    out = tmp_path / "out"
    with torch.no_grad():
        paused = advdemo.evaluate(
            image_directory, out, model, progress=lambda done, _: done == 3, **GRID
        )
        assert not torch.is_grad_enabled()
    assert not paused.is_complete and len(read_rows(out / "results.csv")) == 3
    assert advdemo.evaluate(image_directory, out, model, **GRID).is_complete
    assert_rows_match_single_attacks(image_directory, out, model)


def test_stop_takes_effect_after_one_batch(image_directory, model, tmp_path):
    grid = {"epsilon": range(1, 21), "iterations": 200}
    advdemo.evaluate(
        image_directory, tmp_path / "out", model, progress=lambda *_: bool(BATCH_SIZES), **grid
    )
    assert BATCH_SIZES == [BATCH_SIZE]


def test_failed_batch_is_retried_on_resume(image_directory, model, tmp_path, monkeypatch):
    out = tmp_path / "out"
    monkeypatch.setattr(Network, "should_fail", True)
    assert not advdemo.evaluate(image_directory, out, model, **GRID).is_complete
    assert [row["status"] for row in read_rows(out / "results.csv")] == ["failed"] * ROW_COUNT
    monkeypatch.setattr(Network, "should_fail", False)
    assert advdemo.evaluate(image_directory, out, model, **GRID).is_complete


@pytest.mark.slow
def test_batched_rows_do_not_depend_on_other_images(image_directory, tmp_path):
    for index, path in enumerate(sorted(image_directory.iterdir())):
        Image.open(CAT).rotate(9 * index).save(path)
    subset = tmp_path / "subset"
    subset.mkdir()
    for name in ("3.png", "8.png"):
        shutil.copy(image_directory / name, subset)
    for directory in (image_directory, subset):
        advdemo.evaluate(directory, tmp_path / f"{directory.name}-out", "mobilenetv3", **GRID)
    all_rows, subset_rows = (
        read_rows(tmp_path / f"{name}-out/results.csv") for name in ("in", "subset")
    )
    assert subset_rows == [row for row in all_rows if row["image"] in ("3.png", "8.png")]
    assert len(subset_rows) == 12 and all(row["fooled"] == "True" for row in subset_rows)
