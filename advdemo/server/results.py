"""Stored attack results, and the values that are derived from them."""

import hashlib
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from advdemo.core.sample import Sample
from advdemo.models.model import Model
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord
from advdemo.runner.scoring import score_sample
from advdemo.server.disk_cache import ClientQuota
from advdemo.server.errors import ResourceNotFoundError
from advdemo.server.executors import import_executor, model_executor, rendering_executor
from advdemo.server.memory_limiter import (
    MB,
    MemoryLimiter,
    estimate_forward_bytes,
    estimate_step_bytes,
)
from advdemo.server.object_cache import ObjectCache
from advdemo.server.samples import SampleService, rename_files_in_errors
from advdemo.storage.result_format import read_saved_result, restore_record

T = TypeVar("T")


def _create_result_id(key: str) -> str:
    """Return `<hash of key>-<nonce>`. The nonce lets a page list identical results separately."""
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}-{secrets.token_hex(4)}"


def _get_cache_key(result_id: str) -> str:
    return f"result {result_id.partition('-')[0]}"


@dataclass
class ResultService:
    """Stores each distinct result once. A result's id works only for a client that owns it."""

    samples: SampleService
    objects: ObjectCache
    memory: MemoryLimiter

    def store(self, client: ClientQuota, record: AttackRecord, key: str | None = None) -> str:
        """Store `record` and return its id. A complete result can be found again by `key`."""
        if key is None or record.stop_reason == "stopped" or record.notes:
            key = secrets.token_hex()
        result_id = _create_result_id(key)
        self.objects.put(client, _get_cache_key(result_id), record)
        return result_id

    def find_id(self, client: ClientQuota, key: str) -> str | None:
        """Return an id for the result that any client stored under `key`, or None."""
        result_id = _create_result_id(key)
        return result_id if self.objects.disk.get_path(client, _get_cache_key(result_id)) else None

    def load(self, client: ClientQuota, result_id: str) -> AttackRecord:
        """Return the result. Raise ResourceNotFoundError unless `client` still owns it."""
        record: AttackRecord | None = self.objects.get(client, self._check_owner(client, result_id))
        if record is None:
            raise ResourceNotFoundError("result", result_id)
        return record

    def _check_owner(self, client: ClientQuota, result_id: str) -> str:
        """Return the result's cache key, or raise ResourceNotFoundError if it is not `client`'s."""
        key = _get_cache_key(result_id)
        if key not in client.access_times or not self.objects.disk.get_path(client, key):
            raise ResourceNotFoundError("result", result_id)
        return key

    def get_or_compute(
        self,
        client: ClientQuota,
        result_id: str,
        name: str,
        compute: Callable[[AttackRecord], T],
        *,
        uses_model: bool = False,
        queue_key: str | None = None,
    ) -> T:
        """Return `compute(result)`, cached under `name` for all owners of the result.

        Calls with the same `queue_key` have one client's share of the executor between them.
        """
        key = repr((name, self._check_owner(client, result_id)))

        def compute_on_miss() -> Any:
            if (value := self.objects.get(client, key)) is None:
                result = self.load(client, result_id)
                if uses_model:
                    size = estimate_step_bytes(result.sample.model, math.prod(result.sample.size))
                else:  # A figure's canvas, or a few copies of every frame.
                    size = 100 * MB + 7 * len(result.history) * result.sample.original.size
                with self.memory.reserve(size):
                    value = compute(result)
                self.objects.put(client, key, value)
            return value

        executor = model_executor if uses_model else rendering_executor
        value: T | None = self.objects.get(client, key)
        return executor.call(queue_key or client, compute_on_miss) if value is None else value

    def import_result(self, client: ClientQuota, upload_id: str) -> str:
        """Rescore an uploaded result archive and return its id. It is never reused for a job."""
        path = self.samples.get_upload_path(client, upload_id)
        key = repr(("import", client.client_id, upload_id))
        max_pixel_count = self.samples.limits.max_size**2
        models: list[Model] = []

        def get_model(config: AttackConfig) -> Model:
            models.append(self.samples.get_checked_model(config))
            return models[0]

        def call_model(function: Callable[..., T], *arguments: object) -> T:
            def run() -> T:
                with self.memory.reserve(estimate_forward_bytes(models[0], max_pixel_count)):
                    return function(*arguments)

            return model_executor.call(client, run)

        def read_archive() -> str:
            # Wait for memory without holding it: `call_model` could deadlock on the reservation.
            with self.memory.reserve(2 * path.stat().st_size + 500 * max_pixel_count):
                pass
            saved = read_saved_result(path, get_model, call_model)
            return self.store(client, restore_record(saved, call_model), key)

        with rename_files_in_errors({"The file": path}):
            return self.find_id(client, key) or import_executor.call(client, read_archive)

    def score_upload(
        self, client: ClientQuota, sample: Sample, upload_id: str, config: AttackConfig
    ) -> str:
        """Score an uploaded image as an adversarial version of `sample`; return the result's id."""
        adversarial, _ = self.samples.load_sample(client, upload_id, None, config)

        def score() -> AttackRecord:
            with self.memory.reserve(estimate_step_bytes(sample.model, math.prod(sample.size))):
                return score_sample(sample, adversarial, config)

        return self.store(client, model_executor.call(client, score))
