"""Run an evaluation's jobs on a Dask cluster. Dask is an optional dependency."""

import logging
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

import torch

from advdemo.errors import InputError, format_value, summarize_exception
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.gradient_batching import BATCH_SIZE, is_batched
from advdemo.evaluation.jobs import ImageJob, ResultRow, run_jobs
from advdemo.models.factory import get_cached_model

CONNECT_TIMEOUT_SECONDS = 10
MAX_PENDING_TASKS_PER_THREAD = 2


def _run_jobs_on_worker(jobs: list[ImageJob], thread_count: int) -> list[ResultRow]:
    # Rounding depends on the thread count, and the rows must equal those of a local run.
    torch.set_num_threads(thread_count)
    models = [get_cached_model(name) for name in jobs[0].model_names]
    return [row for row in run_jobs(jobs, models) if row]


def _connect_to_scheduler(address: str) -> Any:
    """Return a Dask client. Raises InputError if Dask is missing or the connection fails."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "scheduler requires Dask; install it with `pip install 'dask[distributed]'`."
        ) from None
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"Cannot connect to a Dask scheduler at {format_value(address)}; check the address."
        ) from None


def run_jobs_on_cluster(
    address: str, jobs: Iterator[ImageJob], config: EvaluationConfig
) -> Generator[ResultRow, None, None]:
    """Submit `jobs` to the Dask scheduler at `address`, and yield their rows as they finish.

    `jobs` is consumed lazily. Dask resubmits the tasks of a lost worker.
    """
    uses_batches = any(
        is_batched(model, attack_config)
        for model in config.models
        for attack_config in config.attack_configs
    )
    jobs_per_task = BATCH_SIZE if uses_batches else 1
    job_groups = iter(lambda: list(islice(jobs, jobs_per_task)), [])
    with _connect_to_scheduler(address) as client:
        from distributed import as_completed

        pending = as_completed(loop=client.loop)

        def submit_tasks() -> None:
            """Submit job groups until the limit of pending tasks is reached."""
            limit = MAX_PENDING_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
            thread_count = torch.get_num_threads()
            for group in islice(job_groups, max(0, limit - pending.count())):
                pending.add(client.submit(_run_jobs_on_worker, group, thread_count, pure=False))

        if not client.nthreads():
            logging.warning("The scheduler has no worker yet; waiting for one.")
        submit_tasks()
        for future in pending:
            try:
                rows = future.result()
            except Exception as error:  # Raised by a worker, or by Dask about a worker.
                raise InputError(
                    f"The cluster failed ({summarize_exception(error)}). Completed rows are saved; "
                    "run the same command again once every worker has advdemo and the model."
                ) from error
            yield from rows
            submit_tasks()
