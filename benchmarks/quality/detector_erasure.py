"""Erasing the largest person, animal or vehicle in ImageNet images from DETR's detections."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import advdemo
from advdemo.core.tensors import to_levels
from advdemo.models.loaders.detector_adapter import compute_log_odds
from advdemo.models.registry import MODELS
from advdemo.runner.config import AttackConfig
from benchmarks.context import Context, sample_evenly
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import call_in_new_process, read_memory_megabytes, time_call

EPSILON = 8
PRECISE_OPTIONS: Options = {"method": "precise", "epsilon": EPSILON, "iterations": 30}
PGD_MAX_STEPS = 40
PGD_STEP_SIZES = (0.25, 0.5, 1, 2)
TEST_CASES_PER_GROUP = 15
TUNING_CASES_PER_GROUP = 3
MAX_TUNING_IMAGES = 60
ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
VEHICLES = ("bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat")


@dataclass(frozen=True)
class DetectionCase:
    image_path: Path
    class_name: str


def _find_subject_class(image_path: Path) -> str | None:
    """Return the class of the largest detected person, animal or vehicle."""
    boxes = advdemo.predict(image_path, "detr").prediction.overlay.boxes or []
    areas = [
        ((box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]), box.name)
        for box in boxes
        if box.name in ("person", *ANIMALS, *VEHICLES)
    ]
    return max(areas)[1] if areas else None


def _select_cases(context: Context, paths: list[Path], count_per_group: int) -> list[DetectionCase]:
    """Return up to `count_per_group` cases of people, and as many of other subjects."""
    people, others = [], []
    for path in paths:
        class_name = context.cache.get_or_compute(path.name, _find_subject_class, path)
        if class_name == "person":
            people.append(DetectionCase(path, class_name))
        elif class_name:
            others.append(DetectionCase(path, class_name))
    return sample_evenly(people, count_per_group) + sample_evenly(others, count_per_group)


def _build_metrics(score: Metrics, gradient_calls: int) -> Metrics:
    """A `clean_success` erases the class, keeps every other box and adds none."""
    return {
        "erased": score["fooled"],
        "clean_success": score["fooled"] and score["preserved"] == 1 and not score["invented"],
        "gradient_calls": gradient_calls,
    }


def _run_precise(case: DetectionCase) -> Metrics:
    result = advdemo.attack(case.image_path, "detr", erase=case.class_name, **PRECISE_OPTIONS)
    return _build_metrics(result.metrics, result.metrics["gradient_calls"])


@cache
def _load_transformers_detr() -> Any:
    network = transformers.AutoModelForObjectDetection.from_pretrained(MODELS["detr"].weights)
    return network.eval().requires_grad_(False)


def _run_pgd(case: DetectionCase, alpha: float, max_steps: int = PGD_MAX_STEPS) -> Metrics:
    """Run PGD on DETR's training loss, with the erased class's boxes removed from the targets.

    Each iterate is scored in 8 bits, and the attack stops at its first clean success.
    """
    sample = advdemo.predict(case.image_path, "detr")
    goal = sample.task.build_goal(sample, AttackConfig(erase=case.class_name))
    model = sample.model
    top_logits, labels = sample.logits[0, :, :-4].max(dim=1)
    is_target = (top_logits.sigmoid() >= 0.7) & (labels != model.classes.index(case.class_name))
    targets = [{"class_labels": labels[is_target], "boxes": sample.logits[0, is_target, -4:]}]
    iterate = original = to_levels(sample.original)
    was_erased = False
    for step in range(max_steps + 1):
        image = iterate.round().requires_grad_()
        output = _load_transformers_detr()((image / 255 - model.mean) / model.std, labels=targets)
        logits = torch.cat([compute_log_odds(output.logits)[..., :-1], output.pred_boxes], dim=-1)
        metrics = _build_metrics(goal.compute_score(logits), step)
        was_erased |= metrics["erased"]
        if metrics["clean_success"] or step == max_steps:
            break
        (gradient,) = torch.autograd.grad(output.loss, image)
        perturbation = (iterate - alpha * gradient.sign() - original).clamp(-EPSILON, EPSILON)
        iterate = (original + perturbation).clamp(0, 255)
    return metrics | {"erased": was_erased}


def _collect_pgd_runs(context: Context, cases: list[DetectionCase], alpha: float) -> list[Metrics]:
    return [
        context.cache.get_or_compute(f"{case.image_path.name} {alpha}", _run_pgd, case, alpha)
        for case in cases
    ]


def _tune_pgd_step_size(context: Context) -> float:
    """Return the step size with which PGD needs the fewest gradient calls on the tuning cases."""
    paths = context.list_imagenet_tuning_images()[:MAX_TUNING_IMAGES]
    cases = _select_cases(context, paths, TUNING_CASES_PER_GROUP)

    def count_gradient_calls(alpha: float) -> int:
        return sum(run["gradient_calls"] for run in _collect_pgd_runs(context, cases, alpha))

    return min(PGD_STEP_SIZES, key=count_gradient_calls)


def _select_test_cases(context: Context) -> list[DetectionCase]:
    paths = context.list_imagenet_test_images()
    return context.limit_cases(_select_cases(context, paths, TEST_CASES_PER_GROUP))


def measure_detector_erasure(context: Context) -> Iterator[Measurement]:
    cases, alpha = _select_test_cases(context), _tune_pgd_step_size(context)
    people = [case for case in cases if case.class_name == "person"]
    yield Measurement("PGD", "tuned step size", alpha, "levels")
    for label, group in (("all subjects", cases), ("people", people)):
        yield Measurement(label, "count", len(group), "cases")
        if not group:
            continue
        runs = [
            context.cache.get_or_compute(case.image_path.name, _run_precise, case) for case in group
        ]
        pgd_runs = _collect_pgd_runs(context, group, alpha)
        for metric, unit, statistics in (
            ("erased", "cases", ["total"]),
            ("clean_success", "cases", ["total"]),
            ("gradient_calls", "calls", ["median", "mean"]),
        ):
            yield from summarize_runs(label, runs, metric, unit, statistics, "PGD", pgd_runs)


def _time_attacks(cases: list[DetectionCase], pgd_runs: list[Metrics], alpha: float) -> Metrics:
    """Time `precise`, and extrapolate PGD's time from two steps, as each takes equally long."""
    _run_precise(cases[0])  # Warm-up.
    _run_pgd(cases[0], alpha, 1)
    times, pgd_times = [], []
    for case, pgd_run in zip(cases, pgd_runs, strict=True):
        times.append(time_call(_run_precise, case)[1])
        _, setup_seconds = time_call(_run_pgd, case, alpha, 0)
        short_run, short_run_seconds = time_call(_run_pgd, case, alpha, 2)
        step_seconds = (short_run_seconds - setup_seconds) / max(1, short_run["gradient_calls"])
        # Half of the setup is advdemo's own prediction, which PGD does not need.
        pgd_times.append(setup_seconds / 2 + step_seconds * pgd_run["gradient_calls"])
    return {"times": times, "pgd_times": pgd_times, "peak_memory": read_memory_megabytes("VmHWM")}


def measure_detector_erasure_speed(context: Context) -> Iterator[Measurement]:
    cases, alpha = _select_test_cases(context), _tune_pgd_step_size(context)
    pgd_runs = _collect_pgd_runs(context, cases, alpha)
    timings = context.cache.get_or_compute(
        "detr timings", call_in_new_process, _time_attacks, cases, pgd_runs, alpha
    )
    times, pgd_times = np.array(timings["times"]), np.array(timings["pgd_times"])
    label = "precise on detr"
    yield Measurement(label, "mean time", times.mean(), "s", "PGD", pgd_times.mean())
    yield Measurement(label, "min speedup", (pgd_times / times).min(), "ratio")
    yield Measurement("precise and PGD in one process", "peak memory", timings["peak_memory"], "MB")
