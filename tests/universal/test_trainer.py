"""`advdemo.learn` on tiny networks."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo import InputError
from advdemo.universal import strategies, trainer, training_set
from advdemo.universal.optimizer import PerturbationOptimizer
from tests.support.networks import (
    IMAGE,
    NORMALIZATION,
    SIDE,
    build_frozen_model,
    build_tiny_model,
    get_goal_options,
)
from tests.support.predictions import build_linear_model
from tests.support.training_data import NOISE_OPTIONS, build_red_classifier, write_images

pytestmark = pytest.mark.slow
TASKS = ("classification", "segmentation", "detection")


@pytest.fixture
def image_directory(tmp_path):
    return write_images(tmp_path / "images", 10)


def get_main_metrics(learned):
    return next(iter(learned.report.outcomes.values()))


def test_learn_patch_reaches_known_optimum_and_beats_control(image_directory):
    learned = advdemo.learn(
        image_directory, build_red_classifier(), target="red", area=0.2, iterations=15
    )
    opaque_pixels = learned.pixels[learned.pixels[..., 3] == 255]
    assert (opaque_pixels[:, :3] == (255, 0, 0)).all()
    metrics = get_main_metrics(learned)
    assert (metrics.learned["fooled"], metrics.control["fooled"]) == (1, 0)
    assert learned.report.held_back == ["008.png", "009.png"]
    assert "a random patch" in learned.summary


def test_learn_noise_reaches_optimum_of_linear_model(image_directory):
    signs = np.random.default_rng(0).choice([-1, 1], (3, SIDE, SIDE))
    weights = torch.stack([torch.zeros(signs.shape), torch.tensor(signs).float()])
    model = build_linear_model(weights, [100, 0])
    learned = advdemo.learn(
        image_directory, model, target="class 1", iterations=40, **NOISE_OPTIONS
    )
    assert np.array_equal(learned.pixels, 128 + 12 * signs.transpose(1, 2, 0))
    metrics = get_main_metrics(learned)
    assert (metrics.learned["fooled"], metrics.control["fooled"]) == (1, 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options", [{"area": 0.3}, {**NOISE_OPTIONS, "epsilon": 40}], ids=["patch", "noise"]
)
def test_learn_beats_control_on_every_task(image_directory, task, options):
    model = build_tiny_model(task)
    goal = get_goal_options(task) or {"target": "hen"}
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    learned = advdemo.learn(image_directory, model, iterations=25, hold_back=0.4, **goal, **options)
    metrics = get_main_metrics(learned)
    metric_name = "hidden" if "erase" in goal else "fooled"
    assert metrics.learned[metric_name] > metrics.control[metric_name]
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("options", [{"area": 0.4}, {**NOISE_OPTIONS, "epsilon": 60}])
def test_learn_returns_greyscale_perturbation_for_greyscale_model(image_directory, options):
    model = build_red_classifier(channels=1)
    learned = advdemo.learn(image_directory, model, target="red", iterations=20, **options)
    assert np.ptp(learned.pixels[..., :3], axis=2).max() == 0
    assert advdemo.apply(learned, IMAGE, model).after.shares[1] > 0.495


@pytest.mark.parametrize(("repeat", "height"), [("strip", SIDE), ("square", 8)])
def test_learn_noise_tile_is_strip_or_square(image_directory, monkeypatch, repeat, height):
    monkeypatch.setattr(strategies, "NOISE_TILE_SIZE", 8)
    learned = advdemo.learn(
        image_directory,
        build_red_classifier(),
        target="red",
        iterations=20,
        repeat=repeat,
        **NOISE_OPTIONS,
    )
    assert learned.pixels.shape == (height, 8, 3)
    assert (
        advdemo.apply(learned, IMAGE, build_red_classifier()).perturbation == (12, -12, -12)
    ).all()


def test_learn_does_not_train_on_validation_images(image_directory):
    first = advdemo.learn(
        image_directory, build_tiny_model("classification"), iterations=5, **NOISE_OPTIONS
    )
    for name in first.report.held_back:
        Image.fromarray(255 - np.array(Image.open(image_directory / name))).save(
            image_directory / name
        )
    second = advdemo.learn(
        image_directory, build_tiny_model("classification"), iterations=5, **NOISE_OPTIONS
    )
    assert np.array_equal(first.pixels, second.pixels)


def test_learn_counts_skipped_images(image_directory):
    (image_directory / "copy.png").write_bytes((image_directory / "000.png").read_bytes())
    (image_directory / "notes.txt").write_text("hello")
    Image.new("RGB", (SIDE, SIDE), "red").save(image_directory / "red.png")
    Image.fromarray(IMAGE[:20]).save(image_directory / "00-wide.png")
    report = advdemo.learn(
        image_directory, build_red_classifier(), target="red", iterations=2
    ).report
    assert report.skipped == {
        "the same as another": 1,
        "unreadable": 1,
        "not suited to the goal": 1,
    }
    assert report.learned_from + len(report.held_back) == 11


def test_learn_subsamples_evenly_above_max_images(image_directory, monkeypatch):
    monkeypatch.setattr(training_set, "MAX_IMAGES", 5)
    report = advdemo.learn(image_directory, build_red_classifier(), iterations=1).report
    assert (report.learned_from, report.held_back) == (4, ["008.png"])
    assert sum(report.skipped.values()) == 5


@pytest.mark.parametrize("options", [{}, NOISE_OPTIONS])
def test_learn_resumes_stopped_run_to_identical_result(image_directory, options):
    model = build_tiny_model("classification")
    out = image_directory / "out"
    uninterrupted = advdemo.learn(image_directory, model, iterations=12, **options)
    stopped = advdemo.learn(
        image_directory,
        model,
        iterations=12,
        out=out,
        progress=lambda completed, _: completed == 5,
        **options,
    )
    assert (stopped.report.ending, advdemo.load_learned(out).report.steps) == ("stopped", 5)
    progress_counts = []
    resumed = advdemo.learn(
        image_directory,
        model,
        iterations=12,
        out=out,
        progress=lambda completed, _: progress_counts.append(completed),
        **options,
    )
    assert [completed for completed in progress_counts if completed] == list(range(6, 13))
    assert np.array_equal(resumed.pixels, uninterrupted.pixels)
    assert not np.array_equal(stopped.pixels, uninterrupted.pixels)


def test_learn_resumes_from_checkpoint_after_crash(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    options = {"iterations": 6, "out": tmp_path / "out", **NOISE_OPTIONS}
    progress_counts = []
    with pytest.raises(ZeroDivisionError):
        advdemo.learn(
            image_directory,
            build_red_classifier(),
            progress=lambda completed, _: 1 / (completed - 4),
            **options,
        )
    advdemo.learn(
        image_directory,
        build_red_classifier(),
        progress=lambda completed, _: progress_counts.append(completed),
        **options,
    )
    assert [completed for completed in progress_counts if completed] == [5, 6]


def test_learn_returns_best_state_after_interrupt(image_directory, monkeypatch):
    original_step = PerturbationOptimizer.step

    def negate_and_interrupt(optimizer):
        if optimizer.step_count == 18:
            optimizer.state.levels = -optimizer.state.levels
            raise KeyboardInterrupt
        original_step(optimizer)

    monkeypatch.setattr(PerturbationOptimizer, "step", negate_and_interrupt)
    learned = advdemo.learn(
        image_directory, build_red_classifier(), target="red", iterations=20, **NOISE_OPTIONS
    )
    assert learned.report.ending == "stopped"
    assert (learned.pixels == (140, 116, 116)).all()


def test_learn_rejects_output_of_different_run_without_overwrite(image_directory, tmp_path):
    options = {"iterations": 2, "out": tmp_path / "out"}
    advdemo.learn(image_directory, build_red_classifier(), **options)
    with pytest.raises(InputError, match="differs in seed"):
        advdemo.learn(image_directory, build_red_classifier(), seed=1, **options)
    with pytest.raises(InputError, match="differs in photos"):
        advdemo.learn(
            write_images(image_directory, 1, first_index=50), build_red_classifier(), **options
        )
    advdemo.learn(
        image_directory, build_red_classifier(), overwrite=True, **options, **NOISE_OPTIONS
    )
    names = {path.name for path in options["out"].glob("[!.]*")}
    assert names == {"noise.png", "learned.json", "progress.safetensors"}
    (options["out"] / "noise.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="would be lost"):
        advdemo.learn(
            image_directory, build_red_classifier(), overwrite=True, **options, **NOISE_OPTIONS
        )


@pytest.mark.parametrize("name", ["saved", "saved.zip"])
@pytest.mark.parametrize("options", [{}, NOISE_OPTIONS])
def test_learned_perturbation_round_trips(image_directory, tmp_path, name, options):
    learned = advdemo.learn(
        image_directory, build_tiny_model("classification"), iterations=3, **options
    )
    loaded = advdemo.load_learned(learned.save(tmp_path / name))
    assert torch.equal(loaded.perturbation.levels, learned.perturbation.levels)
    assert loaded.summary == learned.summary
    with pytest.raises(InputError, match="already holds"):
        learned.save(tmp_path / name)


def test_load_learned_rejects_corrupt_or_newer_output(image_directory, tmp_path):
    out = advdemo.learn(image_directory, build_red_classifier(), iterations=1).save(
        tmp_path / "out"
    )
    Image.new("RGB", (9, 9)).save(out / "patch.png")
    with pytest.raises(InputError, match=r"patch\.png is damaged"):
        advdemo.load_learned(out)
    report = json.loads((out / "learned.json").read_bytes())
    (out / "learned.json").write_text(json.dumps({**report, "format": 2}))
    with pytest.raises(InputError, match="newer"):
        advdemo.load_learned(out)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "bim"}, "no method to learn 'bim'"),
        ({"epsilon": 8}, "patch takes no epsilon"),
        ({**NOISE_OPTIONS, "epsilon": 0.03}, "levels of 0–255"),
        ({**NOISE_OPTIONS, "repeat": "disc"}, "repeat should be 'strip' or 'square'"),
        ({"area": 10}, "area should be less than or equal to 0.5"),
        ({"erase": "red"}, "takes no erase"),
        ({"target": "plain"}, "found 0.*already sees plain"),
        ({"place": (1, 2, 3)}, "no option of learn"),
    ],
)
def test_learn_rejects_invalid_options(image_directory, options, expected):
    with pytest.raises(InputError, match=expected):
        advdemo.learn(image_directory, build_red_classifier(), **options)


def test_learn_memory_is_independent_of_image_count(tmp_path):
    model = build_frozen_model(torch.nn.Conv2d(3, 2, 1), ["a", "b"], **NORMALIZATION)

    def measure_peak_bytes(count):
        directory = tmp_path / str(count)
        directory.mkdir()
        for index in range(count):
            Image.new("RGB", (320, 320), (index, 0, 0)).save(directory / f"{index}.png")
        tracemalloc.start()
        advdemo.learn(directory, model, iterations=3, **NOISE_OPTIONS)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(2)
    assert measure_peak_bytes(60) - measure_peak_bytes(6) < 3 * 320 * 320 * 3
