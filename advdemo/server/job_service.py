"""Submitting, polling and stopping attack jobs on behalf of clients."""

import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any

from cachetools import TTLCache

from advdemo.core.sample import PreprocessedImage, Sample
from advdemo.errors import InputError
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_undefended_problem
from advdemo.runner.record import AttackRecord
from advdemo.server.disk_cache import ClientQuota
from advdemo.server.errors import ResourceNotFoundError
from advdemo.server.executors import decoding_executor
from advdemo.server.gradient_backend import GradientBackend
from advdemo.server.jobs import Job, PreviewBuilder, Subscription
from advdemo.server.memory_limiter import estimate_resident_bytes, estimate_step_bytes
from advdemo.server.results import ResultService
from advdemo.server.samples import SampleService, compute_sample_id
from advdemo.server.scheduler import Scheduler

REUSED_NOTE = "Reused from an identical run."
MAX_POLL_SECONDS = 2
MAX_SUBSCRIPTIONS, SUBSCRIPTION_TTL_SECONDS = 10_000, 600


@dataclass(frozen=True)
class JobStatus:
    queue_position: int | None = None
    """1-based, or None if the job is not queued."""
    seconds_left: float | None = None
    is_shared: bool = False
    preview: Any = None
    is_finished: bool = False
    result_id: str = ""
    result: AttackRecord | None = None


class JobService:
    """Runs attacks. Each submission has its own `job_id`, valid only for its client."""

    def __init__(
        self, samples: SampleService, results: ResultService, gradients: GradientBackend
    ) -> None:
        self._samples, self._results, self.gradients = samples, results, gradients
        self.scheduler = Scheduler(samples.limits, samples.memory, samples.durations, results.store)
        self._subscriptions: TTLCache[tuple[str, str], Subscription]
        self._subscriptions = TTLCache(MAX_SUBSCRIPTIONS, SUBSCRIPTION_TTL_SECONDS)
        self._lock = threading.Lock()

    def submit(self, client: ClientQuota, sample: Sample, config: AttackConfig) -> str:
        """Enqueue an attack, or reuse an identical job or its result. Return the `job_id`."""
        self._samples.limits.check_options(config.to_dict())
        job = self._create_job(client, sample, config)
        subscription = Subscription(client)
        if result_id := self._results.find_id(client, job.key):
            subscription.is_reused = True
            subscription.finish(result_id)
        else:
            self.scheduler.subscribe(subscription, job)
        with self._lock:
            self._subscriptions[client.client_id, subscription.id] = subscription
        return subscription.id

    def _create_job(self, client: ClientQuota, sample: Sample, config: AttackConfig) -> Job:
        """Return an unscheduled job. Raise InputError if `sample` cannot have `config`'s goal."""
        samples = self._samples
        sample_id = compute_sample_id(sample, sample.model, config.size)
        config = config.resolve_for_sample(sample)
        pixel_count = math.prod(sample.size)
        # A queued job references neither the logits nor the model, so that both can be freed.
        preprocessed = PreprocessedImage(sample.original, sample.source_size, sample.ground_truth)
        model_name = sample.model.name
        attack = self.gradients.create_attack(config)

        def validate_goal() -> None:
            with samples.memory.reserve(estimate_resident_bytes(sample) // 2):
                build_undefended_problem(sample, config)

        def create_run(owner: ClientQuota) -> AttackRun:
            model = samples.objects.get_model(model_name)
            reloaded = samples.get_or_predict(owner, sample_id, preprocessed, model)
            return AttackRun(reloaded, config, attack)

        # Reject an invalid goal now rather than after the wait in the queue.
        decoding_executor.call(client, validate_goal)
        return Job(
            key=repr((sample_id, config.to_dict(), config.list_unused_options())),
            config=config,
            create_run=create_run,
            total_steps=config.attack_spec.get_max_steps(config),
            pixel_count=pixel_count,
            resident_bytes=estimate_resident_bytes(sample),
            step_bytes=estimate_step_bytes(sample.model, pixel_count),
        )

    def _get_subscription(self, client: ClientQuota, job_id: str) -> Subscription:
        """Return the subscription and renew its TTL, or raise ResourceNotFoundError."""
        with self._lock:
            subscription = self._subscriptions.get((client.client_id, job_id))
            if not subscription or subscription.client.is_closed:
                raise ResourceNotFoundError("run", job_id)
            self._subscriptions[client.client_id, job_id] = subscription
            return subscription

    def poll(
        self,
        client: ClientQuota,
        job_id: str,
        timeout_seconds: float = 0,
        build_preview: PreviewBuilder | None = None,
        keep_alive: bool = True,
    ) -> JobStatus:
        """Wait for a preview or the job's end, and return its status. Raise the job's error.

        A job is cancelled after POLL_TIMEOUT_SECONDS without a `keep_alive` poll.
        """
        subscription = self._get_subscription(client, job_id)
        if keep_alive and not subscription.is_finished:
            subscription.last_poll_time = time.monotonic()
            subscription.build_preview = build_preview
        preview = subscription.wait_for_update(min(timeout_seconds, MAX_POLL_SECONDS))
        if not subscription.is_finished:
            position, seconds_left = self.scheduler.get_queue_status(subscription)
            job = subscription.job
            is_shared = job is not None and len(job.subscriptions) > 1
            return JobStatus(position, seconds_left, is_shared, preview)
        if isinstance(subscription.outcome, InputError):
            raise subscription.outcome.with_traceback(None)
        if subscription.outcome is None:
            return JobStatus(is_finished=True)
        result = self._results.load(client, subscription.outcome)
        if subscription.is_reused:
            result = replace(result, notes=(REUSED_NOTE, *result.notes))
        return JobStatus(is_finished=True, result_id=subscription.outcome, result=result)

    def stop(self, client: ClientQuota, job_id: str) -> None:
        """End the job for `client`, whose next polls return the best result so far."""
        self.scheduler.stop(self._get_subscription(client, job_id))

    def cancel(self, client: ClientQuota, job_id: str) -> None:
        """End the job for `client` without a result, and invalidate `job_id`."""
        with self._lock:
            subscription = self._subscriptions.pop((client.client_id, job_id), None)
        if subscription:
            self.scheduler.cancel(subscription)
