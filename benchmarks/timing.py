"""Timing of calls, and running them in a new process."""

import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def time_call(function: Callable[..., T], *arguments: Any, **keywords: Any) -> tuple[T, float]:
    """Return the function's result and its wall-clock seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start_time


def time_median(repeat_count: int, function: Callable[..., object], *arguments: Any) -> float:
    """Return the median wall-clock seconds of `repeat_count` calls."""
    return median(time_call(function, *arguments)[1] for _ in range(repeat_count))


@contextmanager
def use_single_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def run_python(*arguments: object) -> None:
    """Run the interpreter with `arguments`, discarding its output unless it fails."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{process.stderr}")


def call_in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def read_memory_megabytes(field: str, process_id: int | str = "self") -> float:
    """Return a process's current (`VmRSS`) or peak (`VmHWM`) resident memory. Linux only.

    `getrusage` is unsuitable: a new process's `ru_maxrss` starts at its parent's memory.
    """
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1000


def reset_peak_memory() -> None:
    """Set this process's `VmHWM` to its current resident memory. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
