"""`evaluate` against a batched torchattacks loop, from image files to success rates."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import advdemo
from advdemo.core.tensors import to_levels
from advdemo.models.factory import get_cached_model
from advdemo.runner.preprocessing import preprocess_image
from benchmarks.baselines import torchattacks
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import time_call

MODEL_NAME = "mobilenetv3"
EPSILONS = (2, 4)
STEP_COUNT = 10
REPEAT_COUNT = 3
BASELINE_BATCH_SIZES = (8, 16, 64)


def _run_evaluate(directory: Path) -> list[float]:
    """Return the success rate at each of EPSILONS."""
    options: Options = {"method": "bim", "epsilon": EPSILONS, "iterations": STEP_COUNT, "alpha": 1}
    with tempfile.TemporaryDirectory() as output_directory:
        evaluation = advdemo.evaluate(
            directory, output_directory, MODEL_NAME, labels="none", **options
        )
    return [row["fooled"] for row in evaluation.summary]


def _run_torchattacks(directory: Path, batch_size: int) -> list[float]:
    """Return the success rate at each of EPSILONS, without writing tables or plots."""
    model = get_cached_model(MODEL_NAME)
    success_rates = []
    levels = [
        to_levels(preprocess_image(path, model).original)
        for path in sorted(directory.glob("*.jpg"))
    ]
    batches, classifier = (torch.cat(levels) / 255).split(batch_size), model.flat()
    clean_labels = [classifier(images).argmax(1) for images in batches]
    for epsilon in EPSILONS:
        attack = torchattacks.BIM(classifier, eps=epsilon / 255, alpha=1 / 255, steps=STEP_COUNT)
        is_fooled = [
            classifier(attack(images, labels).detach()).argmax(1) != labels
            for images, labels in zip(batches, clean_labels, strict=True)
        ]
        success_rates.append(torch.cat(is_fooled).float().mean().item())
    return success_rates


def _run_interleaved(directory: Path) -> tuple[list[Metrics], list[Metrics], int]:
    """Return advdemo's runs, the baseline's runs at its fastest batch size, and that size."""
    _run_evaluate(directory)  # Warm-up.
    batch_size = min(
        BASELINE_BATCH_SIZES, key=lambda size: time_call(_run_torchattacks, directory, size)[1]
    )
    runs, baseline_runs = [], []
    for _ in range(REPEAT_COUNT):
        success_rates, seconds = time_call(_run_evaluate, directory)
        runs.append({"success_rates": success_rates, "time": seconds})
        success_rates, seconds = time_call(_run_torchattacks, directory, batch_size)
        baseline_runs.append({"success_rates": success_rates, "time": seconds})
    return runs, baseline_runs, batch_size


def measure_evaluate_speed(context: Context) -> Iterator[Measurement]:
    label = f"bim on {MODEL_NAME}"
    baseline_name = "torchattacks"
    runs, baseline_runs, batch_size = context.cache.get_or_compute(
        label, _run_interleaved, context.imagenet_directory
    )
    yield Measurement(baseline_name, "tuned batch size", batch_size, "images")
    yield from summarize_runs(label, runs, "time", "s", ["median"], baseline_name, baseline_runs)
    for epsilon, rate, baseline_rate in zip(
        EPSILONS, runs[0]["success_rates"], baseline_runs[0]["success_rates"], strict=True
    ):
        case = f"{label}, epsilon {epsilon}"
        yield Measurement(case, "success rate", rate, "fraction", baseline_name, baseline_rate)
