"""The latency of the decision map on the page, and the accuracy of its interpolated points."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import advdemo
from advdemo.analysis.decision_grid import (
    CENTRE_INDEX,
    GRID_SIDE,
    MAX_SPACING,
    POINTS_PER_UNIT,
    UNKNOWN,
)
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, summarize_runs
from benchmarks.page_timing import open_page, time_click
from tests.support.server_process import open_chromium, run_server

MODEL_NAME = "mobilenetv3"
# A different epsilon for each run keeps the server from reusing a result.
EPSILONS = (2, 3, 4, 5, 6)
IMAGE_COUNT = 10
POINTS_PER_IMAGE = 200
_HAS_MEASURED_POINTS_SCRIPT = r"""(minCount) => {
    const [count] = document.getElementById("map-status").textContent.match(/[\d,]+(?= im)/) ?? [];
    return Number(count?.replace(",", "")) >= minCount;
}"""


def _time_maps(epsilons: list[int]) -> list[Metrics]:
    """Return the seconds from the click on Map. The first run is on a cold server."""
    runs = []
    with open_chromium() as browser, run_server() as server:
        for epsilon in epsilons:
            page = open_page(browser, f"{server.url}/?example=panda&epsilon={epsilon}")
            time_click(page, "Run")
            start_time = time.perf_counter()
            page.dispatch_event("#tab-map", "click")
            page.wait_for_function(
                _HAS_MEASURED_POINTS_SCRIPT, arg=(GRID_SIDE // MAX_SPACING + 1) ** 2
            )
            coarse_seconds = time.perf_counter() - start_time
            page.wait_for_selector("#map-square[aria-busy=false]")
            complete_seconds = time.perf_counter() - start_time
            runs.append({"coarse_latency": coarse_seconds, "complete_latency": complete_seconds})
            page.close()
    return runs


def measure_decision_map_latency(context: Context) -> Iterator[Measurement]:
    runs = context.cache.get_or_compute("panda", _time_maps, context.limit_cases(list(EPSILONS)))
    yield from summarize_runs(MODEL_NAME, runs, "coarse_latency", "s", ["median", "max"])
    yield from summarize_runs(MODEL_NAME, runs, "complete_latency", "s", ["median"])


def _score_interpolation(image_path: Path) -> Metrics:
    """Compare the classes of random unmeasured grid points with the model's predictions."""
    decision_map = advdemo.decision_map(advdemo.attack(image_path, MODEL_NAME, epsilon=4), math.inf)
    grid = decision_map.grid
    correct_count = 0
    unmeasured_points = np.argwhere(grid.measured == UNKNOWN)
    rng = np.random.default_rng(0)
    for row, column in rng.choice(unmeasured_points, POINTS_PER_IMAGE, replace=False):
        image = decision_map.image(
            (column - CENTRE_INDEX) / POINTS_PER_UNIT, (row - CENTRE_INDEX) / POINTS_PER_UNIT
        )
        label = advdemo.predict(image, MODEL_NAME).prediction.labels.item()
        correct_count += int(label == grid.regions[row, column])
    return {
        "accuracy": correct_count / POINTS_PER_IMAGE,
        "measured_points": grid.point_count / GRID_SIDE**2,
    }


def measure_decision_map_accuracy(context: Context) -> Iterator[Measurement]:
    paths = context.limit_cases(context.list_imagenet_test_images()[:IMAGE_COUNT])
    runs = [context.cache.get_or_compute(path.name, _score_interpolation, path) for path in paths]
    yield from summarize_runs(MODEL_NAME, runs, "accuracy", "fraction", ["mean", "min"])
    yield from summarize_runs(MODEL_NAME, runs, "measured_points", "fraction", ["mean"])
