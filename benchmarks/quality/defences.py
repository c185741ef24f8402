"""The mobile and the robust segmenter, and adaptive attacks on JPEG, on CamVid `test` cases."""

from collections.abc import Iterator
from functools import partial
from statistics import mean, median

import advdemo
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_problem
from benchmarks import baselines
from benchmarks.camvid_cases import ERASED_CLASSES, ErasureCase, select_test_cases
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import time_call

DEEPLAB = "camvid-deeplab"
MOBILE = "camvid-mobile"
ROBUST = "camvid-mobile-robust"
WHITE_BOX_OPTIONS: Options = {"method": "precise", "epsilon": 2, "iterations": 50}
LARGE_EPSILON_OPTIONS: Options = WHITE_BOX_OPTIONS | {"epsilon": 16}
JPEG_OPTIONS: Options = {"method": "precise", "epsilon": 8, "iterations": 30, "against": "jpeg:75"}
SQUARE_QUERY_COUNT = 500
GRADIENT_REPEAT_COUNT = 15
# Attacks on ROBUST that would beat the white-box attack if the model only masked its gradients.
CONTROL_ATTACKS = {
    "large_epsilon": "precise at epsilon 16",
    "bim": "bim",
    "transfer": f"transfer from {MOBILE}",
    "square": "black-box square attack",
    "noise": "random noise",
}


def _time_gradients(case: ErasureCase) -> dict[str, float]:
    """Return each model's median seconds per gradient, from interleaved calls."""
    problems = {
        name: build_problem(advdemo.predict(case.image, name), AttackConfig(erase=case.class_name))
        for name in (DEEPLAB, MOBILE)
    }
    times: dict[str, list[float]] = {name: [] for name in problems}
    for _ in range(GRADIENT_REPEAT_COUNT):
        for name, problem in problems.items():
            times[name].append(
                time_call(problem.oracle.compute_gradient, problem.original, problem.compute_loss)[
                    1
                ]
            )
    return {name: median(times[name]) for name in problems}


def measure_gradient_speed(context: Context) -> Iterator[Measurement]:
    case = select_test_cases(context, 1)[0]
    seconds = context.cache.get_or_compute(case.name, _time_gradients, case)
    yield Measurement(MOBILE, "median time", seconds[MOBILE], "s", DEEPLAB, seconds[DEEPLAB])


def _attack_through_jpeg(case: ErasureCase) -> Metrics:
    defended = advdemo.attack(case.image, erase=case.class_name, **JPEG_OPTIONS).defended
    assert defended
    return defended.score


def measure_jpeg_adaptive_attack(context: Context) -> Iterator[Measurement]:
    scores = [
        context.cache.get_or_compute(case.name, _attack_through_jpeg, case)
        for case in select_test_cases(context, 10)
    ]
    for metric in ("hidden", "preserved"):
        yield from summarize_runs("after jpeg:75", scores, metric, "fraction", ["mean", "min"])


def _run_square_attack(case: ErasureCase) -> float:
    """Return the fraction of the class that is hidden."""
    config = AttackConfig(erase=case.class_name, epsilon=WHITE_BOX_OPTIONS["epsilon"])
    problem = build_problem(advdemo.predict(case.image, ROBUST), config)
    adversarial = baselines.run_square_attack(problem, SQUARE_QUERY_COUNT)
    return float(problem.score_step(problem.query_step(adversarial))["hidden"])


def _attack_robust_model(case: ErasureCase, includes_square: bool) -> Metrics | None:
    """Return the hidden fraction by attack, or None if either model does not predict the class."""
    attack = partial(advdemo.attack, case.image, erase=case.class_name)
    try:
        undefended_result = attack(MOBILE, **WHITE_BOX_OPTIONS)
        robust_result = attack(ROBUST, **WHITE_BOX_OPTIONS)
    except advdemo.InputError:
        return None
    return {
        "class_name": case.class_name,
        "undefended": undefended_result.metrics["hidden"],
        "white_box": robust_result.metrics["hidden"],
        "large_epsilon": attack(ROBUST, **LARGE_EPSILON_OPTIONS).metrics["hidden"],
        "transfer": advdemo.survive(undefended_result, f"model:{ROBUST}")[0].remains,
        "noise": attack(ROBUST, method="noise", epsilon=2).metrics["hidden"],
        "bim": attack(ROBUST, epsilon=2, alpha=0.5, iterations=20).metrics["hidden"],
        "square": _run_square_attack(case) if includes_square else None,
    }


def _compare_attacks(
    label: str, runs: list[Metrics], attack: str, baseline_name: str, baseline_attack: str
) -> Iterator[Measurement]:
    runs = [run for run in runs if run[attack] is not None]
    yield Measurement(label, "count", len(runs), "cases")
    if runs:
        hidden = mean(run[attack] for run in runs)
        baseline_hidden = mean(run[baseline_attack] for run in runs)
        yield Measurement(label, "mean hidden", hidden, "fraction", baseline_name, baseline_hidden)
        win_count = sum(run[attack] > run[baseline_attack] for run in runs)
        yield Measurement(label, "hides more than the baseline", win_count, "cases")


def measure_robustness(context: Context) -> Iterator[Measurement]:
    """Attack ROBUST at epsilon 2. Every fifth case also gets the slow square attack."""
    runs = []
    for index, case in enumerate(select_test_cases(context, 10)):
        run = context.cache.get_or_compute(case.name, _attack_robust_model, case, index % 5 == 2)
        if run:
            runs.append(run)
    for class_name in ERASED_CLASSES:
        class_runs = [run for run in runs if run["class_name"] == class_name]
        yield from _compare_attacks(class_name, class_runs, "white_box", MOBILE, "undefended")
    yield from _compare_attacks("all classes", runs, "white_box", MOBILE, "undefended")
    for attack, label in CONTROL_ATTACKS.items():
        yield from _compare_attacks(label, runs, attack, "precise at epsilon 2", "white_box")
