"""Erasing a class from CamVid frames. Every timing includes the predictions before and after."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import advdemo
from advdemo.core.goal import Goal
from advdemo.core.tensors import compute_reference_logits, to_levels, to_pixels
from advdemo.runner.config import AttackConfig
from benchmarks import baselines
from benchmarks.camvid_cases import ErasureCase, select_cases, select_test_cases
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import time_call

EPSILON = 5
BASELINE_NAMES = ("BIM", "SegPGD", "CosPGD")
BASELINE_STEP_SIZES = (0.25, 0.5, 1, 2)
PRECISE_STEP_COUNTS = (4, 5, 7, 10)
CROP_SEED = 2027
ERROR_METRICS = ("class_remaining", "others_changed")

BaselineAttack = Callable[[nn.Module, Tensor, Goal], Tensor]


def _compute_errors(score: Metrics) -> Metrics:
    """Return ERROR_METRICS. Pixels that newly get the erased class count as remaining."""
    return {
        "class_remaining": 1 - score["hidden"] + score["appeared"],
        "others_changed": 1 - score["preserved"],
    }


def _average_metric(runs: Sequence[Metrics], metric: str) -> float:
    return float(mean(run[metric] for run in runs))


def _sum_mean_errors(runs: Sequence[Metrics]) -> float:
    return sum(_average_metric(runs, metric) for metric in ERROR_METRICS)


def _run_advdemo(case: ErasureCase, **options: Any) -> Metrics:
    result, seconds = time_call(advdemo.attack, case.image, erase=case.class_name, **options)
    return _compute_errors(result.metrics) | {"time": seconds, "linf": result.metrics["linf"]}


def _run_baseline(case: ErasureCase, attack: BaselineAttack) -> Metrics:
    def attack_and_score() -> Metrics:
        sample = advdemo.predict(case.image)
        goal = sample.task.build_goal(sample, AttackConfig(erase=case.class_name))
        adversarial = attack(sample.model, to_levels(case.image) / 255, goal)
        pixels = to_pixels(255 * adversarial.detach())
        score = goal.compute_score(compute_reference_logits(sample.model, pixels))
        return _compute_errors(score) | {"linf": int(np.abs(pixels.astype(int) - case.image).max())}

    metrics, seconds = time_call(attack_and_score)
    return metrics | {"time": seconds}


def _build_targeted_attack(name: str, alpha: float, step_count: int) -> BaselineAttack:
    return lambda model, image, goal: baselines.run_targeted_attack(
        name, model, image, goal.build_target(image.device).indices, EPSILON, alpha, step_count
    )


def _collect_baseline_runs(
    context: Context, cases: list[ErasureCase], name: str, alpha: float, step_count: int
) -> list[Metrics]:
    attack = _build_targeted_attack(name, alpha, step_count)
    key = f"{name} {alpha} {step_count}"
    return [
        context.cache.get_or_compute(f"{case.name} {key}", _run_baseline, case, attack)
        for case in cases
    ]


def _collect_advdemo_runs(
    context: Context, cases: list[ErasureCase], **options: Any
) -> list[Metrics]:
    return [
        context.cache.get_or_compute(f"{case.name} {options}", _run_advdemo, case, **options)
        for case in cases
    ]


def _tune_step_size(context: Context, name: str, step_count: int) -> float:
    """Return the baseline's step size with the lowest sum of ERROR_METRICS on `val` crops."""
    cases = [case.crop_around_object() for case in select_cases(context.camvid_directory, "val", 2)]
    return min(
        BASELINE_STEP_SIZES,
        key=lambda alpha: _sum_mean_errors(
            _collect_baseline_runs(context, cases, name, alpha, step_count)
        ),
    )


def _collect_tuned_runs(
    context: Context, cases: list[ErasureCase], step_count: int
) -> dict[str, list[Metrics]]:
    """Return each baseline's runs at its best step size."""
    return {
        name: _collect_baseline_runs(
            context, cases, name, _tune_step_size(context, name, step_count), step_count
        )
        for name in BASELINE_NAMES
    }


def _run_interleaved(
    cases: list[ErasureCase], options: Options, attack: BaselineAttack
) -> tuple[list[Metrics], list[Metrics]]:
    """Alternate advdemo and the baseline, so that changes in system load affect both equally."""
    _run_advdemo(cases[0])  # Warm-up.
    runs, baseline_runs = [], []
    for case in cases:
        runs.append(_run_advdemo(case, **options))
        baseline_runs.append(_run_baseline(case, attack))
    return runs, baseline_runs


def _compare_precise(context: Context, cases: list[ErasureCase]) -> Iterator[Measurement]:
    """Yield the errors after 10 steps, and the time to match the best baseline's 20 steps."""
    precise_runs = {
        step_count: _collect_advdemo_runs(context, cases, method="precise", iterations=step_count)
        for step_count in PRECISE_STEP_COUNTS
    }
    label = "precise, 10 steps"
    yield Measurement(label, "count", len(cases), "cases")
    for name, runs in _collect_tuned_runs(context, cases, 10).items():
        for metric in ERROR_METRICS:
            yield from summarize_runs(
                label, precise_runs[10], metric, "fraction", ["mean", "max"], name, runs
            )

    tuned_runs = _collect_tuned_runs(context, cases, 20)
    best_name = min(tuned_runs, key=lambda name: _sum_mean_errors(tuned_runs[name]))
    max_errors = {
        metric: _average_metric(tuned_runs[best_name], metric) for metric in ERROR_METRICS
    }
    label = "precise, to match the best baseline's 20 steps"
    for step_count, runs in precise_runs.items():
        if all(_average_metric(runs, metric) <= max_errors[metric] for metric in ERROR_METRICS):
            yield Measurement(label, "steps", step_count, "steps", best_name, 20)
            options = {"method": "precise", "iterations": step_count}
            attack = _build_targeted_attack(best_name, _tune_step_size(context, best_name, 20), 20)
            timed_runs, baseline_runs = context.cache.get_or_compute(
                f"{cases[0].name} precise", _run_interleaved, cases[::2], options, attack
            )
            yield from summarize_runs(
                label, timed_runs, "time", "s", ["mean"], best_name, baseline_runs
            )
            return
    yield Measurement(label, "steps", np.inf, "steps", best_name, 20)


def measure_segmenter_erasure(context: Context) -> Iterator[Measurement]:
    return _compare_precise(context, select_test_cases(context, 10))


def measure_segmenter_erasure_crops(context: Context) -> Iterator[Measurement]:
    """Compare on mirrored random crops in which the model still predicts the class."""
    rng = np.random.default_rng(CROP_SEED)
    crops = [
        case.crop_and_mirror(rng) for case in select_cases(context.camvid_directory, "test", 8)
    ]
    cases = [case for case in crops if case.class_name in advdemo.predict(case.image).classes]
    return _compare_precise(context, context.limit_cases(cases))


def measure_segmenter_bim_speed(context: Context) -> Iterator[Measurement]:
    """Compare `bim` with torchattacks at the same loss, step size and step count."""
    alpha = _tune_step_size(context, "BIM", 10)
    runs, baseline_runs = context.cache.get_or_compute(
        "bim",
        _run_interleaved,
        select_test_cases(context, 10)[::2],
        {"loss": "cross-entropy", "alpha": alpha},
        _build_targeted_attack("BIM", alpha, 10),
    )
    for metric, unit in {"time": "s", **dict.fromkeys(ERROR_METRICS, "fraction")}.items():
        yield from summarize_runs(
            "bim, 10 steps", runs, metric, unit, ["mean"], "torchattacks", baseline_runs
        )


def _run_minimum_norm_attack(
    attack: Callable[..., Tensor], model: nn.Module, image: Tensor, goal: Goal
) -> Tensor:
    """Run an adv-lib attack, and return its smallest enlargement that succeeds in 8 bits.

    Rounding often undoes a minimum-norm perturbation, which would be unfair to the baseline.
    """
    labels = torch.from_numpy(goal.before.labels).long()[None]
    mask = torch.from_numpy(np.asarray(goal.object_mask))[None]
    perturbation = 255 * (attack(model, image, labels, masks=mask).detach() - image)
    linf = perturbation.abs().max().clamp(min=1e-6)
    for epsilon in linf.round(), linf.ceil(), linf.ceil() + 1:
        for scale in 1, 1.5, 2, 4:
            rounded = (scale * perturbation).round().clamp(-epsilon, epsilon)
            adversarial = (image + rounded / 255).clamp(0, 1)
            if goal.compute_score(model(adversarial))["fooled"]:
                return adversarial
    return adversarial


def _get_successful_epsilon(run: Metrics) -> float:
    return run["linf"] if run["class_remaining"] <= 0.01 else np.inf


def measure_smallest_epsilon(context: Context) -> Iterator[Measurement]:
    """Compare the smallest epsilon that hides 99% of the class, and the time to find it."""
    cases = [case.crop_around_object() for case in select_test_cases(context, 1)]
    _run_advdemo(cases[0])  # Warm-up.
    # DAG's default step of 0.5 assumes images in 0–255. A larger step is faster, and on `val` a
    # smaller one finds no smaller epsilon.
    adv_lib_attacks = {
        "DAG, step 0.5": partial(baselines.dag, γ=0.5 / 255),
        "DAG, step 2": partial(baselines.dag, γ=2 / 255),
        "ALMA prox": baselines.alma_prox,
    }
    runs = _collect_advdemo_runs(context, cases, method="smallest-epsilon")
    for name, adv_lib_attack in adv_lib_attacks.items():
        attack = partial(_run_minimum_norm_attack, adv_lib_attack)
        baseline_runs = [
            context.cache.get_or_compute(f"{case.name} {name}", _run_baseline, case, attack)
            for case in cases
        ]
        for case, run, baseline_run in zip(cases, runs, baseline_runs, strict=True):
            epsilon, baseline_epsilon = map(_get_successful_epsilon, (run, baseline_run))
            yield Measurement(case.name, "epsilon", epsilon, "levels", name, baseline_epsilon)
        yield from summarize_runs("all cases", runs, "time", "s", ["mean"], name, baseline_runs)


def _run_fewest_pixels(case: ErasureCase) -> Metrics:
    metrics = advdemo.attack(case.image, erase=case.class_name, method="fewest-pixels").metrics
    return {**metrics, "time": metrics["seconds"]}


def measure_segmenter_fewest_pixels(context: Context) -> Iterator[Measurement]:
    runs = [
        context.cache.get_or_compute(case.name, _run_fewest_pixels, case)
        for case in select_test_cases(context, 3)
    ]
    label = "fewest-pixels on camvid-deeplab"
    yield Measurement(label, "count", len(runs), "cases")
    yield from summarize_runs(label, runs, "fooled", "cases", ["total"])
    yield from summarize_runs(label, runs, "pixels_changed", "pixels", ["median", "max"])
    yield from summarize_runs(label, runs, "time", "s", ["mean", "max"])
