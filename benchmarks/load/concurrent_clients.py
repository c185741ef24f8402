"""Thirty clients of one server, through the /attack endpoint and through the page's routes."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.context import Context
from benchmarks.load.monitoring import poll_in_background, repeat_in_background, time_until_idle
from benchmarks.measurement import Measurement, Metrics, Options
from benchmarks.timing import time_call
from tests.support.http_client import PageClient, call_attack, create_api_client
from tests.support.server_process import run_server

CLIENT_COUNT = 30
SOLO_RUN_COUNT = 8
MIXED_RUN_COUNT = 300
PAGE_LOAD_INTERVAL_SECONDS = 2
ERASE_ROAD: Options = {"erase": "Road"}
LONG_RISPP_OPTIONS = {"method": "rispp", "tries": 20_000, "stop_when_fooled": False, **ERASE_ROAD}
MIXED_OPTIONS: list[Options] = [
    ERASE_ROAD,
    {"model": "camvid-mobile", **ERASE_ROAD},
    {"model": "mobilenetv3", "method": "rispp", "tries": 200},
    {"model": "camvid-mobile", "method": "precise", "iterations": 5, **ERASE_ROAD},
    {"model": "mobilenetv3", "method": "bim"},
    {"model": "camvid-mobile-robust", "method": "fgsm", **ERASE_ROAD},
    {"model": "camvid-mobile", "method": "noise", "against": "jpeg:75", **ERASE_ROAD},
]


class AttackResponse(NamedTuple):
    image: bytes | str
    """A lossless encoding, for comparison between responses of one interface."""
    remarks: str


AttackRequest = Callable[[], AttackResponse]


@contextmanager
def _prepare_api_request(url: str, image_path: Path, options: Options) -> Iterator[AttackRequest]:
    def send_request() -> AttackResponse:
        image, report = call_attack(client, image_path, **options)
        return AttackResponse(image, report["remarks"])

    with closing(create_api_client(url)) as client:
        yield send_request


@contextmanager
def _prepare_page_request(url: str, image_path: Path, options: Options) -> Iterator[AttackRequest]:
    def send_request() -> AttackResponse:
        result = client.run_job(**options)
        return AttackResponse(result["frames"][-1]["perturbation"], result["remarks"])

    with PageClient(url) as client:
        client.open_image(image_path, model=options.get("model", "camvid-deeplab"))
        yield send_request


INTERFACES = {"/attack": _prepare_api_request, "page": _prepare_page_request}


def _record_page_loads(url: str, load_times: list[float]) -> AbstractContextManager[None]:
    """Repeatedly load the page, its configuration and its first example, and append the seconds."""

    def load_page() -> None:
        client, seconds = time_call(PageClient, url)
        client.close()
        load_times.append(seconds)

    return repeat_in_background(load_page, PAGE_LOAD_INTERVAL_SECONDS)


def _attack_concurrently(
    url: str, interface: str, image_paths: list[Path], options: Options
) -> tuple[list[AttackResponse], float]:
    """Return one client's response for each image, and the seconds until the last response."""
    with ExitStack() as stack, ThreadPoolExecutor(len(image_paths)) as executor:
        prepare_request = INTERFACES[interface]
        requests = [
            stack.enter_context(prepare_request(url, path, options)) for path in image_paths
        ]
        return time_call(lambda: list(executor.map(operator.call, requests)))


def _run_load_scenarios(interface: str, image_paths: list[Path], options: Options) -> Metrics:
    """Time distinct images, one shared image, and one job that competes with long jobs."""
    seeds, load_times = count(1), list[float]()

    def attack_solo(path: Path) -> tuple[AttackResponse, float]:
        # BIM ignores the seed, but a new one keeps the server from reusing a result.
        seeded_options = options | {"seed": next(seeds)}
        (response,), seconds = _attack_concurrently(server.url, interface, [path], seeded_options)
        return response, seconds

    with run_server() as server:
        attack_solo(image_paths[0])  # Warm-up.
        solo_paths = image_paths[:: CLIENT_COUNT // SOLO_RUN_COUNT][:SOLO_RUN_COUNT]
        solo_runs = {path: attack_solo(path) for path in solo_paths[::2]}
        with _record_page_loads(server.url, load_times):
            responses, distinct_seconds = _attack_concurrently(
                server.url, interface, image_paths, options
            )
        solo_runs |= {path: attack_solo(path) for path in solo_paths[1::2]}
        with _record_page_loads(server.url, load_times):
            shared_responses, shared_seconds = _attack_concurrently(
                server.url, interface, [image_paths[0]] * len(image_paths), options | {"seed": 99}
            )
        with ExitStack() as stack:
            for path in image_paths[1:4]:
                client = stack.enter_context(PageClient(server.url))
                client.open_image(path)
                stack.enter_context(
                    poll_in_background(client, client.submit_job(**LONG_RISPP_OPTIONS))
                )
            with _record_page_loads(server.url, load_times):
                _, contended_seconds = attack_solo(image_paths[0])
    return {
        "solo_time": float(np.mean([seconds for _, seconds in solo_runs.values()])),
        "solo_count": len(solo_runs),
        "distinct_time": distinct_seconds,
        "distinct_count": len({response.image for response in responses}),
        "equal_to_solo_count": sum(
            responses[image_paths.index(path)].image == response.image
            for path, (response, _) in solo_runs.items()
        ),
        "shared_time": shared_seconds,
        "reused_count": sum("Reused" in response.remarks for response in shared_responses),
        "contended_time": contended_seconds,
        "page_load_p95": float(np.quantile(load_times, 0.95)) if load_times else np.nan,
    }


def _measure_load_scenarios(context: Context, model_name: str) -> Iterator[Measurement]:
    paths = context.limit_cases(context.list_camvid_test_images()[::7][:CLIENT_COUNT])
    options = {"model": model_name, **ERASE_ROAD}
    for interface in INTERFACES:
        key = f"{interface} {model_name}"
        run = context.cache.get_or_compute(key, _run_load_scenarios, interface, paths, options)
        solo_seconds = run["solo_time"]

        label = f"{interface}: {len(paths)} clients with distinct images"
        yield Measurement(
            label, "time", run["distinct_time"], "s", "sequential", len(paths) * solo_seconds
        )
        yield Measurement(label, "distinct", run["distinct_count"], "results")
        yield Measurement(label, "compared with a solo run", run["solo_count"], "results")
        yield Measurement(label, "equal to the solo run", run["equal_to_solo_count"], "results")

        label = f"{interface}: {len(paths)} clients with one image"
        yield Measurement(label, "time", run["shared_time"], "s", "solo", solo_seconds)
        yield Measurement(label, "reused", run["reused_count"], "results")

        label = f"{interface}: bim during three long rispp jobs"
        yield Measurement(label, "time", run["contended_time"], "s", "solo", solo_seconds)
        yield Measurement(
            f"{interface}: page load under load", "p95 latency", run["page_load_p95"], "s"
        )


def measure_concurrent_clients(context: Context) -> Iterator[Measurement]:
    return _measure_load_scenarios(context, "camvid-deeplab")


def measure_concurrent_clients_mobile(context: Context) -> Iterator[Measurement]:
    return _measure_load_scenarios(context, "camvid-mobile")


def _time_cancellations(image_path: Path) -> dict[str, tuple[float, float]]:
    """Return, for each way to cancel, the seconds to an idle server and the seconds per step."""
    times = {}
    with run_server() as server:
        for trigger in ("Stop", "closing the tab"):
            with PageClient(server.url) as client:
                client.open_image(image_path)
                job_id = client.submit_job(iterations=200, **ERASE_ROAD)
                previews = (
                    status["preview"] for status in client.poll_job(job_id) if status["preview"]
                )
                first_preview = next(previews)
                second_preview, seconds = time_call(next, previews)
                step_count = second_preview["chart"]["x"][-1] - first_preview["chart"]["x"][-1]
                if trigger == "Stop":
                    client.stop_job(job_id)
                times[trigger] = time_until_idle(server), seconds / step_count
    return times


def measure_cancellation_latency(context: Context) -> Iterator[Measurement]:
    image_path = context.list_camvid_test_images()[0]
    times = context.cache.get_or_compute(image_path.name, _time_cancellations, image_path)
    for trigger, (seconds, step_seconds) in times.items():
        yield Measurement(trigger, "time to an idle server", seconds, "s", "one step", step_seconds)


def _profile_mixed_runs(image_paths: list[Path]) -> Metrics:
    """Return the megabytes of memory after CLIENT_COUNT and MIXED_RUN_COUNT runs, and of disk."""

    def run_client(index: int) -> None:
        prepare_request = list(INTERFACES.values())[index % len(INTERFACES)]
        path, options = (
            image_paths[index % len(image_paths)],
            MIXED_OPTIONS[index % len(MIXED_OPTIONS)],
        )
        with prepare_request(server.url, path, options) as send_request:
            send_request()

    with run_server("--max-disk", "500") as server, ThreadPoolExecutor(5) as executor:
        list(executor.map(run_client, range(CLIENT_COUNT)))
        initial_memory = server.process.memory_info().rss / 1e6
        list(executor.map(run_client, range(CLIENT_COUNT, MIXED_RUN_COUNT)))
        disk_bytes = sum(
            path.stat().st_size for path in server.temp_directory.rglob("*") if path.is_file()
        )
        final_memory = server.process.memory_info().rss / 1e6
    return {"initial": initial_memory, "final": final_memory, "disk": disk_bytes / 1e6}


def measure_memory_growth(context: Context) -> Iterator[Measurement]:
    label, baseline_name = f"after {MIXED_RUN_COUNT} mixed runs", f"after {CLIENT_COUNT}"
    usage = context.cache.get_or_compute(
        label, _profile_mixed_runs, context.list_camvid_test_images()
    )
    yield Measurement(label, "memory", usage["final"], "MB", baseline_name, usage["initial"])
    yield Measurement(label, "temporary files", usage["disk"], "MB")
