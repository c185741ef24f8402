"""The rate at which predictions are drawn in the Stickers view."""

import io
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from advdemo.paths import ASSETS
from advdemo.universal.artifact import LearnedPerturbation
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics
from tests.support.server_process import open_chromium, run_server

DURATION_SECONDS = 6
MOUSE_MOVES_PER_SECOND = 60
CAMERA_FRAMES_PER_SECOND = 30
# The probability bars are replaced each time that a prediction is drawn.
_RECORD_DRAW_TIMES_SCRIPT = """() => {
    window.drawTimes = [];
    window.drawObserver ??= new MutationObserver(() => drawTimes.push(performance.now() / 1000));
    drawObserver.observe(document.querySelector("#sticker-after .bars"), { childList: true });
}"""


def create_fake_camera(directory: Path) -> str:
    """Write a video, and return the Chromium flag that plays it as the camera.

    The video shows a cat for one second, and then the cat with the toaster patch for one second.
    """
    clean_frame = Image.open(ASSETS / "examples/cat.jpg").convert("RGB").resize((640, 480))
    patch = Image.fromarray(LearnedPerturbation.load("toaster").pixels).resize((220, 220))
    patched_frame, video = clean_frame.copy(), io.BytesIO()
    patched_frame.paste(patch, (280, 200), patch)
    for frame in (clean_frame, patched_frame):
        for _ in range(CAMERA_FRAMES_PER_SECOND):
            frame.save(video, "JPEG", quality=90)
    (directory / "camera.mjpeg").write_bytes(video.getvalue())
    return f"--use-file-for-fake-video-capture={directory / 'camera.mjpeg'}"


def _record_frame_rate(page: Page, on_tick: Callable[[float], None]) -> Metrics:
    """Count drawn predictions for DURATION_SECONDS, while calling `on_tick(elapsed_seconds)`."""
    verdict = page.locator("#sticker-verdict")
    expect(verdict).to_have_attribute("data-state", re.compile("done|fooled"), timeout=60_000)
    # Let the server finish warming up the model for attacks.
    page.wait_for_timeout(3000)
    page.evaluate(_RECORD_DRAW_TIMES_SCRIPT)
    start_time = time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < DURATION_SECONDS:
        on_tick(elapsed_seconds)
    draw_times = page.evaluate("drawTimes")
    intervals = [later - earlier for earlier, later in pairwise(draw_times)]
    return {
        "frame rate": len(draw_times) / elapsed_seconds,
        "max interval": max(intervals, default=math.inf),
    }


def _record_while_dragging(page: Page) -> Metrics:
    page.locator("#sticker").hover(timeout=60_000)
    box = page.locator("#sticker-after .picture").bounding_box()
    assert box

    def move_along_circle(elapsed_seconds: float) -> None:
        angle, period = 3 * elapsed_seconds, 1 / MOUSE_MOVES_PER_SECOND
        x, y = 0.5 + 0.3 * math.cos(angle), 0.5 + 0.3 * math.sin(angle)
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        time.sleep(period - time.perf_counter() % period)

    page.mouse.down()
    metrics = _record_frame_rate(page, move_along_circle)
    page.mouse.up()
    return metrics


def _record_all_sources() -> dict[str, Metrics]:
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server() as server,
        open_chromium(create_fake_camera(Path(directory))) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 720}, permissions=["camera"])
        page.goto(f"{server.url}/#stickers")
        runs = {"dragging the patch on resnet18": _record_while_dragging(page)}
        page.get_by_role("radio", name="Live").check()
        page.get_by_role("button", name="Start the camera").click()
        for model_name in ("mobilenetv3", "resnet18"):
            page.locator("#sticker-model").select_option(model_name)
            runs[f"camera on {model_name}"] = _record_frame_rate(page, lambda _: time.sleep(0.1))
    return runs


def measure_live_frame_rate(context: Context) -> Iterator[Measurement]:
    for label, run in context.cache.get_or_compute("stickers", _record_all_sources).items():
        yield Measurement(label, "frame rate", run["frame rate"], "1/s")
        yield Measurement(label, "max interval", run["max interval"], "s")
