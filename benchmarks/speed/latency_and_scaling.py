"""Startup and page latency, and how time and memory scale with a job's size. Linux only."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from PIL import Image
from playwright.sync_api import Page

import advdemo
from advdemo.models.acceleration.engine import SHORT_RUN_GRADIENT_CALLS, SHORT_RUN_QUERIES
from advdemo.models.registry import DEFAULT_MODEL
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.page_timing import open_page, select_model, time_click, time_upload
from benchmarks.timing import (
    call_in_new_process,
    read_memory_megabytes,
    run_python,
    time_call,
    time_median,
)
from tests.support.server_process import open_chromium, run_server

STARTUP_REPEAT_COUNT = 5
COLD_START_REPEAT_COUNT = 3
BIM_OPTIONS: Options = {"erase": "Road"}
RISPP_OPTIONS: Options = {"model": "mobilenetv3", "method": "rispp", "stop_when_fooled": False}
COLD_START_JOBS = {
    "bim, 10 steps": BIM_OPTIONS,
    "bim, the fewest steps that use the engine": BIM_OPTIONS
    | {"iterations": SHORT_RUN_GRADIENT_CALLS + 1},
    "rispp, 500 tries": RISPP_OPTIONS | {"tries": 500},
    "rispp, the fewest tries that use ONNX": RISPP_OPTIONS | {"tries": SHORT_RUN_QUERIES + 1},
}
# Options and an optional image size. The second job of each pair is ten times the first.
SCALING_JOBS: dict[str, tuple[Options, tuple[int, int] | None]] = {
    "bim, 10 steps": (BIM_OPTIONS, None),
    "bim, 100 steps": (BIM_OPTIONS | {"iterations": 100}, None),
    "rispp, 5,000 tries": (RISPP_OPTIONS, None),
    "rispp, 50,000 tries": (RISPP_OPTIONS | {"tries": 50_000}, None),
    "bim, 480×360": (BIM_OPTIONS, (480, 360)),
    "bim, 1520×1140": (BIM_OPTIONS, (1520, 1140)),
}
_SERVE_WITHOUT_PREVIEWS_SCRIPT = """
from unittest.mock import patch
from advdemo import cli
with patch("advdemo.web.routers.results.build_preview", None):
    cli.main()
"""


def _time_startup() -> tuple[float, float]:
    """Return the seconds to a ready page, and the seconds to import only torch and gradio."""
    with open_chromium() as browser:
        start_time = time.perf_counter()
        with run_server() as server:
            open_page(browser, server.url)
            startup_seconds = time.perf_counter() - start_time
    _, import_seconds = time_call(run_python, "-c", "import torch, gradio, os; os._exit(0)")
    return startup_seconds, import_seconds


def measure_startup_latency(context: Context) -> Iterator[Measurement]:
    help_seconds = time_median(STARTUP_REPEAT_COUNT, run_python, "-m", "advdemo", "--help")
    yield Measurement("advdemo --help", "median time", help_seconds, "s")
    repeats = context.limit_cases(list(range(STARTUP_REPEAT_COUNT)))
    pairs = [context.cache.get_or_compute(str(index), _time_startup) for index in repeats]
    startup_seconds, import_seconds = map(median, zip(*pairs, strict=True))
    yield Measurement(
        "launch to a ready page", "median time", startup_seconds, "s", "imports", import_seconds
    )


def _time_upload_and_run(page: Page, image_path: Path) -> Metrics:
    """Run BIM on an upload. `overhead` is the run's latency minus the attack's reported time."""
    page.wait_for_timeout(1000)
    upload_seconds = time_upload(page, image_path)
    select_model(page, DEFAULT_MODEL)
    page.select_option("#method", "bim")
    page.fill("#epsilon-input", "5")
    page.fill("#iterations-input", "10")
    page.dispatch_event("#erase input[value=Road]", "click")
    run_seconds = time_click(page, "Run")
    page.wait_for_selector("#play:enabled")
    attack_seconds = float(re.findall(r"in ([\d.]+) s", page.inner_text("#remarks"))[0])
    return {
        "upload_latency": upload_seconds,
        "time": run_seconds,
        "overhead": run_seconds - attack_seconds,
    }


def _time_page_runs(image_paths: list[Path]) -> Metrics:
    """Attack each image on the page, on a page without previews, and through the Python API."""
    advdemo.attack(image_paths[0], **BIM_OPTIONS)  # Warm-up.
    page_runs, no_preview_runs, api_runs = [], [], []
    with (
        open_chromium() as browser,
        run_server() as server,
        run_server(
            command=(sys.executable, "-c", _SERVE_WITHOUT_PREVIEWS_SCRIPT)
        ) as no_preview_server,
    ):
        page = open_page(browser, server.url)
        no_preview_page = open_page(browser, no_preview_server.url)
        for path in image_paths:
            page_runs.append(_time_upload_and_run(page, path))
            no_preview_runs.append(_time_upload_and_run(no_preview_page, path))
            page.wait_for_timeout(500)
            api_runs.append({"time": advdemo.attack(path, **BIM_OPTIONS).metrics["seconds"]})
        peak_megabytes = read_memory_megabytes("VmHWM", server.process.pid)
    return {
        "runs": page_runs,
        "baselines": {"without previews": no_preview_runs, "Python API": api_runs},
        "peak_memory": peak_megabytes,
    }


def measure_upload_and_run_latency(context: Context) -> Iterator[Measurement]:
    paths = context.limit_cases(context.list_camvid_test_images()[::26])
    results = context.cache.get_or_compute("CamVid", _time_page_runs, paths)
    label = "bim on the page"
    runs = results["runs"]
    yield from summarize_runs(label, runs, "upload_latency", "s", ["median"])
    yield from summarize_runs(label, runs, "overhead", "s", ["median"])
    for name, baseline_runs in results["baselines"].items():
        yield from summarize_runs(label, runs, "time", "s", ["median"], name, baseline_runs)
    yield Measurement("server", "peak memory", results["peak_memory"], "MB")


def _time_cold_attack(image_path: Path, options: Options, is_accelerated: bool) -> float:
    """Return an attack's seconds with an empty model cache. It changes `os.environ`."""
    if not is_accelerated:
        os.environ["ADVDEMO_ACCELERATION"] = "off"
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["ADVDEMO_CACHE"] = cache_directory
        return float(advdemo.attack(image_path, **options).metrics["seconds"])


def _time_cold_starts(image_path: Path, options: Options) -> tuple[float, float]:
    """Return the median seconds with and without acceleration."""
    accelerated_times, eager_times = [], []
    for _ in range(COLD_START_REPEAT_COUNT):
        accelerated_times.append(call_in_new_process(_time_cold_attack, image_path, options, True))
        eager_times.append(call_in_new_process(_time_cold_attack, image_path, options, False))
    return median(accelerated_times), median(eager_times)


def measure_cold_start(context: Context) -> Iterator[Measurement]:
    path = context.list_camvid_test_images()[0]
    for name, options in context.limit_cases(list(COLD_START_JOBS.items())):
        seconds, eager_seconds = context.cache.get_or_compute(
            name, _time_cold_starts, path, options
        )
        yield Measurement(name, "median time", seconds, "s", "unaccelerated", eager_seconds)


def _profile_attack(
    image_path: Path, options: Options, image_size: tuple[int, int] | None
) -> tuple[float, float]:
    """Return a warm attack's seconds, and the process's peak memory in megabytes."""
    options = options.copy()
    model = advdemo.load_model(options.pop("model", DEFAULT_MODEL))
    image: Image.Image = Image.open(image_path)
    if image_size:
        image = image.resize(image_size)
        # Bypass the model's resizing, and with it the limit on the image size.
        model.prepare = lambda image: image  # type: ignore[method-assign, assignment]
    warm_up_options: Options = options | {"iterations": 4, "tries": 200}
    advdemo.attack(image, model, **warm_up_options)
    seconds = advdemo.attack(image, model, **options).metrics["seconds"]
    return seconds, read_memory_megabytes("VmHWM")


def measure_scaling(context: Context) -> Iterator[Measurement]:
    path = context.list_camvid_test_images()[0]
    for name, (options, image_size) in context.limit_cases(list(SCALING_JOBS.items())):
        seconds, megabytes = context.cache.get_or_compute(
            f"scaling {name}", call_in_new_process, _profile_attack, path, options, image_size
        )
        yield Measurement(name, "time", seconds, "s")
        yield Measurement(name, "peak memory", megabytes, "MB")
