"""An AttackService in the test process, and helpers for waiting on it."""

import time
from contextlib import contextmanager

from advdemo.server.executors import model_executor
from advdemo.server.gradient_backend import GradientBackend
from advdemo.server.limits import Limits
from advdemo.server.model_allowlist import ModelAllowlist
from advdemo.server.service import AttackService

SHORT_JOB = {"model": "camvid-mobile", "erase": "Pedestrian", "iterations": 3}
LONG_JOB = {**SHORT_JOB, "iterations": 10_000}


def create_service(cache_directory, **limits):
    # A high memory limit, because the test process may already hold gigabytes.
    limits = Limits(**{"max_iterations": 10_000, "max_memory": 20_000} | limits)
    return AttackService(limits, cache_directory, ModelAllowlist([]), GradientBackend())


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The predicate is still false after {timeout_seconds} s.")
        time.sleep(0.1)


@contextmanager
def pause_model_thread():
    """Keep every job from running a time slice during the block."""
    model_executor.pause()
    try:
        yield
    finally:
        model_executor.resume()
