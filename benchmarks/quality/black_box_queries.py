"""Query counts of `parallel-rispp` and `rispp` on CamVid frames."""

from collections.abc import Iterator

import numpy as np

import advdemo
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from benchmarks.camvid_cases import ErasureCase, select_test_cases
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, summarize_runs

MAX_QUERIES = 300
HIDDEN_THRESHOLD = 0.9
MIN_PRESERVED = 0.95
RISPP_QUERY_FACTOR = 8


def _run_attack(case: ErasureCase, method: str, tries: int) -> Metrics:
    """Return the metrics and the queries to reach HIDDEN_THRESHOLD, at which `rispp` stops."""
    config = AttackConfig.parse({"erase": case.class_name, "method": method, "tries": tries})
    run = AttackRun(advdemo.predict(case.image), config)
    queries_to_threshold = np.inf
    for _ in run:
        is_pending = queries_to_threshold == np.inf
        if (
            is_pending
            and run.latest_step
            and run.problem.score_step(run.latest_step)["hidden"] >= HIDDEN_THRESHOLD
        ):
            queries_to_threshold = run.steps
            if method == "rispp":
                break
    return {**run.build_record().metrics, "queries_to_threshold": queries_to_threshold}


def _get_run(context: Context, case: ErasureCase, method: str, tries: int) -> Metrics:
    key = f"{case.name} {method} {tries}"
    return context.cache.get_or_compute(key, _run_attack, case, method, tries)


def measure_parallel_rispp(context: Context) -> Iterator[Measurement]:
    """A success hides 99% of the class and preserves MIN_PRESERVED of the other pixels."""
    cases = select_test_cases(context, 10)
    runs = [_get_run(context, case, "parallel-rispp", MAX_QUERIES) for case in cases]
    success_count = sum(run["fooled"] and run["preserved"] >= MIN_PRESERVED for run in runs)
    label = f"parallel-rispp, at most {MAX_QUERIES} queries"
    yield Measurement(label, "count", len(runs), "cases")
    yield Measurement(label, "successes", success_count, "cases")
    yield from summarize_runs(label, runs, "queries", "queries", ["median", "max"])
    yield from summarize_runs(label, runs, "preserved", "fraction", ["median", "min"])


def measure_rispp_query_efficiency(context: Context) -> Iterator[Measurement]:
    """Give `rispp` RISPP_QUERY_FACTOR times the queries that `parallel-rispp` needed."""
    parallel_runs, rispp_runs = [], []
    for case in select_test_cases(context, 10):
        parallel_runs.append(_get_run(context, case, "parallel-rispp", MAX_QUERIES))
        query_count = parallel_runs[-1]["queries_to_threshold"]
        if query_count < np.inf:
            rispp_runs.append(_get_run(context, case, "rispp", RISPP_QUERY_FACTOR * query_count))
    label = f"parallel-rispp, to hide {HIDDEN_THRESHOLD:.0%}"
    yield Measurement(label, "count", len(parallel_runs), "cases")
    yield from summarize_runs(
        label, parallel_runs, "queries_to_threshold", "queries", ["median", "max"]
    )
    label = f"rispp, with {RISPP_QUERY_FACTOR} times the queries"
    success_count = sum(run["queries_to_threshold"] < np.inf for run in rispp_runs)
    yield Measurement(label, "count", len(rispp_runs), "cases")
    yield Measurement(label, "successes", success_count, "cases")
    if rispp_runs:
        yield from summarize_runs(label, rispp_runs, "hidden", "fraction", ["median", "max"])
