"""Run many attacks concurrently, so that a small classifier computes their gradients in batches.

Each attack runs in a greenlet that is suspended while it waits for a gradient, so attack code is
written for a single image.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor

from advdemo.attacks.custom_spec import CustomAttackSpec
from advdemo.core.oracle import (
    GradientResult,
    ModelOracle,
    Objective,
    compute_input_gradient,
    compute_logit_gradient,
)
from advdemo.core.sample import Sample
from advdemo.models.acceleration.engine import select_engine, supports_batching
from advdemo.models.model import Model
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord

T = TypeVar("T")
# Rounding depends on the batch size, so a short batch is padded. A row is then bit-identical
# whichever images share its batch.
BATCH_SIZE = 8
# Jobs that share a batch slot could otherwise accumulate, and a stop discards the active ones.
MAX_ACTIVE_JOBS = 4 * BATCH_SIZE


class _JobGreenlet(greenlet):
    idle_seconds = 0.0
    """The time spent suspended, minus the job's fraction of the time spent on its batches."""


@dataclass(frozen=True, eq=False)
class _GradientRequest:
    job: _JobGreenlet
    model: Model
    image: Tensor
    objective: Objective


class _BatchingOracle(ModelOracle):
    def _compute_engine_gradient(self, images: Tensor, objective: Objective) -> GradientResult:
        """Return the gradient. For a single image, suspend the job until a batch computes it."""
        if len(images) > 1:
            return super()._compute_engine_gradient(images, objective)
        job: Any = getcurrent()
        start_time = time.perf_counter()
        result: GradientResult = job.parent.switch(
            _GradientRequest(job, self._engine.reference, images, objective)
        )
        job.idle_seconds += time.perf_counter() - start_time
        return result


def is_batched(model: Model, config: AttackConfig) -> bool:
    """Return whether the attack's gradients on `model` are computed in batches across images.

    Custom attacks are excluded, because they call autograd themselves.
    """
    spec = config.attack_spec
    return (
        spec.steps.uses_gradients
        and not isinstance(spec, CustomAttackSpec)
        and supports_batching(model)
    )


def run_attack_job(sample: Sample, config: AttackConfig) -> AttackRecord:
    """Run one attack to completion. Call it only from a job of `run_jobs_batched`.

    The record keeps no intermediate steps, and its `seconds` exclude the job's idle time.
    """
    oracle = _BatchingOracle if is_batched(sample.model, config) else ModelOracle
    run = AttackRun(sample, config, oracle=oracle)
    run.history.stride = sys.maxsize
    record = run.run_to_completion()
    seconds = record.costs["seconds"] - getcurrent().idle_seconds  # type: ignore[attr-defined]
    return replace(record, costs=record.costs | {"seconds": seconds})


class _BatchQueue:
    """The pending gradient requests for one model. Requests for equal images share a slot.

    That is common, as runs with different budgets take the same steps until the smaller is reached.
    """

    def __init__(self, model: Model) -> None:
        self.slots: list[list[_GradientRequest]] = []
        self._engine = select_engine(model, gradient_calls=BATCH_SIZE)

    def add_request(self, request: _GradientRequest) -> None:
        for slot in self.slots:
            if torch.equal(slot[0].image, request.image):
                slot.append(request)
                return
        self.slots.append([request])

    def run_batch(self) -> list[tuple[_JobGreenlet, GradientResult | Exception]]:
        """Compute the first BATCH_SIZE slots, and return each served job with its result or error.

        A request that cannot reuse its slot's gradient is queued again.
        """
        slots = self.slots[:BATCH_SIZE]
        del self.slots[:BATCH_SIZE]
        requests = [request for slot in slots for request in slot]
        start_time = time.perf_counter()
        try:
            results = dict(self._compute_gradients(slots))
        except Exception as error:  # Such as MemoryError, which each row then reports.
            return [(request.job, error) for request in requests]
        self.slots += [[request] for request in requests if request.job not in results]
        for job in results:
            job.idle_seconds -= (time.perf_counter() - start_time) / len(results)
        return list(results.items())

    def _compute_gradients(
        self, slots: list[list[_GradientRequest]]
    ) -> Iterator[tuple[_JobGreenlet, GradientResult]]:
        """Yield (job, result) for each slot's first request, and any with its logit gradient."""

        def compute_losses(batch_logits: Tensor) -> Tensor:
            pairs = zip(slots, batch_logits.split(1), strict=False)
            return torch.cat([slot[0].objective(logits) for slot, logits in pairs])

        images = torch.cat([slots[index % len(slots)][0].image for index in range(BATCH_SIZE)])
        batch = compute_input_gradient(self._engine, images, compute_losses)
        for index, (first, *others) in enumerate(slots):
            logits, losses, gradient = (tensor[index : index + 1] for tensor in batch)
            yield first.job, GradientResult(logits, losses, gradient)
            for other in others:
                if torch.equal(
                    compute_logit_gradient(logits, first.objective),
                    compute_logit_gradient(logits, other.objective),
                ):
                    other_losses = other.objective(logits)
                    yield other.job, GradientResult(logits, other_losses, gradient.clone())


def run_jobs_batched(jobs: Iterable[Callable[[], T]]) -> Generator[T | None, None, None]:
    """Run `jobs` concurrently, and yield their return values in order of completion.

    It also yields None after each gradient batch, so that the caller can stop promptly.
    """
    queues: dict[Model, _BatchQueue] = {}
    unstarted_jobs = map(_JobGreenlet, jobs)
    active_jobs: set[_JobGreenlet] = set()

    def handle_switch(job: _JobGreenlet, value: Any) -> Iterator[T]:
        """Yield `value` if `job` has returned it; otherwise queue it as a gradient request."""
        if job.dead:
            active_jobs.remove(job)
            yield value
        else:
            if value.model not in queues:
                queues[value.model] = _BatchQueue(value.model)
            queues[value.model].add_request(value)

    try:
        while True:
            longest = max(queues.values(), key=lambda queue: len(queue.slots), default=None)
            slot_count = len(longest.slots) if longest else 0
            can_start = len(active_jobs) < MAX_ACTIVE_JOBS and slot_count < BATCH_SIZE
            if can_start and (job := next(unstarted_jobs, None)) is not None:
                active_jobs.add(job)
                yield from handle_switch(job, job.switch())
            elif longest and slot_count:
                for job, result in longest.run_batch():
                    resume = job.throw if isinstance(result, Exception) else job.switch
                    yield from handle_switch(job, resume(result))
                yield None
            else:
                return
    finally:
        # The garbage collector cannot free a suspended greenlet.
        for job in active_jobs:
            job.throw()
