"""Admits jobs within the queue and memory limits, and runs them in time slices."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from advdemo.errors import InputError
from advdemo.runner.record import AttackRecord
from advdemo.server.disk_cache import ClientQuota
from advdemo.server.errors import (
    ResourceNotFoundError,
    ServerBusyError,
    format_error,
    sanitize_error,
)
from advdemo.server.executors import model_executor
from advdemo.server.jobs import Job, Subscription
from advdemo.server.limits import Limits
from advdemo.server.memory_limiter import MB, MemoryLimiter
from advdemo.server.time_estimation import DurationEstimator

# With more concurrent jobs, a class would receive all of its results at the very end.
MAX_ACTIVE_SHORT_JOBS, MAX_ACTIVE_LONG_JOBS = 4, 12
# A job is long once its compute time, or its estimated total, exceeds these.
LONG_JOB_ELAPSED_SECONDS, LONG_JOB_ESTIMATED_SECONDS = 8, 20
# The fraction of --max-memory available to jobs, and the fraction of that for long jobs.
JOB_MEMORY_FRACTION, LONG_JOB_MEMORY_FRACTION = 0.6, 0.75
# Without a poll, a job counts as long after the first of these and is cancelled after the second.
DEMOTION_TIMEOUT_SECONDS, POLL_TIMEOUT_SECONDS = 5, 30
# Assumed for a search, whose step count is not known in advance.
DEFAULT_STEP_COUNT = 30


def _estimate_peak_bytes(jobs: list[Job]) -> int:
    """Estimate the memory of concurrent jobs, of which only one executes a step at a time."""
    return sum(job.resident_bytes for job in jobs) + max(job.step_bytes for job in jobs)


class Scheduler:
    """Queues short and long jobs separately, so that long jobs never block short ones.

    Each active short job has one share of the model thread. All long jobs together have one more.
    """

    def __init__(
        self,
        limits: Limits,
        memory: MemoryLimiter,
        durations: DurationEstimator,
        store_result: Callable[[ClientQuota, AttackRecord, str], str],
    ) -> None:
        self._limits, self._memory, self._durations = limits, memory, durations
        self._store_result = store_result
        self._capacity_bytes = JOB_MEMORY_FRACTION * limits.max_memory * MB
        self._lock = threading.RLock()
        self._active: list[Job] = []
        self._queued: list[Job] = []

    def subscribe(self, subscription: Subscription, new_job: Job) -> None:
        """Attach `subscription` to an existing job with the same key, or else enqueue `new_job`."""
        if _estimate_peak_bytes([new_job]) > self._capacity_bytes:
            raise InputError(
                "This run needs more memory than the server allows; lower its size, "
                "or start a server with a higher --max-memory."
            )
        with self._lock:
            jobs = self._active + self._queued
            job = next((job for job in jobs if job.key == new_job.key), new_job)
            if job is new_job:
                if len(jobs) >= self._limits.max_queue:
                    self._evict_queued_job(subscription.client, new_job)
                self._queued.append(job)
            subscription.job, subscription.is_reused = job, job is not new_job
            job.subscriptions.append(subscription)
            self.reschedule()

    def stop(self, subscription: Subscription) -> None:
        """Finish `subscription` with the best result so far, or with None if no step has run."""

        def deliver_result(job: Job) -> None:
            outcome = (
                self._store_outcome(subscription, job, self._build_record(job)) if job.run else None
            )
            subscription.finish(outcome)

        with self._lock:
            if job := self._unsubscribe(subscription):
                model_executor.submit(subscription.client, partial(deliver_result, job))
                self.reschedule()

    def cancel(self, subscription: Subscription) -> None:
        """Finish `subscription` without a result."""
        with self._lock:
            self._unsubscribe(subscription)
            subscription.finish(None)
            self.reschedule()

    def reschedule(self) -> None:
        """Drop subscriptions of deleted or silent clients, then start the queued jobs that fit."""
        with self._lock:
            cutoff = time.monotonic() - POLL_TIMEOUT_SECONDS
            for job in self._active + self._queued:
                for subscription in list(job.subscriptions):
                    if subscription.client.is_closed or subscription.last_poll_time < cutoff:
                        self._unsubscribe(subscription)
                        subscription.finish(ResourceNotFoundError("run", subscription.id))
            long_jobs = set(filter(self._is_long, self._active + self._queued))
            for job in list(self._queued):
                if self._can_start(job, long_jobs):
                    self._queued.remove(job)
                    self._active.append(job)
                    self._submit_time_slice(job)

    def get_queue_status(self, subscription: Subscription) -> tuple[int | None, float | None]:
        """Return the 1-based queue position (None once active) and the estimated seconds left."""
        with self._lock:
            if not (job := subscription.job):
                return None, None
            jobs, is_long = self._active + self._queued, self._is_long(job)
            peers = [other for other in jobs if other is job or self._is_long(other) == is_long]
            queued = [other for other in peers if other in self._queued]
            work = [self._estimate_seconds_left(other) for other in peers]
            # Peers run in batches. Earlier batches finish first, and a batch shares the thread.
            batch_size = max(1, len(peers) - len(queued))
            batch_start = peers.index(job) // batch_size * batch_size
            remaining = work[batch_start:]
            job_seconds = self._estimate_seconds_left(job)
            seconds = sum(work[:batch_start])
            seconds += min(sum(remaining), job_seconds * min(len(remaining), batch_size))
            # The other queue takes its share for as long as it has work.
            other_seconds = sum(map(self._estimate_seconds_left, jobs)) - sum(work)
            seconds += min(
                other_seconds, seconds * (MAX_ACTIVE_SHORT_JOBS if is_long else 1 / batch_size)
            )
            return (queued.index(job) + 1 if job in queued else None), seconds

    def _estimate_seconds_left(self, job: Job) -> float:
        total_steps = job.total_steps or max(DEFAULT_STEP_COUNT, 1.25 * job.completed_steps)
        # Scoring the result takes about one more step.
        step_count = max(0, total_steps - job.completed_steps) + 1
        estimate = self._durations.estimate_step_seconds(job.config, job.pixel_count)
        step = job.step_seconds or estimate
        return min(step * step_count, max(step, self._limits.max_seconds - job.compute_seconds))

    def _is_long(self, job: Job) -> bool:
        """Return True if `job` belongs in the long queue: it is slow, or no client polls it."""
        cutoff = time.monotonic() - DEMOTION_TIMEOUT_SECONDS
        return (
            all(subscription.last_poll_time < cutoff for subscription in job.subscriptions)
            or job.compute_seconds > LONG_JOB_ELAPSED_SECONDS
            or job.compute_seconds + self._estimate_seconds_left(job) > LONG_JOB_ESTIMATED_SECONDS
        )

    def _can_start(self, job: Job, long_jobs: set[Job]) -> bool:
        """Return whether `job` has a slot and memory. A client runs one short and one long job."""
        is_long = job in long_jobs
        peers = [other for other in self._active if (other in long_jobs) == is_long]
        same_owner = [other for other in self._active if other.owner is job.owner]
        if len(same_owner) > 1 or any(other in peers for other in same_owner):
            return False
        long_job_bytes = LONG_JOB_MEMORY_FRACTION * self._capacity_bytes
        if is_long and peers and _estimate_peak_bytes([*peers, job]) > long_job_bytes:
            return False
        has_slot = len(peers) < (MAX_ACTIVE_LONG_JOBS if is_long else MAX_ACTIVE_SHORT_JOBS)
        return has_slot and _estimate_peak_bytes([*self._active, job]) <= self._capacity_bytes

    def _evict_queued_job(self, client: ClientQuota, new_job: Job) -> None:
        """Drop the last queued job of a client with over twice `client`'s work, or else raise."""
        work = defaultdict(float, {client: self._estimate_seconds_left(new_job)})
        for job in self._active + self._queued:
            work[job.owner] += self._estimate_seconds_left(job)
        victim = max(reversed(self._queued), key=lambda job: work[job.owner], default=None)
        cause = f"The server is busy with {self._limits.max_queue} runs, which is all that it takes"
        if not victim or work[victim.owner] <= 2 * work[client]:
            raise ServerBusyError(cause)
        for subscription in list(victim.subscriptions):
            self._unsubscribe(subscription)
            subscription.finish(ServerBusyError(cause))

    def _unsubscribe(self, subscription: Subscription) -> Job | None:
        """Detach `subscription` and return its job, which is removed if it has no others."""
        job, subscription.job = subscription.job, None
        if job:
            job.subscriptions.remove(subscription)
            if not job.subscriptions:
                (self._active if job in self._active else self._queued).remove(job)
        return job

    def _submit_time_slice(self, job: Job) -> None:
        queue_key = "long jobs" if self._is_long(job) else job.owner
        model_executor.submit(queue_key, partial(self._run_time_slice, job))

    def _run_time_slice(self, job: Job) -> None:
        """Advance `job`, then deliver its result to the subscribers or submit its next slice."""
        with self._lock:
            if not job.subscriptions:
                return
            owner = job.owner
        result = self._advance_job(job, owner)
        # Includes clients that subscribe during this loop, so that no job is computed twice.
        while result is not None and (subscription := next(iter(job.subscriptions), None)):
            outcome = self._store_outcome(subscription, job, result)
            with self._lock:
                if self._unsubscribe(subscription):
                    subscription.finish(outcome)
        with self._lock:
            if job.step_seconds:
                self._durations.record_step_seconds(job.config, job.pixel_count, job.step_seconds)
            if job.subscriptions:
                self._submit_time_slice(job)
            self.reschedule()

    def _advance_job(self, job: Job, owner: ClientQuota) -> AttackRecord | InputError | None:
        """Run one time slice. Return the job's result or error, or None if it continues."""
        try:
            with self._memory.reserve(job.step_bytes):
                is_finished = job.run_time_slice(owner)
        except Exception as error:  # Any failure must end this job only.
            if not job.completed_steps:
                return sanitize_error(error)
            return self._build_record(job, format_error(error))
        if is_finished:
            return self._build_record(job)
        if job.compute_seconds >= (limit := self._limits.max_seconds):
            return self._build_record(job, f"It reached this server's limit of {limit:g} s.")
        return None

    def _build_record(self, job: Job, *notes: str) -> AttackRecord | InputError:
        """Return the job's best result so far, with `notes`, or the error from scoring it."""
        assert job.run
        try:
            # Less than a step needs, so that a job that could step can also be scored.
            with self._memory.reserve(job.step_bytes // 3):
                return replace(job.run.build_record(), notes=notes)
        except Exception as error:
            return sanitize_error(error)

    def _store_outcome(
        self, subscription: Subscription, job: Job, result: AttackRecord | InputError
    ) -> str | InputError:
        """Store `result` for the subscriber, and return its id or the error to report."""
        if isinstance(result, InputError):
            return result
        try:
            return self._store_result(subscription.client, result, job.key)
        except Exception as error:
            return sanitize_error(error)
