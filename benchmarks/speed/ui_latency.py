"""The latency from a click on the page to its first useful output."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

import advdemo
from advdemo.core.tensors import compute_reference_logits
from advdemo.imaging.io import to_png
from benchmarks.camvid_cases import ErasureCase, select_test_cases
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, summarize_runs
from benchmarks.page_timing import open_page, select_model, time_click, time_upload
from benchmarks.timing import time_call
from tests.support.server_process import open_chromium, run_server

OUTPUT_TIMEOUT_SECONDS = 15
CLASS_HIDDEN_PATTERN = "hidden (≈ ?)?(99|100)"


def _time_first_output(page: Page, button_name: str, selector: str, text_pattern: str) -> float:
    """Return infinity on timeout, because an attack may never hide the class."""
    page.wait_for_timeout(1000)
    try:
        return time_click(page, button_name, selector, text_pattern, OUTPUT_TIMEOUT_SECONDS)
    except TimeoutError:
        return math.inf


def _time_case(page: Page, case: ErasureCase, upload_path: Path) -> Metrics:
    """Upload and attack with the page's default method, `precise`, and then open Defences."""
    sample = advdemo.predict(case.image)
    _, forward_seconds = time_call(compute_reference_logits, sample.model, case.image)
    upload_path.write_bytes(to_png(case.image))
    time_upload(page, upload_path)
    select_model(page, sample.model.name)
    page.dispatch_event(f"#erase input[value={case.class_name}]", "click")
    preview_seconds = _time_first_output(page, "Run", "#course", CLASS_HIDDEN_PATTERN)
    page.wait_for_selector("#play:enabled")
    defence_seconds = _time_first_output(page, "Defences", "tr[aria-busy=false]", "hidden")
    page.wait_for_selector("tr[data-defence=model][aria-busy=false]")
    page.get_by_role("button", name="Attack", exact=True).click()
    return {
        "forward_time": forward_seconds,
        "preview_latency": preview_seconds,
        "first_row_latency": defence_seconds,
    }


def _time_cases(cases: list[ErasureCase]) -> list[Metrics]:
    with (
        tempfile.TemporaryDirectory() as directory,
        open_chromium() as browser,
        run_server() as server,
    ):
        page = open_page(browser, server.url)
        return [_time_case(page, case, Path(directory, f"{case.name}.png")) for case in cases]


def measure_preview_latency(context: Context) -> Iterator[Measurement]:
    runs = context.cache.get_or_compute("CamVid", _time_cases, select_test_cases(context, 3))
    for label, metric in (
        ("Run, to a preview with the class hidden", "preview_latency"),
        ("Defences", "first_row_latency"),
        ("unaccelerated model", "forward_time"),
    ):
        yield from summarize_runs(label, runs, metric, "s", ["median", "max"])
