"""BIM, RISPP and `fewest-pixels` on ImageNet classifiers."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

import advdemo
from advdemo.core.tensors import compute_reference_logits, to_levels, to_pixels
from advdemo.models.model import Model
from benchmarks import baselines
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import time_call

MODEL_NAME = "mobilenetv3"
BIM_OPTIONS: Options = {"method": "bim", "epsilon": 4, "alpha": 1, "iterations": 10}
RISPP_OPTIONS: Options = {"method": "rispp", "tries": 200, "stop_when_fooled": False}
IMAGE_COUNTS = {MODEL_NAME: 10, "resnet18": 4, "resnet50": 2}
BaselineAttack = Callable[[Model, Tensor, Tensor], Tensor]


def _run_torchattacks_bim(model: Model, image: Tensor, label: Tensor) -> Tensor:
    epsilon, alpha = BIM_OPTIONS["epsilon"] / 255, BIM_OPTIONS["alpha"] / 255
    attack = baselines.torchattacks.BIM(model.flat(), epsilon, alpha, BIM_OPTIONS["iterations"])
    return attack(image, label)


def _run_eager_rispp(model: Model, image: Tensor, _: Tensor) -> Tensor:
    return baselines.run_eager_rispp(model, image, RISPP_OPTIONS["tries"])


def _time_interleaved(
    image_paths: list[Path], model_name: str, options: Options, attack: BaselineAttack
) -> tuple[float, float]:
    """Return advdemo's and the baseline's median seconds, with the predictions before and after."""

    def run_baseline(path: Path) -> None:
        sample = advdemo.predict(path, model_name)
        image = to_levels(sample.original) / 255
        label = sample.logits.argmax(1).flatten()
        sample.model(attack(sample.model, image, label).detach())

    advdemo.attack(image_paths[0], model_name, **options)  # Warm-up.
    times, baseline_times = [], []
    for path in image_paths:
        times.append(time_call(advdemo.attack, path, model_name, **options)[1])
        baseline_times.append(time_call(run_baseline, path)[1])
    return median(times), median(baseline_times)


def measure_classifier_attack_speed(context: Context) -> Iterator[Measurement]:
    for model_name, image_count in IMAGE_COUNTS.items():
        paths = context.limit_cases(context.list_imagenet_test_images()[:image_count])
        for options, baseline_name, attack in (
            (BIM_OPTIONS, "torchattacks", _run_torchattacks_bim),
            (RISPP_OPTIONS, "eager loop", _run_eager_rispp),
        ):
            label = f"{options['method']} on {model_name}"
            seconds, baseline_seconds = context.cache.get_or_compute(
                label, _time_interleaved, paths, model_name, options, attack
            )
            yield Measurement(label, "median time", seconds, "s", baseline_name, baseline_seconds)


def _run_sigma_zero(image_path: Path, step_count: int) -> Metrics:
    sample = advdemo.predict(image_path, MODEL_NAME)
    label = torch.from_numpy(sample.prediction.labels).long().flatten()
    image = to_levels(sample.original) / 255
    adversarial = baselines.sigma_zero(
        lambda images: sample.model(images).flatten(1), image, label, num_steps=step_count
    )
    pixels = to_pixels(255 * adversarial.detach())
    changed_count = int((pixels != sample.original).any(axis=2).sum())
    is_fooled = bool(compute_reference_logits(sample.model, pixels).argmax() != label)
    # σ-zero returns the clean image on failure. If only rounding undid it, its count stands.
    return {"pixels_changed": changed_count or sample.original.size, "fooled": is_fooled}


def _compare_fewest_pixels(image_path: Path) -> tuple[Metrics, Metrics]:
    """Run `fewest-pixels`, and then σ-zero for 1.15 times as long and at least a second."""
    result, seconds = time_call(advdemo.attack, image_path, MODEL_NAME, method="fewest-pixels")
    seconds_per_step = time_call(_run_sigma_zero, image_path, 10)[1] / 10
    step_count = int(np.ceil(1.15 * max(1, seconds) / seconds_per_step))
    baseline_metrics, baseline_seconds = time_call(_run_sigma_zero, image_path, step_count)
    return {**result.metrics, "time": seconds}, {**baseline_metrics, "time": baseline_seconds}


def measure_classifier_fewest_pixels(context: Context) -> Iterator[Measurement]:
    paths = context.limit_cases(context.list_imagenet_images())
    advdemo.attack(paths[0], MODEL_NAME, method="fewest-pixels", iterations=4)  # Warm-up.
    pairs = [
        context.cache.get_or_compute(path.name, _compare_fewest_pixels, path) for path in paths
    ]
    runs, baseline_runs = zip(*pairs, strict=True)
    label = f"fewest-pixels on {MODEL_NAME}"
    yield Measurement(label, "count", len(runs), "cases")
    for metric, unit, statistic in (
        ("pixels_changed", "pixels", "median"),
        ("time", "s", "mean"),
        ("fooled", "cases", "total"),
    ):
        yield from summarize_runs(label, runs, metric, unit, [statistic], "σ-zero", baseline_runs)
