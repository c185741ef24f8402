"""The object through which the page's routes and `/attack` use the server."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from advdemo.models.model import Model
from advdemo.server.disk_cache import ClientQuota, DiskCache
from advdemo.server.executors import live_executor, model_executor
from advdemo.server.gradient_backend import GradientBackend
from advdemo.server.job_service import JobService
from advdemo.server.limits import Limits
from advdemo.server.memory_limiter import MemoryLimiter, estimate_forward_bytes
from advdemo.server.model_allowlist import ModelAllowlist
from advdemo.server.object_cache import ObjectCache
from advdemo.server.results import ResultService
from advdemo.server.samples import SampleService
from advdemo.server.time_estimation import DurationEstimator

T = TypeVar("T")


class AttackService:
    """Wires the services together. They hold only what a client can send or compute again."""

    def __init__(
        self,
        limits: Limits,
        cache_directory: Path,
        models: ModelAllowlist,
        gradients: GradientBackend,
    ) -> None:
        self.limits, self.models = limits, models
        self.cache = DiskCache(cache_directory, limits)
        self._memory = MemoryLimiter(limits.max_memory)
        objects = ObjectCache(self.cache, self._memory, models.get_model)
        self.samples = SampleService(limits, objects, self._memory, DurationEstimator())
        self.results = ResultService(self.samples, objects, self._memory)
        self.jobs = JobService(self.samples, self.results, gradients)
        self._live_lock = threading.Lock()
        self._live_clients: set[ClientQuota] = set()

    def delete_client_data(self, client_id: str) -> None:
        """Cancel the jobs and delete the files of `client_id` and of each of its tabs."""
        self.cache.delete_client(client_id)
        self.jobs.scheduler.reschedule()

    def run_live_inference(
        self, client: ClientQuota, model: Model, pixel_count: int, infer: Callable[[], T]
    ) -> T | None:
        """Return `infer()` for one frame of a live stream, or None if the frame is dropped.

        It is dropped if `client` has a frame pending or --max-queue frames are. All live streams
        together have one job's share of the model thread.
        """

        def run() -> T:
            with self._memory.reserve(estimate_forward_bytes(model, pixel_count)):
                return infer()

        with self._live_lock:
            if client in self._live_clients or len(self._live_clients) >= self.limits.max_queue:
                return None
            self._live_clients.add(client)
        try:
            return live_executor.call(client, lambda: model_executor.call("live streams", run))
        finally:
            self._live_clients.remove(client)
