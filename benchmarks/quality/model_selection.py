"""Which model the page selects for an uploaded image, and how often the first attack succeeds."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import advdemo
from advdemo.recommendation.default_options import suggest_options
from advdemo.recommendation.model_selection import suggest_model
from advdemo.recommendation.street_classifier import is_street
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, summarize_runs

ATTACK_STRIDE = 5
MIN_PRESERVED = 0.9


def _is_street_image(image_path: Path) -> bool:
    return is_street(partial(advdemo.predict, image_path))


def _run_default_attack(image_path: Path) -> Metrics:
    """Attack with the model and options that the page selects."""
    predict = cache(partial(advdemo.predict, image_path))
    options = suggest_options(predict(suggest_model(predict).model))
    result = advdemo.attack(image_path, **options)
    metrics = result.metrics
    is_rest_preserved = metrics.get("preserved", 1) >= MIN_PRESERVED and not metrics.get("invented")
    return {
        "model": options["model"],
        "success": result.is_convincing,
        "clean_success": result.is_convincing and is_rest_preserved,
        "gradient_calls": metrics["gradient_calls"],
    }


def _measure_dataset(context: Context, dataset: str, paths: list[Path]) -> Iterator[Measurement]:
    street_count = sum(
        context.cache.get_or_compute(str(path), _is_street_image, path) for path in paths
    )
    yield Measurement(dataset, "count", len(paths), "cases")
    yield Measurement(dataset, "classified as street", street_count, "cases")
    runs_by_model = defaultdict(list)
    for path in paths[::ATTACK_STRIDE]:
        run = context.cache.get_or_compute(str(path), _run_default_attack, path)
        runs_by_model[run["model"]].append(run)
    for model_name, runs in runs_by_model.items():
        label = f"{dataset} on {model_name}"
        yield Measurement(label, "count", len(runs), "cases")
        yield from summarize_runs(label, runs, "success", "cases", ["total"])
        yield from summarize_runs(label, runs, "clean_success", "cases", ["total"])
        yield from summarize_runs(label, runs, "gradient_calls", "calls", ["median", "max"])


def measure_model_selection(context: Context) -> Iterator[Measurement]:
    """Classify every .jpg and .png image of each directory, and attack one in ATTACK_STRIDE."""
    default_directories = [context.camvid_directory / "test", context.imagenet_directory]
    for directory in context.selection_directories or default_directories:
        paths = sorted(
            path for path in directory.resolve().iterdir() if path.suffix in (".jpg", ".png")
        )
        yield from _measure_dataset(context, directory.resolve().name, context.limit_cases(paths))
