"""The server's memory and other clients' latency under the largest requests that it accepts."""

import io
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

from PIL import Image

from advdemo.paths import ASSETS
from benchmarks.context import Context
from benchmarks.load.monitoring import poll_in_background, repeat_in_background, track_peak_memory
from benchmarks.measurement import Measurement, Metrics, Options
from benchmarks.timing import time_call
from tests.support.http_client import PageClient, RequestError
from tests.support.server_process import run_server

SMALL_JOB_OPTIONS: Options = {"model": "camvid-mobile", "erase": "Road"}
LARGE_JOB_COUNT = 20
LARGE_JOB_MODELS = (["camvid-deeplab"], ["detr", "camvid-deeplab", "camvid-mobile"])
LOAD_DURATION_SECONDS = 45


def _encode_resized(image_path: Path, size: tuple[int, int], image_format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.open(image_path).convert("RGB").resize(size).save(buffer, image_format)
    return buffer.getvalue()


def _profile_large_jobs(model_names: list[str], image_path: Path) -> Metrics:
    """Run LARGE_JOB_COUNT clients' jobs at size 960, during uploads of 128 megapixels."""
    job_image = _encode_resized(ASSETS / "examples/pedestrians.png", (960, 960))
    large_image = _encode_resized(image_path, (13_000, 9_800), "JPEG")
    padding_lengths, rejection_count = count(1), 0

    def upload_large_image() -> None:
        nonlocal rejection_count
        try:
            # The padding makes each upload distinct, so that the server decodes it again.
            upload_client.open_image(
                large_image + bytes(next(padding_lengths)), **SMALL_JOB_OPTIONS
            )
        except RequestError:
            rejection_count += 1
        time.sleep(3)

    with (
        run_server() as server,
        track_peak_memory(server) as get_peak_megabytes,
        ExitStack() as stack,
    ):
        for seed in range(LARGE_JOB_COUNT):
            client = stack.enter_context(PageClient(server.url))
            client.open_image(job_image, model=model_names[seed % len(model_names)], size=960)
            stack.enter_context(
                poll_in_background(client, client.submit_job(iterations=200, seed=seed))
            )
        upload_client = stack.enter_context(PageClient(server.url))
        timed_client = stack.enter_context(PageClient(server.url))
        timed_client.open_image(image_path, **SMALL_JOB_OPTIONS)
        with repeat_in_background(upload_large_image):
            _, seconds = time_call(timed_client.run_job)
            time.sleep(max(0, LOAD_DURATION_SECONDS - seconds))
        return {
            "peak memory": get_peak_megabytes(),
            "small job latency": seconds,
            "rejected": rejection_count,
        }


def measure_peak_memory(context: Context) -> Iterator[Measurement]:
    image_path = context.list_camvid_test_images()[0]
    for model_names in LARGE_JOB_MODELS:
        label = f"{LARGE_JOB_COUNT} jobs at size 960 on {', '.join(model_names)}"
        run = context.cache.get_or_compute(label, _profile_large_jobs, model_names, image_path)
        for metric, unit in (
            ("peak memory", "MB"),
            ("small job latency", "s"),
            ("rejected", "uploads"),
        ):
            yield Measurement(label, metric, run[metric], unit)


def _time_contended_jobs(image_path: Path) -> Metrics:
    """Time a job alone, during four GIF downloads, and as one of four concurrent jobs."""
    seeds = count(1)

    def time_job(client: PageClient) -> tuple[float, float]:
        """Return the job's latency and the server's first estimate of it, in seconds."""
        start_time = time.perf_counter()
        statuses = client.poll_job(client.submit_job(seed=next(seeds)))
        estimate = (next(statuses)["secondsLeft"] or 0) + time.perf_counter() - start_time
        list(statuses)
        return time.perf_counter() - start_time, estimate

    with run_server() as server, ExitStack() as stack, ThreadPoolExecutor(4) as executor:
        clients = [stack.enter_context(PageClient(server.url)) for _ in range(4)]
        timed_client, download_client = clients[:2]
        timed_client.open_image(image_path, **SMALL_JOB_OPTIONS)
        download_client.open_image(
            _encode_resized(image_path, (960, 720)), **SMALL_JOB_OPTIONS, size=960
        )
        result_ids = [
            download_client.run_job(iterations=iterations)["id"] for iterations in (31, 30)
        ]
        solo_seconds = median(time_job(timed_client)[0] for _ in range(5))

        downloads = [
            executor.submit(download_client.download_file, result_id, "attack.gif")
            for result_id in result_ids * 2
        ]
        times_during_downloads = [time_job(timed_client)[0]]
        while not all(download.done() for download in downloads):
            times_during_downloads.append(time_job(timed_client)[0])

        for client in clients:
            client.open_image(image_path, model="camvid-deeplab", size=None, erase="Road")
        time_job(timed_client)  # Warm-up.
        concurrent_times, estimates = zip(*executor.map(time_job, clients), strict=True)
    return {
        "solo": solo_seconds,
        "during_downloads": max(times_during_downloads),
        "concurrent": median(concurrent_times),
        "estimate": median(estimates),
    }


def measure_fair_scheduling(context: Context) -> Iterator[Measurement]:
    image_path = context.list_camvid_test_images()[0]
    times = context.cache.get_or_compute(image_path.name, _time_contended_jobs, image_path)
    label = "during four downloads of size-960 GIFs"
    yield Measurement(label, "max latency", times["during_downloads"], "s", "solo", times["solo"])
    label = "four concurrent jobs"
    yield Measurement(
        label, "median latency", times["concurrent"], "s", "estimate", times["estimate"]
    )
