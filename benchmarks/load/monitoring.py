"""Background load on a server process, and probes of its memory and CPU use."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from tests.support.http_client import PageClient
from tests.support.server_process import Server

CPU_SAMPLE_SECONDS = 0.05
MAX_IDLE_CPU_PERCENT = 50
IDLE_TIMEOUT_SECONDS = 120


@contextmanager
def repeat_in_background(
    function: Callable[[], object], interval_seconds: float = 0
) -> Iterator[None]:
    """Call `function` in a loop on another thread until the block exits."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_seconds):
            function()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_loop)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def poll_in_background(client: PageClient, job_id: str) -> AbstractContextManager[None]:
    """Poll a job as an open page does, so that the server does not cancel it."""
    statuses = client.poll_job(job_id)

    def poll_job() -> None:
        if next(statuses, None) is None:
            time.sleep(0.1)

    return repeat_in_background(poll_job)


@contextmanager
def track_peak_memory(server: Server) -> Iterator[Callable[[], float]]:
    """Yield a function that returns the highest resident megabytes sampled during the block."""
    peak_bytes = server.process.memory_info().rss

    def sample_memory() -> None:
        nonlocal peak_bytes
        peak_bytes = max(peak_bytes, server.process.memory_info().rss)

    with repeat_in_background(sample_memory, interval_seconds=0.01):
        yield lambda: peak_bytes / 1e6


def time_until_idle(server: Server) -> float:
    start_time = time.perf_counter()
    while server.process.cpu_percent(interval=CPU_SAMPLE_SECONDS) > MAX_IDLE_CPU_PERCENT:
        if time.perf_counter() - start_time > IDLE_TIMEOUT_SECONDS:
            raise TimeoutError(f"The server is still busy after {IDLE_TIMEOUT_SECONDS} s.")
    return time.perf_counter() - start_time - CPU_SAMPLE_SECONDS
